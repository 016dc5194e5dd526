"""Darknet's own resize, from 8-bit pixels to a network's input; see csrc/math/resize.h."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from darknetpy.ops.runtime.registry import Op


def _taps(targets: int, sources: int, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    scale = np.float32(sources - 1) / np.float32(targets - 1) if targets > 1 else 0
    position = torch.arange(targets, dtype=torch.float32, device=device) * float(scale)
    first = position.long().clamp(max=sources - 1)
    return first, (first + 1).clamp(max=sources - 1), position - first


def resize_floats(image: Tensor, height: int, width: int) -> Tensor:
    """Resize a float (height, width, channels) image."""
    first, second, fraction = _taps(width, image.shape[1], image.device)
    wide = (1 - fraction[:, None]) * image[:, first] + fraction[:, None] * image[:, second]
    wide[:, -1] = image[:, -1]
    first, second, fraction = _taps(height, image.shape[0], image.device)
    resized = (1 - fraction[:, None, None]) * wide[first]
    # The last row lacks its second tap, which blackens it at some sizes, as in Darknet.
    resized[:-1] += fraction[:-1, None, None] * wide[second[:-1]]
    return resized


def _reference(image: Tensor, height: int, width: int, place: list[int]) -> Tensor:
    left, top, inner_width, inner_height = place
    resized = image.new_full((height, width, image.shape[2]), 0.5, dtype=torch.float32)
    inner = resize_floats(image / 255, inner_height, inner_width)
    resized[top : top + inner_height, left : left + inner_width] = inner
    return resized


# Both images are (height, width, channels). `place` is the left, top, width and height that the
# image takes; the rest of the result is grey.
resize_image = Op(
    "resize_image(Tensor image, int height, int width, int[] place) -> Tensor",
    lambda image, height, width, _: image.new_empty(
        (height, width, image.shape[2]), dtype=torch.float32
    ),
    _reference,
)
