"""`-rotate`: a window on a source image that is turned about its centre."""

from __future__ import annotations

import cv2
import numpy as np
from numpy.typing import NDArray

from darknetpy.ops.augment import Pixels, Rectangle, Truths

Floats = NDArray[np.float64]

_CORNERS = np.array([[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]])  # in turn around a box


class TurnedWindow:
    """Turning, cutting and scaling are one map, so the pixels are resampled only once."""

    def __init__(
        self,
        image: Pixels,
        degrees: float,
        window: Rectangle,
        mirror: bool,
        size: tuple[int, int],
        about_window: bool = False,
    ) -> None:
        """`about_window` turns about the window's centre, so that a tile keeps its objects."""
        self.image, self.size = image, np.array(size)
        height, width = image.shape[:2]
        left, top, across, down = window
        centre = (left + across / 2, top + down / 2) if about_window else (width / 2, height / 2)
        # From the source's pixels to fractions of the picture, with pixel edges at whole numbers.
        matrix = np.array(cv2.getRotationMatrix2D(centre, degrees, 1), float)
        matrix[:, 2] -= left, top
        matrix /= [[across], [down]]
        if mirror:
            matrix[0] = (0, 0, 1) - matrix[0]
        self.matrix = matrix

    def pixels(self, fill: tuple[int, ...], part: Rectangle) -> Pixels:
        left, top, across, down = part
        matrix = self.matrix * self.size[:, None]
        matrix[:, 2] += matrix[:, :2].sum(1) / 2 - 0.5 - (left, top)  # OpenCV counts from centres
        picture = cv2.warpAffine(self.image, matrix, (across, down), borderValue=fill)
        return np.asarray(picture, np.uint8).reshape(down, across, -1)

    def truths(self, truths: Truths) -> Truths:
        """Each becomes the smallest upright box around what can be seen of the turned one."""
        corners = (truths[:, None, :2] + _CORNERS * truths[:, None, 2:4]).clip(0, 1)
        corners = (corners * self.image.shape[1::-1]) @ self.matrix[:, :2].T + self.matrix[:, 2]
        points, seen = _outline_in_frame(corners)
        low = points.min(1, where=seen[..., None], initial=1)
        high = points.max(1, where=seen[..., None], initial=0)
        moved = np.hstack([(low + high) / 2, high - low, truths[:, 4:]]).astype(np.float32)
        return moved[(moved[:, 2:4] >= 1 / self.size).all(1)]


def _outline_in_frame(corners: Floats) -> tuple[Floats, NDArray[np.bool_]]:
    """For convex quadrilaterals: the possible vertices of their part in the unit square, and
    which of those are real. They are the ends of the clipped edges, and the square's corners.
    """
    edges = np.roll(corners, -1, axis=1) - corners
    slopes = np.where(abs(edges) < 1e-12, 1e-12, edges)
    at_0, at_1 = -corners / slopes, (1 - corners) / slopes
    enters = np.minimum(at_0, at_1).max(2, keepdims=True, initial=0)
    leaves = np.maximum(at_0, at_1).min(2, keepdims=True, initial=1)
    crosses = (enters <= leaves)[..., 0]

    frame = np.broadcast_to(_CORNERS + 0.5, corners.shape)
    offsets = frame[:, :, None] - corners[:, None]
    sides = edges[:, None, :, 0] * offsets[..., 1] - edges[:, None, :, 1] * offsets[..., 0]
    covered = (sides > 0).all(2) | (sides < 0).all(2)

    points = np.hstack([corners + enters * edges, corners + leaves * edges, frame]).clip(0, 1)
    return points, np.hstack([crosses, crosses, covered])
