"""Every flag of every command."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from darknetpy.formats.limits import MAX_SIDE
from darknetpy.ops.runtime.precision import PRECISIONS
from darknetpy.training.options import SYNC_MODES


@dataclass(frozen=True)
class Flag:
    name: str  # as Darknet spells it
    help: str
    value: str = ""  # its name in the help; empty for a switch
    convert: Callable[[str], Any] = str  # raises ValueError with what was expected
    repeats: bool = False
    aliases: str = ""  # other Darknets' names for it
    idle: bool = False  # no command reads it; `help` is the warning, after the flag's name


def number(low: float, high: float = math.inf) -> Callable[[str], float]:
    def convert(text: str) -> float:
        try:
            value = float(text.replace(",", "."))
        except ValueError:
            value = math.nan
        if not (math.isfinite(value) and low <= value <= high):
            span = f"of {low:g} or more" if high == math.inf else f"from {low:g} to {high:g}"
            raise ValueError(f"a number {span}")
        return value

    return convert


def integer(low: int, high: int = 2**63 - 1) -> Callable[[str], int]:
    def convert(text: str) -> int:
        if not re.fullmatch(r"[+-]?[0-9]{1,19}", text) or not low <= int(text) <= high:
            span = f"of {low} or more" if high == 2**63 - 1 else f"from {low} to {high}"
            raise ValueError(f"a whole number {span}")
        return int(text)

    return convert


def choice(*words: str) -> Callable[[str], str]:
    def convert(text: str) -> str:
        if text.lower() not in words:
            raise ValueError(" or ".join(words))
        return text.lower()

    return convert


def device(text: str) -> str:
    if not re.fullmatch(r"cpu|-1|[0-9]{1,4}", name := text.strip().lower()):
        raise ValueError("a GPU's number, or cpu")
    return "cpu" if name == "-1" else name


def devices(text: str) -> list[str]:
    try:
        return [device(one) for one in text.split(",")]
    except ValueError:
        raise ValueError("GPU numbers or cpu with commas between, such as 0,1") from None


def byte_size(text: str) -> int:
    match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([mgt])(?:i?b)?", text.lower())
    if not match or not float(match[1]):
        raise ValueError("a size with its unit, such as 8G or 500M")
    return int(float(match[1]) * 1024 ** (2 + "mgt".index(match[2])))


def assignment(text: str) -> tuple[str, str]:
    key, _, value = (part.strip() for part in text.partition("="))
    if not key or not value:
        raise ValueError("key=value, such as batch=64")
    return key, value


def class_spans(text: str) -> tuple[range, ...]:
    spans = [re.fullmatch(r" *([0-9]{1,9})(?:-([0-9]{1,9}))? *", one) for one in text.split(",")]
    ranges = tuple(range(int(span[1]), int(span[2] or span[1]) + 1) for span in spans if span)
    if len(ranges) < len(spans) or not all(ranges):
        raise ValueError("class numbers and ranges, such as 2,5-8")
    return ranges


_FRACTION = number(0, 1)
_NO_NETWORK = "does nothing yet: darknetpy serves and posts nothing"

FLAGS = (
    Flag("gpus", "devices, one replica on each, such as 0,1 or cpu,cpu", "LIST", devices),
    Flag("i", "the device: a GPU's number, or cpu (default: GPU 0, else the CPU)", "N", device),
    Flag("nogpu", "use the CPU"),
    Flag(
        "precision",
        "on a GPU: fp32, tf32, bf16 or fp16 (default: tf32 in training, else fp32)",
        "TYPE",
        choice(*PRECISIONS),
    ),
    Flag(
        "set", "override a key of the cfg's [net]; may be repeated", "KEY=VALUE", assignment, True
    ),
    Flag("dont_show", "open no window", aliases="no_show"),
    Flag(
        "verbose",
        "accepted for hank-ai's scripts; changes nothing",
        aliases="show_details trace colour color no_colour no_color",
    ),
    Flag(
        "thresh",
        "the lowest score that counts as a detection (default .25)",
        "X",
        _FRACTION,
        aliases="threshold",
    ),
    Flag("iou_thresh", "the IoU above which a detection is right (default .5)", "X", _FRACTION),
    Flag("letter_box", "keep the image's aspect ratio instead of stretching it"),
    # Training
    Flag("map", "score the validation list while training, and keep _best.weights"),
    Flag(
        "mAP_epochs",
        "epochs between scores (default 4, and 100 iterations at least)",
        "N",
        integer(1),
    ),
    Flag("map_every", "iterations between scores; implies -map", "N", integer(1)),
    Flag("map_device", "score a snapshot there while training goes on; implies -map", "N", device),
    Flag("topk", "score a classifier's validation list while training, and keep _best.weights"),
    Flag("show_imgs", "save the first 1000 augmented samples as aug_*.jpg"),
    Flag("clear", "count iterations from 0, whatever the weights have seen"),
    Flag("seed", "the seed of all random choices, to repeat a run", "N", integer(0)),
    Flag("save_weights", "iterations between numbered weights files", "N", integer(1)),
    Flag(
        "sync",
        "weights (Darknet's, default) or exact (one device's result)",
        "MODE",
        choice(*SYNC_MODES),
    ),
    Flag(
        "sync_every",
        "steps between averages of the weights (default 4 / gcd(4, devices))",
        "K",
        integer(1),
    ),
    Flag(
        "lr_scale", "multiply the rate by this instead of by the number of devices", "X", number(0)
    ),
    Flag(
        "stall_timeout",
        "end a run after this long without progress (default 300; 0: never)",
        "S",
        number(0),
    ),
    Flag(
        "memory_budget", "the most memory that each device may use, such as 8G", "SIZE", byte_size
    ),
    Flag("auto_subdivisions", "use the fewest subdivisions that fit in the memory"),
    Flag("rotate", "turn each image by up to this angle, either way", "DEGREES", number(0, 180)),
    Flag("tensorboard", "also log the run to this folder, for TensorBoard", "DIR"),
    Flag("chart", "accepted for Darknet's scripts; a resumed run's chart is whole anyway", "PNG"),
    # Scoring and detecting
    Flag("coco", "also give COCO's AP and AR, over IoU .5 to .95"),
    Flag("plots", "draw the precision-recall curves and the confusion matrix there", "DIR"),
    Flag(
        "points", "recall levels of AP: 0 for the area (default), 11 or 101", "N", integer(0, 10**6)
    ),
    Flag("benchmark_layers", "first time the forward pass, layer by layer"),
    Flag("ext_output", "print each box's position and size"),
    Flag("out", "write the results to this file", "FILE"),
    Flag("hier", "the threshold in a class tree (default .5)", "X", _FRACTION),
    Flag("out_folder", "write a picture for each image there", "DIR"),
    Flag("save_labels", "write the detections as the image's label file, keeping the old one"),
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
    # Export
    Flag(
        "fp16",
        "store and run the layers in float16; input and outputs stay float32",
        aliases="half",
    ),
    Flag("nms", "put NMS in the graph, whose output is then `detections`"),
    Flag("nms_thresh", "the IoU above which that NMS drops a box (default .45)", "X", _FRACTION),
    # New projects and anchors
    Flag("model", "a shipped model, such as yolov4 or darknet19 (default yolov4-tiny)", "NAME"),
    Flag("names", "the file of class names (default: one found near the other files)", "FILE"),
    Flag("valid_share", "the share of images kept for scoring (default .2)", "X", _FRACTION),
    Flag("num_of_clusters", "how many anchors (default 5)", "N", integer(1, 1000)),
    Flag("width", "the network's width (default: the model's, or 416)", "N", integer(1, MAX_SIDE)),
    Flag(
        "height", "the network's height (default: the model's, or 416)", "N", integer(1, MAX_SIDE)
    ),
    Flag("show", "show the boxes' sizes and the anchors in a window"),
    # Accepted, so that scripts for any of the three Darknets run
    Flag("mjpeg_port", _NO_NETWORK, "PORT", idle=True),
    Flag("json_port", _NO_NETWORK, "PORT", idle=True),
    Flag("http_post_host", _NO_NETWORK, "HOST", idle=True),
    Flag("avgframes", "does nothing: each frame gets its own boxes", "N", aliases="avg", idle=True),
    Flag("s", "does nothing: every frame of a file is used", "N", idle=True),
    Flag("dontuse_opencv", "does nothing: OpenCV reads all images", idle=True),
    Flag("check_mistakes", "does nothing: the data are always checked", idle=True),
    Flag("cuda_debug_sync", "does nothing: set CUDA_LAUNCH_BLOCKING=1", idle=True),
    Flag("log", "does nothing: redirect the output instead", "FILE", idle=True),
    Flag("heatmaps", "does nothing: no heat maps are drawn", aliases="heatmap", idle=True),
    Flag("random", "does nothing: images are taken in their order", idle=True),
    Flag("fullscreen", "does nothing: the window has the picture's size", idle=True),
    Flag("fps", "does nothing: the source sets the frame rate", "N", idle=True),
)
