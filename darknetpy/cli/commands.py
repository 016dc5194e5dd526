"""Every command. Each is imported only when it runs, so that the help comes at once."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Command:
    name: str
    positionals: str  # `[optional]` ones come last, and `name...` takes all that remain
    summary: str
    flags: str  # the names of those that it reads, besides COMMON_FLAGS
    handler: str  # module:function within darknetpy.cli; it takes the Arguments


COMMON_FLAGS = "i nogpu gpus set dont_show verbose"

TRAINING_FLAGS = (
    "clear seed save_weights sync sync_every lr_scale stall_timeout memory_budget "
    "auto_subdivisions map_every map_device tensorboard chart"
)

COMMANDS = (
    Command(
        "detector train",
        "data cfg [weights]",
        "Train a detector, from scratch, a backbone or a checkpoint",
        f"map mAP_epochs thresh iou_thresh rotate {TRAINING_FLAGS}",
        "train:train",
    ),
    Command(
        "detector map",
        "data cfg [weights]",
        "Score a detector on the validation list",
        "points thresh iou_thresh letter_box coco plots out",
        "detector_map:detector_map",
    ),
    Command(
        "detector test",
        "data cfg [weights] [image]",
        "Detect objects in an image, or in each path read from standard input",
        "thresh hier ext_output out letter_box",
        "detector_test:detector_test",
    ),
    Command(
        "check",
        "data [cfg] [weights]",
        "Check a detector's files and report on its images, boxes and anchors",
        "",
        "check:check",
    ),
)
