"""Every flag of every command."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from darknetpy.formats.limits import MAX_SIDE
from darknetpy.ops.runtime.precision import INFERENCE_PRECISIONS
from darknetpy.serving.addresses import post_url
from darknetpy.training.options import CHECKS
from darknetpy.values import (
    assignment,
    choice,
    device,
    devices,
    fraction,
    integer,
    number,
    threshold,
)


@dataclass(frozen=True)
class Flag:
    name: str  # as Darknet spells it
    help: str
    value: str = ""  # its name in the help; empty for a switch
    convert: Callable[[str], Any] = str  # raises ValueError with what was expected
    repeats: bool = False
    aliases: str = ""  # other Darknets' names for it
    idle: bool = False  # no command reads it; `help` is the warning, after the flag's name


def class_spans(text: str) -> tuple[range, ...]:
    spans = [re.fullmatch(r" *([0-9]{1,9})(?:-([0-9]{1,9}))? *", one) for one in text.split(",")]
    ranges = tuple(range(int(span[1]), int(span[2] or span[1]) + 1) for span in spans if span)
    if len(ranges) < len(spans) or not all(ranges):
        raise ValueError("class numbers and ranges, such as 2,5-8")
    return ranges


def _training(name: str, help: str, value: str) -> Flag:
    """Return the flag for a field of TrainOptions, which has the check of its value."""
    return Flag(name, help, value, CHECKS[name.lower()])


_STREAM_PORT = CHECKS["mjpeg_port"]

FLAGS = (
    Flag(
        "gpus",
        "devices, one replica on each, such as 0,1 or cpu,cpu",
        "LIST",
        devices,
        aliases="gpu",
    ),
    Flag("i", "the device: a GPU's number, or cpu (default: GPU 0, else the CPU)", "N", device),
    Flag("nogpu", "use the CPU"),
    Flag(
        "precision",
        "on a GPU: fp32, tf32, bf16 or fp16 (default: tf32 in training, else fp32); "
        "on a CPU, after `calibrate`: int8",
        "TYPE",
        choice(*INFERENCE_PRECISIONS),
    ),
    Flag(
        "set",
        "override a key of [net] or the heads; may be repeated",
        "KEY=VALUE",
        assignment,
        True,
    ),
    Flag("dont_show", "open no window", aliases="no_show"),
    Flag(
        "verbose",
        "accepted for hank-ai's scripts; changes nothing",
        aliases="show_details trace colour color no_colour no_color",
    ),
    Flag(
        "thresh",
        "the lowest score that counts as a detection (default .25), or best for the model's own",
        "X",
        threshold,
        aliases="threshold",
    ),
    Flag("iou_thresh", "the IoU above which a detection is right (default .5)", "X", fraction),
    Flag("letter_box", "keep the image's aspect ratio instead of stretching it"),
    Flag(
        "tile", "look in overlapping tiles, or train on them, for small objects in large pictures"
    ),
    Flag("agnostic", "give each box one class, and suppress overlaps across classes"),
    # Training
    Flag("map", "score the validation list while training, and keep _best.weights"),
    _training("mAP_epochs", "epochs between scores (default 4, and 100 iterations at least)", "N"),
    _training("map_every", "iterations between scores; implies -map", "N"),
    _training("map_device", "score a snapshot there while training goes on; implies -map", "N"),
    Flag("topk", "score a classifier's validation list while training, and keep _best.weights"),
    Flag("show_imgs", "save the first 1000 augmented samples as aug_*.jpg"),
    Flag("clear", "count iterations from 0, whatever the weights have seen"),
    Flag("resume", "go on from this cfg's _last.weights if there is one, else start as told"),
    _training("recipe", "darknet (the cfg's, default) or fast (a better model, sooner)", "NAME"),
    _training(
        "time", "fit the schedule to this time, such as 90s, 10m or 1h30m; implies -map", "TIME"
    ),
    _training("epochs", "fit the schedule to this many passes over the training list", "N"),
    _training("patience", "stop after N scores in a row that are no better; implies -map", "N"),
    _training("objectness_bias", "a new head's objectness bias (-4.5 or lower; Darknet's: 0)", "X"),
    _training("source_names", "the class names of the weights that are fine-tuned", "FILE"),
    _training("cache", "memory for decoded images: auto (default), off, or such as 4G", "SIZE"),
    _training("seed", "the seed of all random choices, to repeat a run", "N"),
    _training("save_weights", "iterations between numbered weights files", "N"),
    _training("sync", "weights (Darknet's, default) or exact (one device's result)", "MODE"),
    _training(
        "sync_every", "steps between averages of the weights (default 4 / gcd(4, devices))", "K"
    ),
    _training("lr_scale", "multiply the rate by this instead of by the number of devices", "X"),
    _training(
        "stall_timeout", "end a run after this long without progress (default 300; 0: never)", "S"
    ),
    _training("memory_budget", "the most memory that each device may use, such as 8G", "SIZE"),
    Flag("auto_subdivisions", "use the fewest subdivisions that fit in the memory"),
    _training("rotate", "turn each image by up to this angle, either way", "DEGREES"),
    Flag("tensorboard", "also log the run to this folder, for TensorBoard", "DIR"),
    Flag("chart", "accepted for Darknet's scripts; a resumed run's chart is whole anyway", "PNG"),
    # Scoring and detecting
    Flag(
        "split",
        "the .data file's list to score: valid (default), test or train",
        "NAME",
        choice("valid", "test", "train"),
    ),
    Flag("coco", "also give COCO's AP and AR, over IoU .5 to .95"),
    Flag("review", "write a page there on the errors, and the labels that look wrong", "DIR"),
    Flag("plots", "draw the precision-recall curves and the confusion matrix there", "DIR"),
    Flag(
        "points", "recall levels of AP: 0 for the area (default), 11 or 101", "N", integer(0, 10**6)
    ),
    Flag("benchmark_layers", "first time the forward pass, layer by layer"),
    Flag("ext_output", "print each box's position and size"),
    Flag("out", "write the results to this file: JSON, or CSV if it ends in .csv", "FILE"),
    Flag("hier", "the threshold in a class tree (default .5)", "X", fraction),
    Flag("out_folder", "write a picture for each image there", "DIR"),
    Flag("save_labels", "write the detections as the labels of images that no person labelled"),
    Flag("skip_classes", "leave out these classes, such as 2,5-8", "LIST", class_spans),
    Flag("t", "how many of the best classes (default: the .data file's `top`)", "N", integer(0)),
    # Video
    Flag(
        "c", "the camera, if no video is given (default 0)", "N", integer(0, 9999), aliases="camera"
    ),
    Flag("out_filename", "write the frames, with their boxes, to this video", "FILE"),
    Flag("json_file_output", "write each frame's detections to this file", "FILE"),
    Flag("prefix", "write each frame to NAME_00000001.jpg and so on", "NAME"),
    Flag("dontdraw_bbox", "neither draw nor print the boxes"),
    Flag("time_limit_sec", "stop after this long", "S", number(0)),
    Flag("benchmark", "repeat the first frame, to measure the frame rate"),
    Flag("insecure", "accept any certificate from the video's server, such as a self-signed one"),
    Flag("track", "give each object a number that it keeps, and count the objects"),
    # For other programs and machines
    Flag("jsonl", "print one JSON frame a line, and nothing else, on standard output"),
    Flag("mjpeg_port", "stream the drawn frames, or the chart, to browsers", "PORT", _STREAM_PORT),
    Flag("json_port", "stream each frame's detections as JSON", "PORT", _STREAM_PORT),
    Flag("http_post_host", "post what each frame holds to HOST/PATH or a URL", "URL", post_url),
    Flag("listen", "where to listen (default 127.0.0.1); 0.0.0.0 lets others in", "ADDRESS"),
    Flag("port", "the service's port (default 8080; 0 takes a free one)", "N", integer(0, 65535)),
    Flag("token", "the secret that clients must send (default: DARKNETPY_TOKEN)", "TEXT"),
    # Export
    Flag(
        "fp16",
        "store and run the layers in float16; input and outputs stay float32",
        aliases="half",
    ),
    Flag("int8", "store the layers that `calibrate` chose in 8 bits, as QDQ nodes"),
    Flag("samples", "the training images to measure on (default 100)", "N", integer(1, 100_000)),
    Flag("tolerance", "how far int8 may move the results (default .1)", "X", fraction),
    Flag("fp32", "store the layers in float32, which is the default"),
    Flag("layout", "yolov8: one output of (batch, 4 + classes, M)", "NAME", choice("yolov8")),
    Flag("nms", "put NMS in the graph, whose output is then `detections`"),
    Flag(
        "nms_thresh",
        "the IoU above which NMS drops a box (default .45); also -nms X",
        "X",
        fraction,
    ),
    Flag(
        "speedup",
        "how many times as fast the model should become (default 2)",
        "X",
        number(1.01, 1000),
    ),
    Flag("fps", "the images a second that the model should reach on this machine", "N", number(0)),
    # New projects and anchors
    Flag("model", "a shipped model or a cfg (default: that of -weights, or yolov4-tiny)", "NAME"),
    Flag(
        "weights",
        "a file, a model's name or none (default: the official, or the project's best)",
        "FILE",
    ),
    Flag("fresh", "make the project anew, with a new split and class numbers; keep the old aside"),
    Flag("keep_split", "take the export's split, though a photo or video is on both sides"),
    Flag("columns", "a table's columns, such as image,class,left,top,right,bottom", "NAMES"),
    Flag(
        "exif",
        "stored or upright: how photos lay when labelled (default: as the export shows)",
        "WAY",
        choice("stored", "upright"),
    ),
    Flag("every", "of a video, take one frame in N (default: one a second)", "N", integer(1)),
    Flag("names", "the file of class names (default: one found near the other files)", "FILE"),
    Flag("valid_share", "the share of images kept for scoring (default .2)", "X", fraction),
    Flag("num_of_clusters", "how many anchors (default 5)", "N", integer(1, 1000)),
    Flag(
        "width",
        "the network's width (default: to suit the images, or 416)",
        "N",
        integer(1, MAX_SIDE),
    ),
    Flag(
        "height",
        "the network's height (default: to suit the images, or 416)",
        "N",
        integer(1, MAX_SIDE),
    ),
    Flag("show", "show the boxes' sizes and the anchors in a window"),
    # Accepted, so that scripts for any of the three Darknets run
    Flag("avgframes", "does nothing: each frame gets its own boxes", "N", aliases="avg", idle=True),
    Flag("s", "does nothing: every frame of a file is used", "N", idle=True),
    Flag("dontfuse", "does nothing: batch norm is always folded in", aliases="nofuse", idle=True),
    Flag("fuse", "does nothing: batch norm is always folded in", idle=True),
    Flag("dontuse_opencv", "does nothing: OpenCV reads all images", idle=True),
    Flag("check_mistakes", "does nothing: the data are always checked", idle=True),
    Flag("cuda_debug_sync", "does nothing: set CUDA_LAUNCH_BLOCKING=1", idle=True),
    Flag("log", "does nothing: redirect the output instead", "FILE", idle=True),
    Flag("heatmaps", "does nothing: no heat maps are drawn", aliases="heatmap", idle=True),
    Flag("random", "does nothing: images are taken in their order", idle=True),
    Flag("fullscreen", "does nothing: the window has the picture's size", idle=True),
    Flag("w", "does nothing: the source sets the size", "N", idle=True),
    Flag("h", "does nothing: the source sets the size", "N", idle=True),
)
