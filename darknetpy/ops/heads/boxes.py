"""The reference of csrc/math/box.h. Boxes are (..., 4): centre and size. They broadcast."""

from __future__ import annotations

import math

import torch
from torch import Tensor

IOU, GIOU, DIOU, CIOU, MSE = range(5)  # IouKind
DIOU_EXPONENT = 0.6
_ASPECT_SCALE = 4 / math.pi**2


class BoxPair:
    def __init__(self, a: Tensor, b: Tensor) -> None:
        self.low_a, self.high_a = a[..., :2] - a[..., 2:] / 2, a[..., :2] + a[..., 2:] / 2
        self.low_b, self.high_b = b[..., :2] - b[..., 2:] / 2, b[..., :2] + b[..., 2:] / 2
        self.a, self.b = a, b
        self.overlap = self.high_a.minimum(self.high_b) - self.low_a.maximum(self.low_b)
        self.areas = a[..., 2] * a[..., 3] + b[..., 2] * b[..., 3]
        sides = self.overlap.clamp(min=0)
        intersection = sides[..., 0] * sides[..., 1]
        self.united = self.areas - intersection
        empty = (intersection == 0) | (self.united == 0)
        self.iou = torch.where(empty, 0, intersection / self.united)

    @property
    def hull(self) -> Tensor:
        return self.high_a.maximum(self.high_b) - self.low_a.minimum(self.low_b)

    @property
    def distance2(self) -> Tensor:
        return (self.a[..., :2] - self.b[..., :2]).square().sum(-1)

    @property
    def aspect_gap(self) -> Tensor:
        return (self.b[..., 2] / self.b[..., 3]).atan() - (self.a[..., 2] / self.a[..., 3]).atan()

    def giou(self) -> Tensor:
        hull = _area(self.hull)
        return torch.where(hull == 0, self.iou, self.iou - (hull - self.united) / hull)

    def diou(self, exponent: float) -> Tensor:
        diagonal2 = self.hull.square().sum(-1)
        return self.iou - torch.where(diagonal2 == 0, 0, (self.distance2 / diagonal2) ** exponent)

    def of_kind(self, kind: float) -> Tensor:
        if kind == GIOU:
            return self.giou()
        if kind == DIOU:
            return self.diou(DIOU_EXPONENT)
        if kind == CIOU:
            penalty = _ASPECT_SCALE * self.aspect_gap.square()
            return self.diou(1) - _aspect_weight(penalty, self.iou) * penalty
        return self.iou


def _area(sides: Tensor) -> Tensor:
    return sides[..., 0] * sides[..., 1]  # on a GPU, `prod` is compiled at first use


def _aspect_weight(penalty: Tensor, overlap: Tensor) -> Tensor:
    return penalty / (1 - overlap + penalty + 1e-6)


def iou_delta(kind: float, box: Tensor, truth: Tensor) -> Tensor:
    """Darknet's hand-written delta of an IoU loss. The last axis of the terms is (x, y)."""
    pair = BoxPair(box, truth)
    shared = _area(pair.overlap)[..., None]
    united = pair.areas[..., None] - shared
    spans = pair.hull
    hull = _area(spans)[..., None]
    apart = (pair.overlap <= 0).any(-1, keepdim=True)
    follows_overlap = (united > 0) & (~apart | (kind == IOU))
    diagonal2 = spans.square().sum(-1, keepdim=True)
    pull = 2 * spans * pair.distance2[..., None] / diagonal2.square()

    move = torch.zeros_like(spans)
    grow = torch.zeros_like(spans)
    for side, beyond in ((-1, pair.low_b - pair.low_a), (1, pair.high_a - pair.high_b)):
        to_shared = torch.where(beyond < 0, pair.overlap.flip(-1), 0)
        to_united = box[..., 2:].flip(-1) - to_shared
        push = (united * to_shared - shared * to_united) / united.square()
        push = torch.where(follows_overlap, push, 0)
        if kind == GIOU:
            to_hull = torch.where(beyond > 0, spans.flip(-1), 0)
            push = push + (hull * to_united - united * to_hull) / hull.square()
        move += side * push
        grow += push
        if kind in (DIOU, CIOU):
            move -= side * (beyond > 0) * pull
            grow += 0.5 * (beyond > 0) * pull
    if kind in (DIOU, CIOU):
        move += 2 * (truth[..., :2] - box[..., :2]) / diagonal2
    if kind == CIOU:
        gap = pair.aspect_gap[..., None]
        weight = _aspect_weight(_ASPECT_SCALE * gap.square(), shared / united)
        grow += weight * 2 * _ASPECT_SCALE * gap * torch.stack([box[..., 3], -box[..., 2]], -1)
    return torch.cat([move, grow], -1)
