"""Darknet's max pooling, whose padding may be uneven and never wins."""

from __future__ import annotations

import torch.nn.functional as F
from torch import Tensor


def max_pool(x: Tensor, size: int, stride: tuple[int, int], padding: int) -> Tensor:
    """`padding` is the total along an axis; its smaller half comes first."""
    before = padding // 2
    # The rest of the padding counts only if a window reaches it.
    after = [
        (length + padding - size) // step * step + size - length - before
        for length, step in zip(x.shape[2:], stride, strict=True)
    ]
    if max(after) <= before <= size // 2:
        return F.max_pool2d(x, size, stride, before)
    padded = F.pad(x, (before, after[1], before, after[0]), value=float("-inf"))
    return F.max_pool2d(padded, size, stride)
