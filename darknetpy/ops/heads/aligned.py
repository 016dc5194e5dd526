"""The fast recipe's loss for [yolo] heads: its two ops, and the reference of csrc/math/aligned.h.

Nothing here waits for the device, so a CUDA graph can hold the reference too.
"""

from __future__ import annotations

import torch
from torch import Tensor

from darknetpy.ops.heads.boxes import BoxPair
from darknetpy.ops.heads.records import STATISTICS_COUNT, YoloOptions
from darknetpy.ops.heads.reference import centred, pack_statistics
from darknetpy.ops.runtime.registry import Op

BOX_GAIN = 5.0
_LEAST_IOU, _LEAST_SCORE, _MOST_LOG_SIZE, _LEAST_SLOPE = 1e-3, 1e-12, 8.0, 1e-3
_RATING_VALUES = 3  # the best alignment, the best IoU, and the sum of the claims


class _Candidates:
    """A head's predictions, and for each truth those in the 3x3 cells around it.

    Predictions are (images, predictions, ...), and candidates (images, truths, 9 x anchors).
    Boxes are measured in cells.
    """

    def __init__(
        self, raw: Tensor, truths: Tensor, anchors: Tensor, mask: Tensor, options: list[float]
    ) -> None:
        _, height, width, count, values = raw.shape
        self.options = own = YoloOptions(*options)
        self.raw = raw.flatten(1, 3)
        self.squashed = self.raw if own.new_coords else self.raw.sigmoid()

        def in_cells(pairs: Tensor) -> Tensor:
            return torch.stack([pairs[..., 0] * width, pairs[..., 1] * height], -1)

        numbers = torch.arange(height * width * count, device=raw.device)
        cells = torch.stack([numbers // count % width, numbers // count // width], -1)
        self.anchors = in_cells(anchors)[mask.long()[numbers % count]]
        offsets = self.squashed[..., :2] * own.scale_x_y - 0.5 * (own.scale_x_y - 1)
        sizes = self.raw[..., 2:4].clamp(max=_MOST_LOG_SIZE)
        sizes = self.anchors * (4 * sizes.square() if own.new_coords else sizes.exp())
        self.boxes = torch.cat([cells + offsets, sizes], -1)

        # One row at least, so that every prediction can name a truth.
        rows = torch.nn.functional.pad(truths, (0, 0, 0, 1))
        usable = (rows[..., 0] != 0).cumprod(1).bool() & rows.isfinite().all(-1)
        usable &= ((rows[..., :2] >= 0) & (rows[..., :2] <= 1) & (rows[..., 2:4] > 0)).all(-1)
        usable &= (rows[..., 4] >= 0) & (rows[..., 4] < values - 5)
        rows = rows.where(usable[..., None], 0)
        self.truths = torch.cat([in_cells(rows[..., :2]), in_cells(rows[..., 2:4])], -1)
        self.class_ids = rows[..., 4].long()

        around = torch.arange(9 * count, device=raw.device)
        steps = torch.stack([around // count % 3, around // count // 3], -1) - 1
        centres, extents = self.truths[:, :, None].split(2, -1)
        near = centres.long() + steps
        column, row = near.unbind(-1)
        reach = extents.clamp(min=max(own.scale_x_y, 1)) / 2
        self.valid = usable[..., None] & ((centres - (near + 0.5)).abs() <= reach).all(-1)
        self.valid &= (column >= 0) & (column < width) & (row >= 0) & (row < height)
        self.numbers = ((row * width + column) * count + around % count).where(self.valid, 0)
        self.images = torch.arange(len(raw), device=raw.device)[:, None]
        pair = BoxPair(self.boxes[self.images[..., None], self.numbers], self.truths[:, :, None])
        self.iou = pair.iou.clamp(min=_LEAST_IOU).where(self.valid, 0)
        fit = _anchor_fit(self.anchors[self.numbers], self.truths[:, :, None])
        self.claims = (self.iou * fit).square().where(self.valid, 0)

    def ratings(self) -> Tensor:
        at = self.images[..., None], self.numbers
        scores = self.squashed[..., 4][at] * self.squashed[(*at, 5 + self.class_ids[..., None])]
        best = _alignment(scores, self.iou, self.claims).where(self.valid, 0).amax(-1)
        return torch.stack([best, self.iou.amax(-1), self.claims.sum(-1)], -1)[:, :-1]

    def nearest(self) -> tuple[Tensor, Tensor]:
        """Return each prediction's best claim as a candidate, or 0, and the first truth with it."""
        numbers, claims = self.numbers.flatten(1), self.claims.flatten(1)
        best = torch.zeros_like(self.raw[..., 0]).scatter_reduce(1, numbers, claims, "amax")
        last = self.valid.shape[1] - 1
        slots = torch.arange(claims.shape[1], device=best.device) // self.valid.shape[2]
        slots = slots.where(self.valid.flatten(1) & (claims == best.gather(1, numbers)), last)
        blank = torch.full_like(best, last, dtype=torch.int64)
        return best, blank.scatter_reduce(1, numbers, slots, "amin")

    def logit_delta(self, error: Tensor, score: Tensor) -> Tensor:
        if not self.options.new_coords:
            return error
        return error / (score * (1 - score)).clamp(min=_LEAST_SLOPE)

    def box_delta(self, truths: Tensor) -> Tensor:
        """Return the gradient of each prediction's DIoU with its truth, for the head's input."""
        pair, sizes = BoxPair(self.boxes, truths), self.boxes[..., 2:]
        gap, slack = self.boxes[..., :2] - truths[..., :2], (truths[..., 2:] - sizes) / 2
        low_inside, high_inside = (-gap < slack).float(), (gap < slack).float()
        iou, united = pair.iou[..., None], pair.united[..., None]
        diagonal2 = pair.hull.square().sum(-1, keepdim=True)
        inside = pair.overlap.flip(-1).where(iou > 0, 0) * (1 + iou) / united
        outside = 2 * pair.hull * (pair.distance2[..., None] / diagonal2) / diagonal2
        move = (high_inside - low_inside) * (inside - outside) - 2 * gap / diagonal2
        edges = (high_inside + low_inside) / 2
        grow = edges * inside + (1 - edges) * outside - iou * sizes.flip(-1) / united
        if self.options.new_coords:
            grow = grow * 8 * self.raw[..., 2:4] * self.anchors
        else:
            move, grow = move * self.squashed[..., :2] * (1 - self.squashed[..., :2]), grow * sizes
        return torch.cat([move * self.options.scale_x_y, grow], -1).nan_to_num(0, 0, 0)


def _anchor_fit(anchors: Tensor, truths: Tensor) -> Tensor:
    return BoxPair(centred(anchors), centred(truths[..., 2:])).iou.clamp(min=_LEAST_IOU)


def _alignment(score: Tensor, iou: Tensor, claim: Tensor) -> Tensor:
    return score.clamp(min=_LEAST_SCORE).sqrt() * iou**4 * claim


def _ratings_reference(
    raw: Tensor,
    truths: Tensor,
    anchors: Tensor,
    mask: Tensor,
    options: list[float],
    earlier: Tensor | None,
) -> Tensor:
    own = _Candidates(raw, truths, anchors, mask, options).ratings()
    if earlier is None:
        return own.contiguous()
    return torch.cat([own[..., :2].maximum(earlier[..., :2]), (own + earlier)[..., 2:]], -1)


def _loss_reference(
    raw: Tensor,
    truths: Tensor,
    anchors: Tensor,
    mask: Tensor,
    options: list[float],
    ratings: Tensor,
    class_weights: Tensor,
) -> tuple[Tensor, Tensor]:
    head = _Candidates(raw, truths, anchors, mask, options)
    claim, slots = head.nearest()
    at = head.images, slots  # the background has the blank last truth, and a claim of 0
    iou = BoxPair(head.boxes, head.truths[at]).iou.clamp(min=_LEAST_IOU).where(claim > 0, 0)
    padded = torch.nn.functional.pad(ratings, (0, 0, 0, 1), value=1)
    best_alignment, best_iou, claims = padded[at].unbind(-1)
    class_ids, objectness, scores = (
        head.class_ids[at],
        head.squashed[..., 4],
        head.squashed[..., 5:],
    )
    own_score = objectness * scores.gather(-1, class_ids[..., None])[..., 0]
    target = best_iou * _alignment(own_score, iou, claim) / best_alignment
    share, weight = claim / claims, class_weights[class_ids]

    low = head.options.label_smooth_eps / 2
    is_true = class_ids[..., None] == torch.arange(scores.shape[-1], device=raw.device)
    errors = is_true * (1 - 2 * low) + low - scores
    importance = weight * (target + share)
    box_weight = BOX_GAIN * importance
    parts = [
        box_weight[..., None] * head.box_delta(head.truths[at]),
        head.logit_delta(target - objectness, objectness)[..., None],
        importance[..., None] * head.logit_delta(errors, scores),
    ]
    score_squares = (target - objectness).square() + share * errors.square().sum(-1)
    sums = share, share * iou, share * (1 - iou), share * (1 - iou).square(), score_squares
    return torch.cat(parts, -1).view(raw.shape), pack_statistics(*(term.sum() for term in sums))


# Returns (images, capacity, 3): how good each truth's candidates are, in this head and in those
# that gave `earlier`. The other arguments are those of `dispatch.head_loss` for a [yolo] head.
rate_candidates = Op(
    "rate_candidates(Tensor raw, Tensor truths, Tensor anchors, Tensor mask, float[] options, "
    "Tensor? earlier) -> Tensor",
    lambda raw, truths, *_: raw.new_empty((*truths.shape[:2], _RATING_VALUES)),
    _ratings_reference,
)

# Returns minus the gradient, laid out like `raw`, and a [yolo] head's statistics. `ratings` must
# include this head's own.
aligned_loss = Op(
    "aligned_loss(Tensor raw, Tensor truths, Tensor anchors, Tensor mask, float[] options, "
    "Tensor ratings, Tensor class_weights) -> (Tensor, Tensor)",
    lambda raw, *_: (raw.new_empty(raw.shape), raw.new_empty(STATISTICS_COUNT)),
    _loss_reference,
)
