"""Darknet's loop over truths, as tensors whose shapes do not depend on any value.

Darknet takes an image's truths in order, and a later one may overwrite what an earlier one wrote
for the same prediction. Here every pair of an anchor and a truth is computed, and masks decide
whose values stay. So a GPU never waits for the host, and the loss can be part of a CUDA graph.
"""

from __future__ import annotations

import torch
from torch import Tensor

from darknetpy.ops.heads.reference import UsableTruths, grid_size, image_chunks


class Matches:
    """For each image, anchor and truth: the prediction of that anchor in the truth's cell.

    Its tensors begin with those three axes, or broadcast to them. `at` indexes a head's tensors,
    `live` says which pairs are matched, and `delta` is the head's, which starts at zero.
    """

    def __init__(self, raw: Tensor, truths: UsableTruths, corner: float = 0) -> None:
        """A truth's cell is that of its centre, or of the point `corner` times its size away."""
        images, height, width, anchors, values = raw.shape
        self.boxes = truths.boxes[:, None]
        points = self.boxes[..., :2]
        if corner:
            points = (points + corner * self.boxes[..., 2:]).clamp(0, 1)
        inside = truths.valid[:, None] & ((points >= 0) & (points <= 1)).all(-1)
        size = grid_size(raw)
        cells = torch.where(inside[..., None], (points * size).floor().minimum(size - 1), 0)
        column, row = cells.long().unbind(-1)
        image = torch.arange(images, device=raw.device)[:, None, None]
        anchor = torch.arange(anchors, device=raw.device)[:, None]
        self.at = image, row, column, anchor
        self._predictions = ((image * height + row) * width + column) * anchors + anchor
        self.live = inside.expand_as(self._predictions)
        self.class_ids = truths.class_ids[:, None].expand_as(self._predictions)
        self._order = torch.arange(self.live.shape[2], device=raw.device)
        # One row for each prediction, and a spare one that takes the writes of all other pairs.
        self._rows = raw.new_zeros((raw[..., 0].numel() + 1, values))
        self.delta = self._rows[:-1].view(raw.shape)

    def total(self, values: Tensor) -> Tensor:
        """Return the sum over the matched pairs."""
        return torch.where(self.live, values, 0.0).sum()

    def add(self, columns: slice, values: Tensor) -> None:
        """Add each matched pair's values to its prediction's delta."""
        self._rows[:, columns].index_add_(
            0, self._row_of(self.live).flatten(), values.flatten(0, 2)
        )

    def write(self, columns: int | slice, values: Tensor, chosen: Tensor) -> None:
        """Set the delta from the `chosen` pairs, of which a prediction has one at most."""
        self._rows[self._row_of(chosen), columns] = values

    def last(self) -> Tensor:
        """Return which pair is its prediction's last match."""
        return self._highest(self._order, self.live)

    def first(self, among: Tensor) -> Tensor:
        """Return which pair is its prediction's first match of those in `among`."""
        return self._highest(self._order.flip(0), self.live & among)

    def teach_classes(self, start: int, whole: Tensor, own: Tensor, watched: Tensor) -> None:
        """Write the class deltas, which begin at column `start`, by Darknet's rule.

        A truth that finds a delta of zero for class `watched` sets all classes, to `whole`.
        Any other sets only its own class, to `own`.
        """
        was_zero = self._rows[self._predictions, start + watched] == 0
        parts = self._row_of(self.live), self.class_ids, watched, was_zero, whole == 0, own == 0
        chunks = image_chunks(own, own[0].numel() * len(self._order))
        latest = torch.cat([_last_to_set_all(*(part[chunk] for part in parts)) for chunk in chunks])
        self.write(slice(start, None), whole, self.live & (self._order == latest))
        self._rows[self._row_of(self.live & (self._order > latest)), start + self.class_ids] = own

    def _row_of(self, chosen: Tensor) -> Tensor:
        return torch.where(chosen, self._predictions, len(self._rows) - 1)

    def _highest(self, ranks: Tensor, among: Tensor) -> Tensor:
        rows, ranks = self._row_of(among), ranks.expand_as(among)
        highest = ranks.new_zeros(len(self._rows))
        highest.scatter_reduce_(0, rows.flatten(), ranks.flatten(), "amax")
        return among & (highest[rows] == ranks)


def _last_to_set_all(
    rows: Tensor,
    class_ids: Tensor,
    watched: Tensor,
    was_zero: Tensor,
    whole_is_zero: Tensor,
    own_is_zero: Tensor,
) -> Tensor:
    """For each pair, return the last truth that sets all classes of its prediction, or -1.

    As a rule that is the first truth. But a saturated score leaves a delta of exactly zero, and
    then a later truth sets them all again. Square tensors here are (earlier truth, later truth).
    """
    count = rows.shape[-1]
    later = torch.arange(count, device=rows.device, dtype=torch.int32)
    earlier = later[:, None]
    together = rows[..., :, None] == rows[..., None, :]
    follows = together & (earlier < later)
    # The latest earlier truth of the class that each one watches, and whether that left a zero.
    writes_watched = follows & (class_ids[..., :, None] == watched[..., None, :])
    writer = torch.where(writes_watched, earlier, -1).amax(-2)
    writer_left_zero = own_is_zero.gather(-1, writer.clamp(min=0).long())

    # If the earlier truth set all classes, which is the next to do so? Itself, if none is.
    left_zero = whole_is_zero.gather(-1, watched[..., None, :].expand_as(together))
    is_since = writer[..., None, :] > earlier
    finds_zero = torch.where(is_since, writer_left_zero[..., None, :], left_zero)
    successor = torch.where(follows & finds_zero, later, count).amin(-1)
    successor = torch.where(successor < count, successor, later).long()
    for _ in range((count - 1).bit_length()):  # each round doubles how far a chain is followed
        successor = successor.gather(-1, successor)

    may_begin = torch.where(writer >= 0, writer_left_zero, was_zero)
    begins = torch.where(together & may_begin[..., None, :], later, count).amin(-1)
    return torch.where(begins < count, successor.gather(-1, begins.clamp(max=count - 1).long()), -1)
