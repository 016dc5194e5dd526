"""How alike two images are, whatever their brightness and contrast."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import product
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from darknetpy.data.media.images import decode_image, image_bytes
from darknetpy.data.sets.survey import THUMBNAIL_SIDE

Floats = NDArray[np.float32]
Landmarks = tuple[Floats, NDArray[np.uint8]]  # The places and ORB descriptors of corners.

_WINDOW = 10  # The side of the middle part, which stays in view when a photo is turned or cropped.
_LANDMARK_SIDE = 256
_LEAST_LANDMARKS = 20
_BITS = 50  # Of a descriptor's 256, those in which two views of one corner may differ.


def details(thumbnails: Iterable[bytes]) -> Floats:
    """Return each thumbnail without its shading, in which unrelated photos are often alike."""
    shape = -1, THUMBNAIL_SIDE, THUMBNAIL_SIDE
    pictures = np.frombuffer(b"".join(thumbnails), np.uint8).reshape(shape).astype(np.float32)
    blur = _blur()
    return pictures - blur @ pictures @ blur.T


def likeness(first: Floats, second: Floats) -> Floats:
    """Return the correlation, from -1 to 1, of each pair of pictures as they lie."""
    a, b = (_normalised(pictures.reshape(len(pictures), -1)) for pictures in (first, second))
    return (a * b).sum(axis=1)


def likeness_when_moved(first: Floats, second: Floats) -> float:
    """Return two pictures' best correlation, when either may be mirrored, turned or cropped."""
    best = -1.0
    for whole, altered in ((first, second), (second, first)):
        edge = (THUMBNAIL_SIDE - _WINDOW) // 2
        middle = altered[edge:-edge, edge:-edge]
        views = [np.rot90(side, turns) for side in (middle, middle.T) for turns in range(4)]
        across, down = _windows()
        windows = cv2.remap(whole, across, down, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
        correlations = (
            _normalised(np.asarray(windows, np.float32)) @ _normalised(np.reshape(views, (8, -1))).T
        )
        best = max(best, float(correlations.max()))
    return best


def _normalised(rows: Floats) -> Floats:
    rows = rows - rows.mean(axis=1, keepdims=True)
    return rows / np.sqrt(np.einsum("ij,ij->i", rows, rows) + 1)[:, None]


@cache
def _blur() -> Floats:
    places = np.arange(THUMBNAIL_SIDE, dtype=np.float32)
    weights = np.exp(-((places[:, None] - places) ** 2) / 8)
    return weights / weights.sum(axis=1, keepdims=True)


@cache
def _windows() -> tuple[Floats, Floats]:
    """Return, for each turn and crop that augmenting tools make, where the window's pixels lie."""
    steps = np.arange(_WINDOW) - (_WINDOW - 1) / 2
    points = (steps + 1j * steps[:, None]).ravel()
    moves = [(angle, 1.0, 0j) for angle in range(-45, 45, 5)]
    for angle, scale, x, y in product((-10, 0, 10), (0.9, 0.8, 0.7), (-1, 0, 1), (-1, 0, 1)):
        moves.append((angle, scale, (x + 1j * y) * (1 - scale) * THUMBNAIL_SIDE / 3))
    centre = (THUMBNAIL_SIDE - 1) / 2 * (1 + 1j)
    places = np.array(
        [points * scale * np.exp(1j * np.radians(angle)) + shift for angle, scale, shift in moves]
    )
    return (places + centre).real.astype(np.float32), (places + centre).imag.astype(np.float32)


def share_landmarks(first: Sequence[Landmarks], second: Sequence[Landmarks]) -> bool:
    """Return whether many corners of one image lie alike in the other, which may be mirrored."""
    points, descriptors = first[0]
    for other_points, other_descriptors in second:
        if min(len(points), len(other_points)) < _LEAST_LANDMARKS:
            continue
        matches = cv2.BFMatcher(cv2.NORM_HAMMING, True).match(descriptors, other_descriptors)
        pairs = np.array([(m.queryIdx, m.trainIdx) for m in matches if m.distance <= _BITS])
        if len(pairs) >= _LEAST_LANDMARKS:
            _, fitting = cv2.estimateAffine2D(points[pairs[:, 0]], other_points[pairs[:, 1]])
            if fitting is not None and fitting.sum() >= _LEAST_LANDMARKS:
                return True
    return False


def find_landmarks(image: Path) -> list[Landmarks]:
    """Return an image's corners as it is, and in a mirror."""
    grey = decode_image(image_bytes(image), image, 1, _LANDMARK_SIDE)
    square = cv2.resize(grey, (_LANDMARK_SIDE,) * 2, interpolation=cv2.INTER_AREA)
    finder = cv2.ORB.create(300, nlevels=4, edgeThreshold=16, fastThreshold=8)
    return [
        (np.array([corner.pt for corner in corners], np.float32), np.asarray(descriptors))
        for view in (square, cv2.flip(square, 1))
        for corners, descriptors in [finder.detectAndCompute(view, None)]
    ]
