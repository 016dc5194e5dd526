"""A small network in yolov4-tiny's style, which learns a small data set in minutes on a CPU."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from benchmarks import shapes
from benchmarks.shapes import convolution


class _Fit(NamedTuple):
    width: int
    height: int
    flip: int
    classes: int
    anchors: str


_FITS = {
    "bccd": _Fit(224, 160, 1, 3, "14,13, 22,21, 32,34, 38,31, 42,39, 70,62"),
    "cards": _Fit(192, 192, 0, 6, "46,41, 39,86, 74,48, 60,63, 83,75, 104,103"),
    "thermal": _Fit(192, 192, 1, 3, "10,15, 15,20, 20,28, 30,30, 40,50, 65,48"),  # for tiles
}


def _section(name: str, **keys: object) -> str:
    return f"[{name}]\n" + "".join(f"{key}={value}\n" for key, value in keys.items()) + "\n"


def _head(fit: _Fit, mask: str) -> str:
    filters = 3 * (5 + fit.classes)
    scores = _section("convolutional", filters=filters, size=1, pad=1, activation="linear")
    return scores + _section(
        "yolo", mask=mask, anchors=fit.anchors, num=6, classes=fit.classes, jitter=0.3, resize=1.5,
        scale_x_y=1.05, iou_loss="ciou", iou_normalizer=0.07, ignore_thresh=0.7,
        nms_kind="greedynms", beta_nms=0.6,
    )  # fmt: skip


def cfg_text(data_set: str) -> str:
    """Return the cfg that is fitted to `bccd`, `cards` or `thermal`."""
    fit, pool = _FITS[data_set], _section("maxpool", size=2, stride=2)
    cross_stage_block = (
        convolution(32), _section("route", layers=-1, groups=2, group_id=1),
        convolution(16), convolution(16), _section("route", layers="-1,-2"),
        convolution(32, size=1), _section("route", layers="-6,-1"),
    )  # fmt: skip
    layers = (
        convolution(16, stride=2), convolution(32, stride=2), *cross_stage_block, pool,
        convolution(32), pool, convolution(64), convolution(32, size=1),
        convolution(64), _head(fit, "3,4,5"),
        _section("route", layers=-4), _section("upsample", stride=2),
        _section("route", layers="-1,10"), convolution(32), _head(fit, "0,1,2"),
    )  # fmt: skip
    return shapes.cfg_text(
        "".join(layers), subdivisions=2, width=fit.width, height=fit.height, flip=fit.flip,
        learning_rate=0.00261, burn_in=100, max_batches=1200, steps="960,1080",
    )  # fmt: skip


def write(data_set: str, folder: Path) -> Path:
    """Write that cfg as NAME-mini.cfg in the folder, and return its path."""
    path = folder / f"{data_set}-mini.cfg"
    path.write_text(cfg_text(data_set))
    return path
