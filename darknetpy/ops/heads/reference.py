"""What the references of all detection heads share; see csrc/math/head.h.

`raw` is a head's input as (images, height, width, anchors, values).
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from darknetpy.ops.heads.boxes import BoxPair
from darknetpy.ops.heads.records import STATISTICS

_PAIRS_ON_CPU, _PAIRS_ON_GPU = 1 << 16, 1 << 22  # of a prediction and a truth, compared at once


def grid_size(raw: Tensor) -> Tensor:
    return raw.new_tensor([raw.shape[2], raw.shape[1]])


def cell_corners(raw: Tensor) -> Tensor:
    """The column and row of each prediction, shaped (images, height, width, anchors, 2)."""
    rows, columns = (torch.arange(n, device=raw.device, dtype=raw.dtype) for n in raw.shape[1:3])
    corners = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1)
    return corners[None, :, :, None].expand(*raw.shape[:4], 2)


def decoded_rows(boxes: Tensor, objectness: Tensor, scores: Tensor, frames: Tensor) -> Tensor:
    """(images, predictions, 5 + classes), with the boxes moved into each image's frame."""
    corner, size = frames[:, None, None, None].split(2, -1)
    parts = [(boxes[..., :2] - corner) / size, boxes[..., 2:] / size, objectness, scores]
    return torch.cat(parts, -1).flatten(1, 3)


def focal_factor(score: Tensor) -> Tensor:
    p = score + 1e-15
    return -0.5 * (1 - p) * (2 * p * p.log() + p - 1)


def pack_statistics(*sums: Tensor) -> Tensor:
    return torch.nn.functional.pad(torch.stack(sums).float(), (0, STATISTICS - len(sums)))


class Placed(NamedTuple):
    """Truths that lie in different cells, with the (image, row, column) of each."""

    cells: tuple[Tensor, Tensor, Tensor]
    boxes: Tensor
    class_ids: Tensor


class UsableTruths:
    """The usable rows of padded (images, capacity, 5) truths."""

    def __init__(self, rows: Tensor, classes: int) -> None:
        listed = (rows[..., 0] != 0).cumprod(1).bool()
        # One row at least, so that a maximum over truths exists.
        used = int(listed.sum(1).max()) if rows.numel() else 0
        rows = torch.nn.functional.pad(rows[:, :used], (0, 0, 0, 1))
        listed = torch.nn.functional.pad(listed[:, :used], (0, 1))
        self.valid = listed & (rows[..., 4] >= 0) & (rows[..., 4] < classes)
        self.boxes = rows[..., :4]
        self.class_ids = torch.where(self.valid, rows[..., 4], 0).long()

    def nearest(self, predicted: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For each predicted box, its largest IoU with a truth, that truth and its class."""
        found = []
        # All pairs of a batch would fill the memory, and an image at a time would idle a GPU.
        pairs = predicted[0, ..., 0].numel() * self.valid.shape[1]
        step = max((_PAIRS_ON_CPU if predicted.is_cpu else _PAIRS_ON_GPU) // pairs, 1)
        for start in range(0, len(predicted), step):
            own = slice(start, start + step)
            boxes = self.boxes[own]
            overlaps = BoxPair(predicted[own].flatten(1, -2)[:, :, None], boxes[:, None]).iou
            best, index = torch.where(self.valid[own, None] & (overlaps > 0), overlaps, 0).max(-1)
            images = torch.arange(len(boxes), device=boxes.device)[:, None]
            found.append((best, boxes[images, index], self.class_ids[own].gather(1, index)))
        overlap, truth, class_id = (
            torch.cat(parts).unflatten(1, predicted.shape[1:-1])
            for parts in zip(*found, strict=True)
        )
        return overlap, truth, class_id

    def in_turns(self, raw: Tensor, corner: float = 0) -> Iterator[Placed]:
        """Every cell's first truth, then every cell's second, and so on: order decides deltas.

        A truth's cell is that of its centre, or of the point `corner` times its size from there.
        """
        centres = self.boxes[..., :2]
        if corner:
            centres = (centres + corner * self.boxes[..., 2:]).clamp(0, 1)
        inside = self.valid & ((centres >= 0) & (centres <= 1)).all(-1)
        size = grid_size(raw)
        cell = torch.where(inside[..., None], (centres * size).floor().minimum(size - 1), -1).long()
        turn = (cell[:, :, None] == cell[:, None]).all(-1).tril(-1).sum(-1)
        turn = torch.where(inside, turn, -1)
        for number in range(int(turn.max()) + 1):
            images, slots = (turn == number).nonzero(as_tuple=True)
            columns, rows = cell[images, slots].unbind(-1)
            yield Placed(
                (images, rows, columns), self.boxes[images, slots], self.class_ids[images, slots]
            )


def centred(sizes: Tensor) -> Tensor:
    """Boxes of these sizes around the origin, to compare shapes alone."""
    return torch.nn.functional.pad(sizes, (2, 0))
