"""The reference of csrc/math/gaussian_yolo.h."""

from __future__ import annotations

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from darknetpy.ops.heads import reference
from darknetpy.ops.heads.boxes import MSE, BoxPair, iou_delta
from darknetpy.ops.heads.reference import UsableTruths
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
        delta = self._background(truths, class_weights)
        matched = self.raw.new_zeros(6)
        for placed in truths.in_turns(self.raw, self.corner):
            at, boxes, class_ids = self.plain.assign(placed)
            weights, objectness = class_weights[class_ids], self.objectness[at]
            delta[..., :8][at] += self._box_delta(at, boxes, weights)
            delta[..., 8][at] = weights * self.options.obj_normalizer * (1 - objectness)
            self._teach_class(delta, at, class_ids, weights)
            pair = BoxPair(self.boxes[at], boxes)
            iou = pair.iou if self.options.iou_loss == MSE else pair.giou()
            score = self.scores[(*at, class_ids)]
            each = torch.ones_like(iou), iou, score, objectness, iou > 0.5, iou > 0.75
            matched += torch.stack(each).sum(1)
        delta[..., :8] /= (delta[..., 9:] > 0).sum(-1, keepdim=True).clamp(min=1)
        overall = torch.ones_like(self.objectness), self.objectness
        squares = delta[..., 8:].square(), delta[..., :4].square(), delta[..., 4:8].square()
        return delta, reference.pack_statistics(*matched, *(x.sum() for x in (*overall, *squares)))

    def _background(self, truths: UsableTruths, class_weights: Tensor) -> Tensor:
        options, smooth = self.options, bool(self.options.objectness_smooth)
        overlap, nearest, nearest_class = truths.nearest(self.boxes)
        spared = (overlap > max(options.ignore_thresh, 0)) & (self.scores.amax(-1) > 0.25)
        positive = overlap > max(options.truth_thresh, 0)
        aim = overlap.square() if smooth else torch.ones_like(overlap)
        target = torch.where(positive, aim, spared * (aim if smooth else self.objectness))
        delta = torch.zeros_like(self.raw)
        delta[..., 8] = options.obj_normalizer * (target - self.objectness)
        for taught in (spared & smooth, positive):
            at = taught.nonzero(as_tuple=True)
            class_ids = nearest_class[at]
            weights = class_weights[class_ids]
            self._teach_class(delta, at, class_ids, weights)
        if smooth:
            delta[..., 9:][(*at, class_ids)] = weights * (aim[at] - self.scores[(*at, class_ids)])
        delta[..., :8][at] = self._box_delta(at, nearest[at], weights)
        return delta

    def _box_delta(self, at: tuple[Tensor, ...], truths: Tensor, weights: Tensor) -> Tensor:
        options, output, sigmas = self.options, self.plain.output[at][:, :4], self.sigmas[at]
        points = truths[:, :2] + self.corner * truths[:, 2:]
        offsets = points * reference.grid_size(self.raw) - self.plain.corners[at]
        wanted = torch.cat([offsets, (truths[:, 2:] / self.plain.own_anchors[at]).log()], 1)
        z, floored = (wanted - output) / sigmas, sigmas + _SIGMA_FLOOR
        density = (-0.5 * z * z).exp() / (math.sqrt(2 * math.pi) * floored)
        pull = 0.5 * density / (density + 1e-9) * (2 - truths[:, 2:3] * truths[:, 3:])
        moves = pull * z / sigmas
        if options.iou_loss != MSE:
            centres, sizes = self.boxes[at].split(2, 1)
            boxes = torch.cat([centres, torch.where(sizes == 0, 1, sizes)], 1)
            move, grow = iou_delta(options.iou_loss, boxes, truths).split(2, 1)
            moves = torch.cat([move + self.corner * grow, grow * output[:, 2:].exp()], 1)
        step = _interleaved(
            moves * options.iou_normalizer * weights[:, None],
            pull * (z * z / sigmas - 1 / floored) * self.uc_normalizer,
        )
        return step.nan_to_num(0, 0, 0).clamp(-options.max_delta, options.max_delta)

    def _teach_class(
        self, delta: Tensor, at: tuple[Tensor, ...], class_ids: Tensor, weights: Tensor
    ) -> None:
        scores, before, low = self.scores[at], delta[..., 9:][at], self.options.label_smooth_eps / 2
        first = before[:, :1] == 0
        own = (1 - low - scores) * weights[:, None]
        own = torch.where(first, own * self.options.true_class_normalizer, own)
        is_true = F.one_hot(class_ids, scores.shape[1]).bool()
        delta[..., 9:][at] = torch.where(is_true, own, torch.where(first, low - scores, before))
