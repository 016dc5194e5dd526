"""Darknet's greedy per-class non-maximum suppression."""

from __future__ import annotations

import torch
from torch import Tensor

from darknetpy.ops.heads.boxes import BoxPair
from darknetpy.ops.runtime.registry import Op

_BLOCK = 512  # boxes settled at once, which bounds the memory for their pairs


def _survivors(boxes: Tensor, limit: float, exponent: float) -> Tensor:
    """Which of these boxes, best first, stay."""

    def drops(stronger: Tensor, weaker: Tensor) -> Tensor:
        pair = BoxPair(stronger[:, None], weaker)
        return (pair.iou if exponent < 0 else pair.diou(exponent)) > limit

    kept = torch.zeros(len(boxes), dtype=torch.bool, device=boxes.device)
    for start in range(0, len(boxes), _BLOCK):
        block = boxes[start : start + _BLOCK]
        free = ~drops(boxes[kept], block).any(0)
        within = drops(block, block).triu(1)
        # Each round settles at least the next box, and usually all of them in a few.
        alive, before = free, ~free
        while not torch.equal(alive, before):
            alive, before = free & ~(within & alive[:, None]).any(0), alive
        kept[start : start + _BLOCK] = alive
    return kept


def _reference(rows: Tensor, limit: float, exponent: float) -> Tensor:
    scores = torch.where((rows[..., 4:5] > 0) & (rows[..., 5:] > 0), rows[..., 5:], 0)
    for image, class_id in (scores > 0).any(1).nonzero().tolist():
        column = scores[image, :, class_id]
        ranked = column.argsort(descending=True, stable=True)[: int((column > 0).sum())]
        column[ranked[~_survivors(rows[image, ranked, :4], limit, exponent)]] = 0
    return scores.contiguous()


# Takes decoded rows (images, predictions, 5 + classes) and returns their scores, with the
# suppressed ones zeroed. A box goes if its IoU with a better one, less (centre distance² /
# diagonal²) ^ exponent, exceeds the limit. A negative exponent leaves that term out.
nms = Op(
    "nms(Tensor rows, float limit, float exponent) -> Tensor",
    lambda rows, *_: rows.new_empty((*rows.shape[:2], rows.shape[2] - 5)),
    _reference,
)
