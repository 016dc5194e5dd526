"""The reference of csrc/math/gaussian_yolo.h."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from darknetpy.ops.heads import reference
from darknetpy.ops.heads.boxes import MSE, BoxPair, iou_delta
from darknetpy.ops.heads.matches import Matches
from darknetpy.ops.heads.reference import At, UsableTruths, of_class, one_hot
from darknetpy.ops.heads.yolo import YoloReference, yolo_output

_SIGMA_FLOOR = 0.3


def _without_spreads(raw: Tensor) -> Tensor:
    return torch.cat([raw[..., 0:8:2], raw[..., 8:]], -1)


def _interleaved(means: Tensor, spreads: Tensor) -> Tensor:
    return torch.stack([means, spreads], -1).flatten(-2)


def gaussian_output(raw: Tensor, scale_x_y: float) -> Tensor:
    plain = yolo_output(_without_spreads(raw), scale_x_y, False)
    return torch.cat([_interleaved(plain[..., :4], raw[..., 1:8:2].sigmoid()), plain[..., 4:]], -1)


class GaussianYoloReference:
    BOX_VALUES = 8

    def __init__(self, raw: Tensor, anchors: Tensor, mask: Tensor, options: list[float]) -> None:
        *common, self.uc_normalizer, self.corner = options
        self.raw, self.plain = raw, YoloReference(_without_spreads(raw), anchors, mask, common)
        self.options, self.sigmas = self.plain.options, raw[..., 1:8:2].sigmoid()
        self.objectness, self.scores = self.plain.output[..., 4], self.plain.output[..., 5:]
        points, sizes = self.plain.boxes.split(2, -1)
        self.boxes = torch.cat([points - self.corner * sizes, sizes], -1)

    def decode(self, frames: Tensor, threshold: float) -> Tensor:
        objectness = self.objectness[..., None]
        scores = objectness * self.scores * (1 - self.sigmas.mean(-1, keepdim=True))
        rows = reference.decoded_rows(self.boxes, objectness, scores * (scores > threshold), frames)
        return torch.where(rows[..., 4:5] > threshold, rows, 0)

    def loss(self, truth_rows: Tensor, class_weights: Tensor) -> tuple[Tensor, Tensor]:
        truths = UsableTruths(truth_rows, len(class_weights))
        matches = Matches(self.raw, truths, self.corner)
        matches.live = matches.live & self.plain.suits(truths.boxes)
        at, boxes, class_ids, delta = matches.at, matches.boxes, matches.class_ids, matches.delta
        self._background(delta, truths, class_weights)

        weights, objectness = class_weights[class_ids], self.objectness[at]
        matches.add(slice(8), self._box_delta(at, boxes, weights))
        matches.write(8, weights * self.options.obj_normalizer * (1 - objectness), matches.last())
        whole, own = self._class_deltas(at, class_ids, weights)
        matches.teach_classes(9, whole, own, watched=torch.zeros_like(class_ids))
        pair = BoxPair(self.boxes[at], boxes)
        iou = pair.iou if self.options.iou_loss == MSE else pair.giou()
        score = of_class(self.scores[at], class_ids)
        matched = map(matches.total, (matches.live, iou, score, objectness, iou > 0.5, iou > 0.75))
        delta[..., :8] /= (delta[..., 9:] > 0).sum(-1, keepdim=True).clamp(min=1)
        overall = torch.ones_like(self.objectness), self.objectness
        squares = delta[..., 8:].square(), delta[..., :4].square(), delta[..., 4:8].square()
        return delta, reference.pack_statistics(*matched, *(x.sum() for x in (*overall, *squares)))

    def _background(self, delta: Tensor, truths: UsableTruths, class_weights: Tensor) -> None:
        """Write the delta that each prediction has before any truth is matched."""
        options, smooth = self.options, bool(self.options.objectness_smooth)
        overlap, nearest, class_ids = truths.nearest(self.boxes)
        spared = (overlap > max(options.ignore_thresh, 0)) & (self.scores.amax(-1) > 0.25)
        positive = overlap > max(options.truth_thresh, 0)
        aim = overlap.square() if smooth else torch.ones_like(overlap)
        target = torch.where(positive, aim, spared * (aim if smooth else self.objectness))
        delta[..., 8] = options.obj_normalizer * (target - self.objectness)
        if not smooth and options.truth_thresh >= 1:  # which no overlap exceeds
            return

        weights, classes = class_weights[class_ids], delta[..., 9:]
        whole, own = self._class_deltas(..., class_ids, weights)
        is_true = one_hot(class_ids, classes.shape[-1])
        for taught in (spared & smooth, positive):
            later = torch.where(is_true, own[..., None], classes)
            written = torch.where(classes[..., :1] == 0, whole, later)
            classes = torch.where(taught[..., None], written, classes)
        if smooth:
            error = weights[..., None] * (aim[..., None] - self.scores)
            classes = torch.where(positive[..., None] & is_true, error, classes)
        delta[..., 9:] = classes
        delta[..., :8] = torch.where(positive[..., None], self._box_delta(..., nearest, weights), 0)

    def _box_delta(self, at: At, truths: Tensor, weights: Tensor) -> Tensor:
        options, output, sigmas = self.options, self.plain.output[..., :4][at], self.sigmas[at]
        points = truths[..., :2] + self.corner * truths[..., 2:]
        offsets = points * reference.grid_size(self.raw) - self.plain.corners[at]
        wanted = torch.cat([offsets, (truths[..., 2:] / self.plain.own_anchors[at]).log()], -1)
        z, floored = (wanted - output) / sigmas, sigmas + _SIGMA_FLOOR
        density = (-0.5 * z * z).exp() / (math.sqrt(2 * math.pi) * floored)
        pull = 0.5 * density / (density + 1e-9) * (2 - truths[..., 2:3] * truths[..., 3:])
        moves = pull * z / sigmas
        if options.iou_loss != MSE:
            centres, sizes = self.boxes[at].split(2, -1)
            boxes = torch.cat([centres, torch.where(sizes == 0, 1, sizes)], -1)
            move, grow = iou_delta(options.iou_loss, boxes, truths).split(2, -1)
            moves = torch.cat([move + self.corner * grow, grow * output[..., 2:].exp()], -1)
        step = _interleaved(
            moves * options.iou_normalizer * weights[..., None],
            pull * (z * z / sigmas - 1 / floored) * self.uc_normalizer,
        )
        return step.nan_to_num(0, 0, 0).clamp(-options.max_delta, options.max_delta)

    def _class_deltas(self, at: At, class_ids: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Return what a first truth writes for every class, and a later one for its own."""
        scores, low = self.scores[at], self.options.label_smooth_eps / 2
        own = (1 - low - of_class(scores, class_ids)) * weights
        first_own = own[..., None] * self.options.true_class_normalizer
        return torch.where(one_hot(class_ids, scores.shape[-1]), first_own, low - scores), own
