"""Every command. Each is imported only when it runs, so that the help comes at once."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Command:
    name: str
    positionals: str  # `[optional]` ones come last, and `name...` takes all that remain
    summary: str
    flags: str  # the names of those that it reads, besides COMMON_FLAGS
    handler: str  # module:function within darknetpy.cli.commands; it takes the Arguments

    @property
    def slots(self) -> list[str]:
        """The positionals' names."""
        return [slot.strip("[].") for slot in self.positionals.split()]


COMMON_FLAGS = "i nogpu gpus precision set dont_show verbose"

TRAINING_FLAGS = (
    "clear seed show_imgs save_weights sync sync_every lr_scale stall_timeout memory_budget "
    "resume recipe source_names cache auto_subdivisions map_every map_device tensorboard chart "
    "mjpeg_port listen time epochs patience"
)

_POSTPROCESS_FLAGS = "nms_thresh tile agnostic"
_TEST_FLAGS = (
    f"{_POSTPROCESS_FLAGS} thresh hier ext_output out out_folder save_labels letter_box "
    "skip_classes jsonl benchmark_layers names"
)

COMMANDS = (
    Command(
        "detector train",
        "data cfg [weights]",
        "Train a detector, from scratch, a backbone or a checkpoint",
        "map mAP_epochs thresh iou_thresh rotate tile objectness_bias benchmark_layers "
        + TRAINING_FLAGS,
        "train:train",
    ),
    Command(
        "detector map",
        "data cfg [weights]",
        "Score a detector on the validation list",
        f"points thresh iou_thresh letter_box {_POSTPROCESS_FLAGS} coco plots review out split",
        "detector_map:detector_map",
    ),
    Command(
        "detector test",
        "data cfg [weights] [image]",
        "Detect objects in an image, a folder, or each path read from standard input",
        _TEST_FLAGS,
        "detector_test:detector_test",
    ),
    Command(
        "detector demo",
        "data cfg [weights] [video]",
        "Detect objects in a video, a stream or a camera's frames",
        f"{_POSTPROCESS_FLAGS} "
        "thresh hier ext_output letter_box skip_classes c out_filename json_file_output prefix "
        "dontdraw_bbox track jsonl mjpeg_port json_port http_post_host listen time_limit_sec "
        "benchmark benchmark_layers names insecure",
        "detector_demo:detector_demo",
    ),
    Command(
        "detector valid",
        "data cfg [weights]",
        "Write the validation list's detections in the format that `eval` names",
        "out letter_box split",
        "detector_valid:detector_valid",
    ),
    Command(
        "detector recall",
        "data cfg [weights]",
        "Count the validation boxes that are found, whatever the class",
        "letter_box split",
        "detector_valid:detector_recall",
    ),
    Command(
        "detector calc_anchors",
        "data",
        "Compute anchors from the training list's boxes",
        "num_of_clusters width height seed show",
        "calc_anchors:calc_anchors",
    ),
    Command(
        "detect",
        "cfg weights [image]",
        "`detector test` without a .data file",
        _TEST_FLAGS,
        "detector_test:detect",
    ),
    Command(
        "classifier train",
        "data cfg [weights]",
        "Train a classifier, from scratch, a backbone or a checkpoint",
        f"topk {TRAINING_FLAGS}",
        "train:train",
    ),
    Command(
        "classifier valid",
        "data cfg [weights]",
        "Score a classifier on the validation list",
        "t split",
        "classifier:valid",
    ),
    Command(
        "classifier predict",
        "data cfg [weights] [image]",
        "Classify an image, a folder, or each path read from standard input",
        "t",
        "classifier:predict",
    ),
    Command(
        "classify",
        "cfg weights [image]",
        "`classifier predict` without a .data file",
        "t names",
        "classifier:classify",
    ),
    Command(
        "init",
        "folder [project]",
        "Make or update the lists, .data file and cfg for labelled images",
        "model weights names valid_share width height seed fresh keep_split columns exif",
        "init:init",
    ),
    Command(
        "label",
        "cfg weights source output",
        "Pre-label a folder or a video, as a zip for CVAT and Label Studio",
        f"thresh {_POSTPROCESS_FLAGS} letter_box names every",
        "label:label",
    ),
    Command(
        "partial",
        "cfg weights output layers",
        "Keep a network's first layers, as a backbone to train from",
        "",
        "tools:partial",
    ),
    Command("average", "cfg output weights...", "Average weights files", "", "tools:average"),
    Command(
        "summary", "cfg", "Show a network's layers, size and training memory", "", "summary:summary"
    ),
    Command("ops", "cfg", "Count a network's operations", "", "tools:ops"),
    Command(
        "speed",
        "cfg [weights] [runs]",
        "Time a network's forward pass",
        "benchmark_layers",
        "tools:speed",
    ),
    Command(
        "check",
        "data [cfg] [weights]",
        "Check a project's files and report on its images, boxes and anchors",
        "tile",
        "check:check",
    ),
    Command(
        "calibrate",
        "data cfg weights",
        "Prepare a trained network for `-precision int8` on a CPU",
        "samples tolerance letter_box",
        "calibrate:calibrate",
    ),
    Command(
        "shrink",
        "data cfg weights",
        "Make a trained detector faster by a smaller input, and train it for that",
        "speedup fps time out seed",
        "shrink:shrink",
    ),
    Command(
        "export",
        "cfg weights output",
        "Write a model for ONNX (.onnx) or ncnn (.param), or as one file (.zip), and check it",
        "names layout fp16 fp32 int8 nms nms_thresh thresh",
        "export:export",
    ),
    Command(
        "serve",
        "data cfg weights",
        "Detect objects in the images that clients send over HTTP",
        f"port listen token thresh {_POSTPROCESS_FLAGS} hier letter_box skip_classes names",
        "serve:serve",
    ),
    Command(
        "selftest",
        "",
        "Check every native kernel against plain torch, on the CPU and each GPU",
        "",
        "selftest:selftest",
    ),
)

# Darknet's commands that we lack, and what to do instead.
ABSENT_COMMANDS = {
    "yolo, coco": "use the `detector` commands, which also take YOLOv1's cfgs",
    "detector valid2": "use `detector valid`, which does not mirror the images",
    "classifier validcrop, classifier valid10, classifier validfull, classifier validmulti": (
        "`classifier valid` scores one centre crop of each image"
    ),
    "classifier label, classifier test, classifier try": "`classifier predict` takes lists too",
    "classifier demo, classifier gun, classifier threat": "only detectors run on video",
    "cfglayers, statistics, visualize": "`summary` describes a network",
    "rgbgr, rescale, reset, normalize, denormalize, oneoff": (
        "in Python, change the tensors of `darknetpy.load` and call `save_weights`"
    ),
    "rnn, vid": "recurrent networks are not supported",
    "detector draw, go, cifar, nightmare, art, tag, super, voxel, compare, dice, writing, "
    "captcha, 3d, imtest": "it has the `detector` and `classifier` commands; --help lists them",
}
