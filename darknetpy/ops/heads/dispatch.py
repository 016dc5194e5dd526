"""The loss and the decoding of detection heads, one op each for all kinds of head."""

from __future__ import annotations

from torch import Tensor

from darknetpy.ops.heads.gaussian_yolo import GaussianYoloReference
from darknetpy.ops.heads.records import STATISTICS_COUNT
from darknetpy.ops.heads.region import RegionReference
from darknetpy.ops.heads.yolo import YoloReference
from darknetpy.ops.runtime.registry import Op

# In the order of HeadKind in csrc/math/heads.h.
HEADS: tuple[type[YoloReference | RegionReference | GaussianYoloReference], ...] = (
    YoloReference,
    RegionReference,
    GaussianYoloReference,
)


def by_prediction(x: Tensor, anchors: int) -> Tensor:
    """A head's NCHW input as float32 (images, height, width, anchors, values)."""
    return x.permute(0, 2, 3, 1).float().contiguous().unflatten(3, (anchors, -1))


def by_channel(predictions: Tensor) -> Tensor:
    return predictions.flatten(3).permute(0, 3, 1, 2)


def _loss_reference(
    raw: Tensor,
    truths: Tensor,
    anchors: Tensor,
    mask: Tensor,
    class_weights: Tensor,
    kind: int,
    options: list[float],
) -> tuple[Tensor, Tensor]:
    return HEADS[kind](raw, anchors, mask, options).loss(truths, class_weights)


def _decode_reference(
    raw: Tensor,
    frames: Tensor,
    anchors: Tensor,
    mask: Tensor,
    kind: int,
    options: list[float],
    threshold: float,
) -> Tensor:
    return HEADS[kind](raw, anchors, mask, options).decode(frames, threshold)


def _allocate_rows(
    raw: Tensor, _frames: Tensor, _anchors: Tensor, _mask: Tensor, kind: int, *_: object
) -> Tensor:
    images, height, width, anchors, values = raw.shape
    columns = values - HEADS[kind].BOX_VALUES + 4
    return raw.new_empty((images, height * width * anchors, columns))


# Returns Darknet's delta, laid out like `raw`, and the head's statistics. Anchors are fractions of
# the image, and `truths` is (images, capacity, 5), padded with zeros.
head_loss = Op(
    "head_loss(Tensor raw, Tensor truths, Tensor anchors, Tensor mask, Tensor class_weights, "
    "int kind, float[] options) -> (Tensor, Tensor)",
    lambda raw, *_: (raw.new_empty(raw.shape), raw.new_empty(STATISTICS_COUNT)),
    _loss_reference,
)

# Returns rows of x, y, w, h, objectness and scores, with zeros for whatever misses the threshold.
# `frames` has each image's left, top, width and height within the network's input, as fractions.
head_decode = Op(
    "head_decode(Tensor raw, Tensor frames, Tensor anchors, Tensor mask, int kind, "
    "float[] options, float threshold) -> Tensor",
    _allocate_rows,
    _decode_reference,
)
