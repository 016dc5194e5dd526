"""The numpy references of csrc/cpu/augment/render.h, which says what each function does."""

from __future__ import annotations

import cv2
import numpy as np
from numpy.typing import NDArray

from darknetpy.ops.runtime.native import HostKernel

Pixels = NDArray[np.uint8]
Truths = NDArray[np.float32]  # rows of x, y, w, h, class
Rectangle = tuple[int, int, int, int]  # left, top, width, height
ColourChange = tuple[float, float, float]  # a shift of hue, and factors of saturation and exposure

SAME_COLOUR = (0.0, 1.0, 1.0)


@HostKernel
def paint_view(
    image: Pixels,
    window: Rectangle,
    fill: tuple[int, ...],
    size: tuple[int, int],
    mirror: bool,
    part: Rectangle,
    colour: ColourChange,
) -> Pixels:
    left, top, across, down = window
    channels = image.shape[2]
    cut = np.empty((down, across, channels), np.uint8)
    cut[:] = fill[:channels]
    inside = image[max(top, 0) : max(top + down, 0), max(left, 0) : max(left + across, 0)]
    cut[max(-top, 0) :, max(-left, 0) :][: inside.shape[0], : inside.shape[1]] = inside
    resized = np.asarray(cv2.resize(cut, size), np.uint8).reshape(*size[::-1], -1)
    left, top, across, down = part
    resized = resized[:, ::-1] if mirror else resized
    return _recolour(np.ascontiguousarray(resized[top : top + down, left : left + across]), *colour)


def _recolour(image: Pixels, hue: float, saturation: float, exposure: float) -> Pixels:
    """Change the colours in HSV. As in Darknet the hue stops at 0, so red never turns magenta."""
    if (hue, saturation, exposure) == SAME_COLOUR:
        return image  # the round trip through HSV would lose precision
    gain, shift = np.array([[1, saturation, exposure], [round(179 * hue), 0, 0]], np.float32)
    levels = np.arange(256, dtype=np.float32)[:, None]
    tables = (levels * gain + shift).round().clip(0, 255).astype(np.uint8)
    if image.shape[2] < 3:
        return tables[image, 2]
    hsv = cv2.LUT(cv2.cvtColor(image, cv2.COLOR_RGB2HSV), tables[None])
    return np.asarray(cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB), np.uint8)


@HostKernel
def window_truths(
    truths: Truths,
    image_width: int,
    image_height: int,
    window: Rectangle,
    mirror: bool,
    width: int,
    height: int,
) -> Truths:
    pixels, start, length = np.array([image_width, image_height, *window], np.float32).reshape(3, 2)
    low = (((truths[:, :2] - truths[:, 2:4] / 2) * pixels - start) / length).clip(0, 1)
    high = (((truths[:, :2] + truths[:, 2:4] / 2) * pixels - start) / length).clip(0, 1)
    moved = np.hstack([(low + high) / 2, high - low, truths[:, 4:]])
    if mirror:
        moved[:, 0] = 1 - moved[:, 0]
    return moved[(moved[:, 2:4] >= 1 / np.array([width, height], np.float32)).all(1)]


@HostKernel
def tile_truths(
    truths: Truths, right: int, down: int, bound: Rectangle | None, width: int, height: int
) -> Truths:
    pixels, shift = np.array([[width, height], [right, down]], np.float32)

    def edges(centres: Truths, sizes: Truths) -> tuple[Truths, Truths]:
        return np.trunc((centres - sizes / 2) * pixels), np.trunc((centres + sizes / 2) * pixels)

    centres, sizes = truths[:, :2] + shift / pixels, truths[:, 2:4]
    low, high = edges(centres, sizes)
    if bound:
        start, length = np.array(bound, np.float32).reshape(2, 2)
        low, high = np.maximum(low, start), np.minimum(high, start + length)
        centres, sizes = (low + high) / 2 / pixels, (high - low) / pixels
    else:
        before, after = np.maximum(-low, 0) / pixels, np.maximum(high - pixels, 0) / pixels
        centres, sizes = centres + (before - after) / 2, sizes - (before + after)
        low, high = edges(centres, sizes)
    inside = (low >= 0) & (high <= pixels) & (centres > 0) & (centres < 1)
    kept = (inside & (sizes > 1 / pixels) & (sizes < 1)).all(1)
    return np.hstack([centres, sizes, truths[:, 4:]])[kept]
