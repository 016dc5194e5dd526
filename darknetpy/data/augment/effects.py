"""The blur and noise of Darknet's detector augmentation, on 8-bit pixels."""

from __future__ import annotations

import cv2
import numpy as np

from darknetpy.ops.augment import Pixels, Truths

BACKGROUND = 1  # the blur mode that spares the boxes


def blur(image: Pixels, mode: int, truths: Truths) -> Pixels:
    """Blur the background or, in a mode above 1, all, by at most an eighth of the smallest box."""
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
    """Add Gaussian noise. As in Darknet it is unsigned, so it only brightens."""
    cv2.setRNGSeed(int(rng.integers(1, 2**31)))  # OpenCV has a generator for each thread
    rows = image.reshape(len(image), -1)
    noise = cv2.randn(np.empty_like(rows), np.zeros(1), np.full(1, deviation, float))
    return np.asarray(cv2.add(rows, noise), np.uint8).reshape(image.shape)
