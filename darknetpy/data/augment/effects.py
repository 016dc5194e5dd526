"""The colour, blur and noise of Darknet's detector augmentation, on 8-bit pixels."""

from __future__ import annotations

import cv2
import numpy as np

from darknetpy.ops.augment import Pixels, Truths, map_levels

_LEVELS = np.arange(256, dtype=np.float32)
BACKGROUND = 1  # the blur mode that spares the boxes


def recolour(image: Pixels, hue: float, saturation: float, exposure: float) -> Pixels:
    """The hue stops at 0 instead of wrapping, as in Darknet, so red never turns to magenta."""
    if (hue, saturation, exposure) == (0, 1, 1):
        return image  # the round trip through HSV would lose precision
    gain, shift = np.array([[1, saturation, exposure], [179 * hue, 0, 0]], np.float32)
    tables = (_LEVELS * gain[:, None] + shift[:, None]).round().clip(0, 255).astype(np.uint8)
    if image.shape[2] < 3:
        return tables[2][image]
    hsv = np.asarray(cv2.cvtColor(image, cv2.COLOR_RGB2HSV), np.uint8)
    map_levels(hsv, tables)
    return np.asarray(cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB, dst=hsv), np.uint8)


def blur(image: Pixels, mode: int, truths: Truths) -> Pixels:
    """A mode above 1 blurs everything, but by no more than an eighth of the smallest box."""
    height, width = image.shape[:2]
    sides = truths[:, 2:4] * (width, height)
    if mode > BACKGROUND:
        mode = min(mode, int(sides.min()) // 8 if len(sides) else 0)
    if not mode:
        return image
    size = 17 if mode == BACKGROUND else mode // 2 * 2 + 1
    blurred = np.asarray(cv2.GaussianBlur(image, (size, size), 0), np.uint8).reshape(image.shape)
    if mode == BACKGROUND:
        corners = (truths[:, :2] * (width, height) - sides / 2).astype(int).clip(0)
        np.copyto(blurred, image, where=_covered(corners, sides.astype(int), width, height))
    return blurred


def _covered(corners: np.ndarray, sides: np.ndarray, width: int, height: int) -> np.ndarray:
    """(height, width, 1): whether any of the rectangles holds a pixel."""

    def spans(axis: int, length: int) -> np.ndarray:
        offsets = np.arange(length) - corners[:, axis, None]
        return ((offsets >= 0) & (offsets < sides[:, axis, None])).astype(np.float32)

    return np.einsum("by,bx->yx", spans(1, height), spans(0, width))[..., None] > 0


def add_noise(image: Pixels, deviation: float, rng: np.random.Generator) -> Pixels:
    """Darknet's noise is unsigned, so it only brightens."""
    cv2.setRNGSeed(int(rng.integers(1, 2**31)))  # OpenCV has a generator for each thread
    rows = image.reshape(len(image), -1)
    noise = cv2.randn(np.empty_like(rows), np.zeros(1), np.full(1, deviation, float))
    return np.asarray(cv2.add(rows, noise), np.uint8).reshape(image.shape)
