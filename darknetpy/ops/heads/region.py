"""The reference of csrc/math/region.h."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

from darknetpy.ops.heads import reference
from darknetpy.ops.heads.boxes import BoxPair
from darknetpy.ops.heads.matches import Matches
from darknetpy.ops.heads.records import RegionOptions
from darknetpy.ops.heads.reference import At, UsableTruths, centred, of_class, one_hot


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
        matches = Matches(self.raw, truths)
        at, boxes, delta = matches.at, matches.boxes, matches.delta
        gate = objectness * (1 - objectness)

        overlap, _, nearest_class = truths.nearest(self.boxes)
        spared = overlap > max(options.thresh, 0)
        target = overlap if options.classfix == -1 else torch.where(spared, objectness, 0)
        delta[..., 4] = options.noobject_scale * (target - objectness) * gate
        class_targets, class_score = self.raw.new_zeros(2)
        if options.classfix > 0:
            strength = objectness[..., None] if options.classfix == 2 else 1.0
            taught = strength * self._class_delta(..., nearest_class)
            delta[..., 5:] = torch.where(spared[..., None], taught, 0)
            class_targets = spared.sum()
            class_score = torch.where(spared, of_class(self.scores, nearest_class), 0).sum()
        if options.warm_up:  # towards the cell's centre and the anchor's size
            delta[..., :4] = 0.01 * _box_delta(
                self.raw, F.pad(self.raw.new_full((2,), 0.5), (0, 2))
            )

        sizes = self.anchors[at] if options.bias_match else self.boxes[at][..., 2:]
        shapes = BoxPair(centred(sizes), centred(boxes[..., 2:]))
        matches.live = matches.live & (shapes.iou.nan_to_num(0).argmax(1, keepdim=True) == at[3])
        offsets = boxes[..., :2] * reference.grid_size(self.raw) - self.corners[at]
        wanted = torch.cat([offsets, (boxes[..., 2:] / self.anchors[at]).log()], -1)
        iou = BoxPair(self.boxes[at], boxes).iou
        error = (iou if options.rescore else 1) - objectness[at]
        written = [
            options.coord_scale * _box_delta(self.raw[..., :4][at], wanted),
            (options.object_scale * error * gate[at])[..., None],
            self._class_delta(at, matches.class_ids),
        ]
        matches.write(slice(None), torch.cat(written, -1), matches.last())

        count, *sums = map(matches.total, (matches.live, iou, iou > 0.5, objectness[at]))
        class_score = class_score + matches.total(of_class(self.scores[at], matches.class_ids))
        overall = torch.ones_like(objectness).sum(), objectness.sum(), delta.square().sum()
        classes = class_targets + count, class_score
        return delta, reference.pack_statistics(count, *sums, *classes, *overall)

    def _class_delta(self, at: At, class_ids: Tensor) -> Tensor:
        scores = self.scores[at]
        delta = self.options.class_scale * (one_hot(class_ids, scores.shape[-1]).float() - scores)
        if self.options.focal_loss:
            return delta * reference.focal_factor(of_class(scores, class_ids))[..., None]
        return delta


def _box_delta(raw: Tensor, target: Tensor) -> Tensor:
    offsets = raw[..., :2].sigmoid()
    move = (target[..., :2] - offsets) * offsets * (1 - offsets)
    return torch.cat([move, target[..., 2:] - raw[..., 2:4]], -1)
