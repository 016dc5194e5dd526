"""The reference of csrc/math/yolo.h."""

from __future__ import annotations

import torch
from torch import Tensor

from darknetpy.ops.heads import reference
from darknetpy.ops.heads.boxes import GIOU, MSE, BoxPair, iou_delta
from darknetpy.ops.heads.matches import Matches
from darknetpy.ops.heads.records import YoloOptions
from darknetpy.ops.heads.reference import At, UsableTruths, centred, of_class, one_hot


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
        matches = Matches(self.raw, truths)
        matches.live = matches.live & self.suits(truths.boxes)
        at, boxes, delta = matches.at, matches.boxes, matches.delta
        self._background(delta, truths, class_weights)

        weights = class_weights[matches.class_ids]
        matches.add(slice(4), self._box_delta(at, boxes, weights))
        wanted = weights * options.obj_normalizer * (1 - self.output[..., 4][at])
        if options.objectness_smooth:  # whatever is there already stays
            matches.write(4, wanted, matches.first((delta[..., 4][at] == 0) & (wanted != 0)))
        else:
            matches.write(4, wanted, matches.last())
        whole, own = self._class_deltas(at, matches.class_ids, weights)
        matches.teach_classes(5, whole, own, watched=matches.class_ids)
        if options.iou_thresh < 1:
            rising = (delta[..., 5:] > 0).sum(-1, keepdim=True).clamp(min=1)
            delta[..., :4] /= torch.where(delta[..., 4:5] != 0, rising, 1)

        pair = BoxPair(self.boxes[at], boxes)
        iou_loss = 1 - (pair.giou() if options.iou_loss == GIOU else pair.iou)
        squares = delta[..., :4].square().sum(), delta[..., 4:].square().sum()
        sums = map(matches.total, (matches.live, pair.iou, iou_loss))
        return delta, reference.pack_statistics(*sums, *squares)

    def suits(self, truths: Tensor) -> Tensor:
        """(images, anchors, truths): the best anchor by shape, and others above `iou_thresh`."""
        pair = BoxPair(centred(self.anchors), centred(truths[..., None, 2:]))
        matched = pair.iou.nan_to_num(0).argmax(-1, keepdim=True) == self.mask
        if self.options.iou_thresh < 1:
            overlaps = pair.of_kind(self.options.iou_thresh_kind)
            matched |= overlaps[..., self.mask] > self.options.iou_thresh
        repeated = (self.mask[:, None] == self.mask).tril(-1).any(1)
        return (matched & ~repeated).transpose(1, 2)

    def _background(self, delta: Tensor, truths: UsableTruths, class_weights: Tensor) -> None:
        """Write the delta that each prediction has before any truth is matched."""
        options, objectness = self.options, self.output[..., 4]
        overlap, nearest, class_ids = truths.nearest(self.boxes)
        spared = (overlap > options.ignore_thresh) & (self.output[..., 5:].amax(-1) > 0.25)
        target = torch.where(spared, overlap if options.objectness_smooth else objectness, 0)
        delta[..., 4] = options.obj_normalizer * (target - objectness)
        if options.truth_thresh >= 1:  # which no overlap exceeds
            return

        weights, scores = class_weights[class_ids], self.output[..., 5:]
        aim = overlap.square() if options.objectness_smooth else torch.ones_like(overlap)
        classes, _ = self._class_deltas(..., class_ids, weights)
        if options.objectness_smooth:
            error = weights * (aim - of_class(scores, class_ids))
            classes = classes.scatter(-1, class_ids[..., None], error[..., None])
        presence = options.obj_normalizer * (aim - objectness)
        taught = [self._box_delta(..., nearest, weights), presence[..., None], classes]
        positive = overlap > max(options.truth_thresh, 0)
        delta.copy_(torch.where(positive[..., None], torch.cat(taught, -1), delta))

    def _box_delta(self, at: At, truths: Tensor, weights: Tensor) -> Tensor:
        options, output = self.options, self.output[..., :4][at]
        normalizer = options.iou_normalizer * weights[..., None]
        if options.iou_loss == MSE:
            offsets = truths[..., :2] * reference.grid_size(self.raw) - self.corners[at]
            ratios = truths[..., 2:] / self.own_anchors[at]
            sizes = (ratios / 4).sqrt() if options.new_coords else ratios.log()
            scale = (2 - truths[..., 2:3] * truths[..., 3:]) * normalizer
            return scale * (torch.cat([offsets, sizes], -1) - output)
        centres, sizes = self.boxes[at].split(2, -1)
        boxes = torch.cat([centres, torch.where(sizes == 0, 1, sizes)], -1)
        step = iou_delta(options.iou_loss, boxes, truths)
        if not options.new_coords:
            step[..., 2:] *= output[..., 2:].exp()
        return (step * normalizer).nan_to_num(0, 0, 0).clamp(-options.max_delta, options.max_delta)

    def _class_deltas(self, at: At, class_ids: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Return what a first truth writes for every class, and a later one for its own."""
        options, scores = self.options, self.output[..., 5:][at]
        is_true, true_score = one_hot(class_ids, scores.shape[-1]), of_class(scores, class_ids)
        low = options.label_smooth_eps / 2
        own = (1 - low - true_score) * weights
        if options.focal_loss:
            return (is_true.float() - scores) * reference.focal_factor(true_score)[..., None], own
        first_own = own[..., None] * options.true_class_normalizer
        return torch.where(is_true, first_own, low - scores), own
