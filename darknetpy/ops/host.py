"""Darknet's resize and NMS on NumPy arrays. The native forms are in csrc/bind/detection.h."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from darknetpy.machine import compute_threads
from darknetpy.ops.runtime import native

Floats = NDArray[np.float32]

_LETTER_BOX_GREY = 0.5


def resize_floats(image: Floats, height: int, width: int) -> Floats:
    """Darknet's resize of a float (height, width, channels) image; see csrc/math/resize.h."""
    first, second, fraction = _taps(width, image.shape[1])
    wide = (1 - fraction[:, None]) * image[:, first] + fraction[:, None] * image[:, second]
    wide[:, -1] = image[:, -1]
    first, second, fraction = _taps(height, image.shape[0])
    resized = (1 - fraction[:, None, None]) * wide[first]
    # The last row lacks its second tap, which blackens it at some sizes, as in Darknet.
    resized[:-1] += fraction[:-1, None, None] * wide[second[:-1]]
    return resized


def _taps(targets: int, sources: int) -> tuple[NDArray[np.intp], NDArray[np.intp], Floats]:
    scale = np.float32(sources - 1) / np.float32(targets - 1) if targets > 1 else np.float32(0)
    position = np.arange(targets, dtype=np.float32) * scale
    first = np.minimum(position.astype(np.intp), sources - 1)
    return first, np.minimum(first + 1, sources - 1), position - first.astype(np.float32)


def resize_reference(
    image: NDArray[np.uint8], height: int, width: int, place: Sequence[int]
) -> Floats:
    """`resize_image` in plain NumPy."""
    left, top, across, down = place
    resized = np.full((height, width, image.shape[2]), _LETTER_BOX_GREY, np.float32)
    inner = resize_floats(image.astype(np.float32) / np.float32(255), down, across)
    resized[top : top + down, left : left + across] = inner
    return resized


def resize_image(image: NDArray[np.uint8], height: int, width: int, place: Sequence[int]) -> Floats:
    """Resize 8-bit pixels to floats from 0 to 1. Both images are (height, width, channels).

    `place` is the left, top, width and height that the image takes; the rest is grey.
    """
    if library := native.library("cpu"):
        return library.resize_image(image, height, width, place, compute_threads())
    return resize_reference(image, height, width, place)


def nms(rows: Floats, limit: float, exponent: float) -> Floats:
    """The op in nms.py, for boxes that are on the host."""
    if library := native.library("cpu"):
        return library.nms(rows, limit, exponent, compute_threads())
    import torch

    from darknetpy.ops.nms import nms as on_tensors

    return on_tensors(torch.tensor(rows), limit, exponent).numpy()
