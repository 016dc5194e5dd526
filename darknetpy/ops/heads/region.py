"""The reference of csrc/math/region.h."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

from darknetpy.ops.heads import reference
from darknetpy.ops.heads.boxes import BoxPair
from darknetpy.ops.heads.records import RegionOptions
from darknetpy.ops.heads.reference import UsableTruths, centred


def region_output(raw: Tensor, softmax: bool) -> Tensor:
    """The layer's output, in which the four box values stay raw."""
    scores = raw[..., 5:].softmax(-1) if softmax else raw[..., 5:]
    return torch.cat([raw[..., :4], raw[..., 4:5].sigmoid(), scores], -1)


class RegionReference:
    BOX_VALUES = 4

    def __init__(self, raw: Tensor, anchors: Tensor, mask: Tensor, options: list[float]) -> None:
        self.raw, self.options = raw, RegionOptions(*options)
        output = region_output(raw, bool(self.options.softmax))
        self.objectness, self.scores = output[..., 4], output[..., 5:]
        self.corners = reference.cell_corners(raw)
        self.anchors = anchors[mask.long()].expand_as(self.corners)
        centres = (self.corners + raw[..., :2].sigmoid()) / reference.grid_size(raw)
        self.boxes = torch.cat([centres, raw[..., 2:4].exp() * self.anchors], -1)

    def decode(self, frames: Tensor, threshold: float) -> Tensor:
        objectness = self.objectness[..., None]
        if self.options.classfix == -1:
            objectness = torch.where(objectness < 0.5, 0, objectness)
        scores = objectness * self.scores
        scores = torch.where(scores > threshold, scores, 0)
        return reference.decoded_rows(self.boxes, torch.ones_like(objectness), scores, frames)

    def loss(self, truth_rows: Tensor, class_weights: Tensor) -> tuple[Tensor, Tensor]:
        options, objectness = self.options, self.objectness
        truths = UsableTruths(truth_rows, len(class_weights))
        gate = objectness * (1 - objectness)
        delta = torch.zeros_like(self.raw)
        matches, iou, recalled, found, class_targets, class_score = self.raw.new_zeros(6)

        def teach_class(at: tuple[Tensor, ...], class_ids: Tensor, scale: Tensor | float) -> None:
            scores = self.scores[at]
            true_scores = scores.gather(1, class_ids[:, None])
            if options.focal_loss:
                scale = scale * reference.focal_factor(true_scores)
            delta[..., 5:][at] = scale * (F.one_hot(class_ids, scores.shape[1]) - scores)
            class_targets.add_(len(class_ids))
            class_score.add_(true_scores.sum())

        overlap, _, nearest_class = truths.nearest(self.boxes)
        spared = overlap > max(options.thresh, 0)
        target = overlap if options.classfix == -1 else torch.where(spared, objectness, 0)
        delta[..., 4] = options.noobject_scale * (target - objectness) * gate
        if options.classfix > 0:
            at = spared.nonzero(as_tuple=True)
            strength = objectness[at][:, None] if options.classfix == 2 else 1.0
            teach_class(at, nearest_class[at], options.class_scale * strength)
        if options.warm_up:
            delta[..., :4] = 0.01 * _box_delta(self.raw, self.raw.new_tensor([0.5, 0.5, 0, 0]))

        for cells, boxes, class_ids in truths.in_turns(self.raw):
            sizes = self.anchors[cells] if options.bias_match else self.boxes[cells][..., 2:]
            shapes = BoxPair(centred(sizes), centred(boxes[:, None, 2:]))
            at = (*cells, shapes.iou.nan_to_num(0).argmax(1))
            offsets = boxes[:, :2] * reference.grid_size(self.raw) - self.corners[at]
            wanted = torch.cat([offsets, (boxes[:, 2:] / self.anchors[at]).log()], 1)
            delta[..., :4][at] = options.coord_scale * _box_delta(self.raw[at], wanted)
            overlaps = BoxPair(self.boxes[at], boxes).iou
            error = (overlaps if options.rescore else 1) - objectness[at]
            delta[..., 4][at] = options.object_scale * error * gate[at]
            teach_class(at, class_ids, options.class_scale)
            matches += len(boxes)
            iou += overlaps.sum()
            recalled += (overlaps > 0.5).sum()
            found += objectness[at].sum()

        matched = matches, iou, recalled, found, class_targets, class_score
        overall = torch.ones_like(objectness).sum(), objectness.sum(), delta.square().sum()
        return delta, reference.pack_statistics(*matched, *overall)


def _box_delta(raw: Tensor, target: Tensor) -> Tensor:
    offsets = raw[..., :2].sigmoid()
    move = (target[..., :2] - offsets) * offsets * (1 - offsets)
    return torch.cat([move, target[..., 2:] - raw[..., 2:4]], -1)
