"""Which part of a source image a detector's training sample shows."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np


class Insets(NamedTuple):
    """Pixels cut from each side of the source. Negative ones pad it."""

    left: int
    right: int
    top: int
    bottom: int

    def window(self, width: int, height: int) -> tuple[int, int, int, int]:
        """Left, top, width and height; the whole image if the insets leave nothing of it."""
        across, down = width - self.left - self.right, height - self.top - self.bottom
        if min(across, down, width - self.left, height - self.top) <= 0:
            return 0, 0, width, height
        return self.left, self.top, across, down

    def flush_with(self, right: bool, bottom: bool) -> Insets:
        """The same window, slid into a corner of the source."""
        across, down = self.left + self.right, self.top + self.bottom
        return Insets(across * right, across * (not right), down * bottom, down * (not bottom))


def draw_insets(
    rng: np.random.Generator,
    width: int,
    height: int,
    jitter: float,
    resize: float,
    letter_box_aspect: float | None,
) -> Insets:
    """Each stage truncates towards zero, as Darknet's integers do."""
    *shakes, near_zoom, far_zoom = rng.random(6).tolist()
    pad_across = pad_down = 0.0
    if letter_box_aspect:
        pad_across = max(height * letter_box_aspect - width, 0) / 2
        pad_down = max(width / letter_box_aspect - height, 0) / 2

    def inset(length: int, shake: float, zoom: float, pad: float) -> int:
        reach, outmost, inmost = _limits(length, jitter, resize)
        shaken = int((2 * shake - 1) * reach)
        return int(int(shaken + outmost + zoom * (inmost - outmost)) - pad)

    return Insets(
        inset(width, shakes[0], near_zoom, pad_across),
        inset(width, shakes[1], far_zoom, pad_across),
        inset(height, shakes[2], near_zoom, pad_down),
        inset(height, shakes[3], far_zoom, pad_down),
    )


@functools.lru_cache(maxsize=4096)
def _limits(length: int, jitter: float, resize: float) -> tuple[int, int, int]:
    """The most that jitter moves a side, and the range that `resize` adds to that.

    In float32, as in Darknet: there a sixth of 480 pixels is 79.
    """
    one, pixels, factor = np.float32(1), np.float32(length), np.float32(resize)
    shrink = min(factor, one / factor)
    outmost = int(pixels * (one - one / shrink) / 2)
    inmost = int(pixels * (one - shrink) / 2) if resize >= 1 else 0
    return int(pixels * np.float32(jitter)), outmost, inmost
