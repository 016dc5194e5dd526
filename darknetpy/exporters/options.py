"""What an export is asked for, and what it gives back. Nothing heavy is imported here."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from darknetpy.errors import DarknetError

Axes = tuple[int | str, ...]  # a length each, or the name of one that is free


class WrongOptions(DarknetError):
    """The options contradict each other, or do not suit the kind of file."""


class NmsOptions(NamedTuple):
    thresh: float
    iou_limit: float


@dataclass(frozen=True)
class ExportOptions:
    path: Path
    precision: str = "fp32"
    yolov8: bool = False  # one output, in YOLOv8's layout
    nms: NmsOptions | None = None
    batch: int | None = None  # None leaves the axis free

    @property
    def suffix(self) -> str:
        return self.path.suffix.lower()

    @property
    def half(self) -> bool:
        return self.precision == "fp16"

    def __post_init__(self) -> None:
        if self.suffix not in (".onnx", ".param", ".zip"):
            raise WrongOptions(
                "the file to write must end in .onnx, in .param for ncnn, or in .zip for "
                f"Darknet's own files, unlike `{self.path}`"
            )
        if self.suffix == ".zip" and (self.precision != "fp32" or self.yolov8 or self.nms):
            raise WrongOptions(
                "a zip holds the model as it is, with any calibration: leave out -fp16, -int8, "
                "-layout, and -nms with its thresholds"
            )
        if self.suffix == ".param" and self.precision == "int8":
            raise WrongOptions(
                "-int8 is for ONNX: export in float32, and quantise with ncnn's own tools"
            )
        if self.suffix == ".param" and self.batch not in (None, 1):
            raise WrongOptions("ncnn takes one image at a time: leave out the batch")
        if self.nms and (self.yolov8 or self.suffix == ".param"):
            kind = "-layout yolov8" if self.suffix == ".onnx" else "an export to ncnn"
            raise WrongOptions(
                f"{kind} leaves NMS to its reader: leave out -nms and its thresholds"
            )


@dataclass(frozen=True)
class ExportResult:
    """The files that an export wrote, and what a program that runs them needs to know."""

    files: tuple[Path, ...]
    names: tuple[str, ...] | None
    inputs: dict[str, Axes] = field(default_factory=dict)
    outputs: dict[str, Axes] = field(default_factory=dict)
    # Of the other runtime's results from ours, relatively: the largest or, in int8, the mean.
    difference: float | None = None
    members: tuple[str, ...] = ()  # of a zip
    frigate: str | None = None  # the `model` section of Frigate's configuration, for that layout
