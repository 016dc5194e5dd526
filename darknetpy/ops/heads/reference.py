"""What the references of all detection heads share; see csrc/math/head.h.

`raw` is a head's input as (images, height, width, anchors, values). On a GPU nothing here reads a
value on the host or copies one from there.
"""

from __future__ import annotations

from types import EllipsisType

import torch
from torch import Tensor

from darknetpy.ops.heads.boxes import BoxPair
from darknetpy.ops.heads.records import STATISTICS_COUNT

_PAIRS_ON_CPU, _PAIRS_ON_GPU = 1 << 16, 1 << 22  # that are compared at once

# Some predictions of a head, as an index of its first four axes; `...` is all of them.
At = tuple[Tensor, ...] | EllipsisType


def grid_size(raw: Tensor) -> Tensor:
    sides = (torch.full((), raw.shape[axis], dtype=raw.dtype, device=raw.device) for axis in (2, 1))
    return torch.stack(list(sides))


def image_chunks(like: Tensor, pairs: int) -> list[slice]:
    """Divide the images of `like`, each of which has so many pairs to compare.

    All pairs of a batch would fill the memory, and an image at a time would idle a GPU.
    """
    step = max((_PAIRS_ON_CPU if like.is_cpu else _PAIRS_ON_GPU) // pairs, 1)
    return [slice(start, start + step) for start in range(0, len(like), step)]


def one_hot(class_ids: Tensor, classes: int) -> Tensor:
    return class_ids[..., None] == torch.arange(classes, device=class_ids.device)


def of_class(scores: Tensor, class_ids: Tensor) -> Tensor:
    """Pick from the last axis, which has the classes."""
    return scores.gather(-1, class_ids[..., None])[..., 0]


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
    return torch.nn.functional.pad(torch.stack(sums).float(), (0, STATISTICS_COUNT - len(sums)))


class UsableTruths:
    """The usable rows of padded (images, capacity, 5) truths."""

    def __init__(self, rows: Tensor, classes: int) -> None:
        listed = (rows[..., 0] != 0).cumprod(1).bool()
        used = rows.shape[1]
        if rows.is_cpu and rows.numel():  # where it costs no wait to leave the padding out
            used = int(listed.sum(1).max())
        # One row at least, so that a maximum over truths exists.
        rows = torch.nn.functional.pad(rows[:, :used], (0, 0, 0, 1))
        listed = torch.nn.functional.pad(listed[:, :used], (0, 1))
        self.valid = listed & (rows[..., 4] >= 0) & (rows[..., 4] < classes)
        self.boxes = rows[..., :4]
        self.class_ids = torch.where(self.valid, rows[..., 4], 0).long()

    def nearest(self, predicted: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For each predicted box, its largest IoU with a truth, that truth and its class."""
        found = []
        for own in image_chunks(predicted, predicted[0, ..., 0].numel() * self.valid.shape[1]):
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


def centred(sizes: Tensor) -> Tensor:
    """Boxes of these sizes around the origin, to compare shapes alone."""
    return torch.nn.functional.pad(sizes, (2, 0))
