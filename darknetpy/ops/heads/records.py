"""The options that each head's kernel takes and the sums that it returns, in csrc/math's order."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from torch import Tensor

STATISTICS_COUNT = 11  # kHeadStatistics


class YoloOptions(NamedTuple):
    scale_x_y: float
    new_coords: float
    ignore_thresh: float
    truth_thresh: float
    iou_thresh: float
    iou_thresh_kind: float
    iou_loss: float
    iou_normalizer: float
    obj_normalizer: float
    true_class_normalizer: float
    max_delta: float
    objectness_smooth: float
    focal_loss: float
    label_smooth_eps: float


class YoloStatistics(NamedTuple):
    """Sums over a mini-batch."""

    matches: Tensor
    iou: Tensor
    iou_loss: Tensor
    box_squares: Tensor
    score_squares: Tensor


class RegionOptions(NamedTuple):
    softmax: float
    bias_match: float
    rescore: float
    classfix: float
    focal_loss: float
    thresh: float
    coord_scale: float
    object_scale: float
    noobject_scale: float
    class_scale: float
    warm_up: float


class RegionStatistics(NamedTuple):
    """Sums over a mini-batch."""

    matches: Tensor
    iou: Tensor
    recalled: Tensor
    objectness: Tensor
    class_targets: Tensor
    class_score: Tensor
    predictions: Tensor
    any_objectness: Tensor
    squares: Tensor


class GaussianStatistics(NamedTuple):
    """Sums over a mini-batch."""

    matches: Tensor
    iou: Tensor
    class_score: Tensor
    objectness: Tensor
    recalled: Tensor
    well_recalled: Tensor
    predictions: Tensor
    any_objectness: Tensor
    score_squares: Tensor
    point_squares: Tensor  # of x, y and their spreads
    size_squares: Tensor
