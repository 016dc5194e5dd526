"""The picture that `check` draws: a few images with their boxes."""

from __future__ import annotations

import math
from collections.abc import Sequence

import cv2
import numpy as np

from darknetpy.data.media.drawing import draw_boxes
from darknetpy.data.media.images import Pixels, read_image
from darknetpy.data.sets.dataset import DetectionSet

_TILE = 400
_COLUMNS = 4
_SAMPLES = 16


def sample_sheet(dataset: DetectionSet, names: Sequence[str]) -> Pixels | None:
    """Return a grid of images with their boxes, or None if no image is readable."""
    chosen = _choose(dataset)
    if not chosen:
        return None
    rows, columns = math.ceil(len(chosen) / _COLUMNS), min(len(chosen), _COLUMNS)
    sheet = np.full((rows * _TILE, columns * _TILE, 3), 40, np.uint8)
    for place, index in enumerate(chosen):
        image, truths = read_image(dataset.images[index]), dataset.truths(index)
        scale = (_TILE - 4) / max(image.shape[:2])
        height, width = (max(round(side * scale), 1) for side in image.shape[:2])
        small = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)
        ids = truths[:, 4].astype(int).tolist()
        tile = draw_boxes(np.asarray(small, np.uint8), truths[:, :4], ids, [names[i] for i in ids])
        top = place // _COLUMNS * _TILE + (_TILE - height) // 2
        left = place % _COLUMNS * _TILE + (_TILE - width) // 2
        sheet[top : top + height, left : left + width] = tile
    return sheet


def _choose(dataset: DetectionSet) -> list[int]:
    """Pick an image of each of the rarest classes, then others from all along the list."""
    _, first_rows, counts = np.unique(dataset.boxes[:, 4], return_index=True, return_counts=True)
    rare_rows = first_rows[np.argsort(counts, kind="stable")][: _SAMPLES // 2]
    rare = (np.searchsorted(dataset.offsets, rare_rows, side="right") - 1).tolist()
    readable = [index for index in range(len(dataset)) if index not in dataset.unreadable]
    spread = readable[:: max(len(readable) // _SAMPLES, 1)]
    return [i for i in dict.fromkeys(rare + spread) if i not in dataset.unreadable][:_SAMPLES]
