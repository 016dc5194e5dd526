"""The reference of csrc/math/yolo.h."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

from darknetpy.ops.heads import reference
from darknetpy.ops.heads.boxes import GIOU, MSE, BoxPair, iou_delta
from darknetpy.ops.heads.records import YoloOptions
from darknetpy.ops.heads.reference import Placed, UsableTruths, centred


def yolo_output(raw: Tensor, scale_x_y: float, new_coords: bool) -> Tensor:
    """The layer's output: all but the sizes squashed, and the centres scaled."""
    squashed = raw if new_coords else raw.sigmoid()
    centres = squashed[..., :2] * scale_x_y - 0.5 * (scale_x_y - 1)
    return torch.cat([centres, raw[..., 2:4], squashed[..., 4:]], -1)


class YoloReference:
    BOX_VALUES = 4

    def __init__(self, raw: Tensor, anchors: Tensor, mask: Tensor, options: list[float]) -> None:
        self.raw, self.anchors, self.mask = raw, anchors, mask.long()
        self.options = YoloOptions(*options)
        self.output = yolo_output(raw, self.options.scale_x_y, bool(self.options.new_coords))
        self.corners = reference.cell_corners(raw)
        self.own_anchors = anchors[self.mask].expand_as(self.corners)
        centres = (self.corners + self.output[..., :2]) / reference.grid_size(raw)
        sizes = 4 * raw[..., 2:4].square() if self.options.new_coords else raw[..., 2:4].exp()
        self.boxes = torch.cat([centres, sizes * self.own_anchors], -1)

    def decode(self, frames: Tensor, threshold: float) -> Tensor:
        objectness = self.output[..., 4:5]
        scores = objectness * self.output[..., 5:]
        scores = torch.where(scores > threshold, scores, 0)
        rows = reference.decoded_rows(self.boxes, objectness, scores, frames)
        return torch.where(rows[..., 4:5] > threshold, rows, 0)

    def loss(self, truth_rows: Tensor, class_weights: Tensor) -> tuple[Tensor, Tensor]:
        options = self.options
        truths = UsableTruths(truth_rows, len(class_weights))
        delta = self._background(truths, class_weights)
        matches, iou, iou_loss = self.raw.new_zeros(3)
        for placed in truths.in_turns(self.raw):
            at, boxes, class_ids = self.assign(placed)
            weights, own = class_weights[class_ids], delta[at]
            own[:, :4] += self._box_delta(at, boxes, weights)
            wanted = weights * options.obj_normalizer * (1 - self.output[at][:, 4])
            held = (own[:, 4] != 0) & bool(options.objectness_smooth)
            own[:, 4] = torch.where(held, own[:, 4], wanted)
            own[:, 5:] = self._class_delta(at, class_ids, weights, own[:, 5:])
            delta[at] = own
            pair = BoxPair(self.boxes[at], boxes)
            matches += len(boxes)
            iou += pair.iou.sum()
            iou_loss += (1 - (pair.giou() if options.iou_loss == GIOU else pair.iou)).sum()
        if options.iou_thresh < 1:
            rising = (delta[..., 5:] > 0).sum(-1, keepdim=True).clamp(min=1)
            delta[..., :4] /= torch.where(delta[..., 4:5] != 0, rising, 1)
        squares = delta[..., :4].square().sum(), delta[..., 4:].square().sum()
        return delta, reference.pack_statistics(matches, iou, iou_loss, *squares)

    def assign(self, placed: Placed) -> tuple[tuple[Tensor, ...], Tensor, Tensor]:
        """The index of each matched prediction, with its truth's box and class."""
        which, anchors = self._matches(placed.boxes).nonzero(as_tuple=True)
        at = (*(index[which] for index in placed.cells), anchors)
        return at, placed.boxes[which], placed.class_ids[which]

    def _background(self, truths: UsableTruths, class_weights: Tensor) -> Tensor:
        options, objectness = self.options, self.output[..., 4]
        overlap, nearest, nearest_class = truths.nearest(self.boxes)
        spared = (overlap > options.ignore_thresh) & (self.output[..., 5:].amax(-1) > 0.25)
        target = torch.where(spared, overlap if options.objectness_smooth else objectness, 0)
        delta = torch.zeros_like(self.raw)
        delta[..., 4] = options.obj_normalizer * (target - objectness)

        at = (overlap > max(options.truth_thresh, 0)).nonzero(as_tuple=True)
        class_ids, own = nearest_class[at], delta[at]
        weights = class_weights[class_ids]
        aim = overlap[at].square() if options.objectness_smooth else torch.ones_like(weights)
        own[:, :4] = self._box_delta(at, nearest[at], weights)
        own[:, 4] = options.obj_normalizer * (aim - objectness[at])
        own[:, 5:] = self._class_delta(at, class_ids, weights, own[:, 5:])
        if options.objectness_smooth:
            column = 5 + class_ids[:, None]
            error = aim[:, None] - self.output[at].gather(1, column)
            own.scatter_(1, column, weights[:, None] * error)
        delta[at] = own
        return delta

    def _matches(self, truths: Tensor) -> Tensor:
        """(truths, anchors): the best of all anchors by shape, and others above `iou_thresh`."""
        pair = BoxPair(centred(self.anchors), centred(truths[:, None, 2:]))
        matched = pair.iou.nan_to_num(0).argmax(1, keepdim=True) == self.mask
        if self.options.iou_thresh < 1:
            overlaps = pair.of_kind(self.options.iou_thresh_kind)
            matched |= overlaps[:, self.mask] > self.options.iou_thresh
        repeated = (self.mask[:, None] == self.mask).tril(-1).any(1)
        return matched & ~repeated

    def _box_delta(self, at: tuple[Tensor, ...], truths: Tensor, weights: Tensor) -> Tensor:
        options, output = self.options, self.output[at][:, :4]
        normalizer = options.iou_normalizer * weights[:, None]
        if options.iou_loss == MSE:
            offsets = truths[:, :2] * reference.grid_size(self.raw) - self.corners[at]
            ratios = truths[:, 2:] / self.own_anchors[at]
            sizes = (ratios / 4).sqrt() if options.new_coords else ratios.log()
            scale = (2 - truths[:, 2:3] * truths[:, 3:]) * normalizer
            return scale * (torch.cat([offsets, sizes], 1) - output)
        boxes = self.boxes[at]
        boxes[:, 2:] = torch.where(boxes[:, 2:] == 0, 1, boxes[:, 2:])
        step = iou_delta(options.iou_loss, boxes, truths)
        if not options.new_coords:
            step[:, 2:] *= output[:, 2:].exp()
        return (step * normalizer).nan_to_num(0, 0, 0).clamp(-options.max_delta, options.max_delta)

    def _class_delta(
        self, at: tuple[Tensor, ...], class_ids: Tensor, weights: Tensor, before: Tensor
    ) -> Tensor:
        options, scores = self.options, self.output[at][:, 5:]
        is_true = F.one_hot(class_ids, scores.shape[1]).bool()
        low = options.label_smooth_eps / 2
        own = (1 - low - scores) * weights[:, None]
        if options.focal_loss:
            first = (is_true.float() - scores) * reference.focal_factor(scores[is_true])[:, None]
        else:
            first = torch.where(is_true, own * options.true_class_normalizer, low - scores)
        later = torch.where(is_true, own, before)
        return torch.where(before[is_true][:, None] != 0, later, first)
