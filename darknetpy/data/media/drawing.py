"""Boxes and captions on a picture."""

from __future__ import annotations

import colorsys
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from darknetpy.data.media.lettering import drawable, paint, text_mask
from darknetpy.formats.printable import printable

_GOLDEN_RATIO = 0.618034  # steps of it keep the hues of neighbouring classes far apart


def class_colour(class_id: int) -> tuple[int, ...]:
    hue = (0.83 + class_id * _GOLDEN_RATIO) % 1
    return tuple(round(255 * value) for value in colorsys.hsv_to_rgb(hue, 0.7, 1.0))


def draw_boxes(
    image: NDArray[np.uint8],
    boxes: NDArray[np.float32],
    class_ids: Sequence[int],
    captions: Sequence[str],
) -> NDArray[np.uint8]:
    """Return an RGB copy of an RGB or grey image. Boxes are centre and size, as fractions.

    A caption that no installed font can draw is replaced by its class's number.
    """
    height, width = image.shape[:2]
    picture = np.broadcast_to(image, (height, width, 3)).copy()
    line = max(round(max(height, width) / 400), 1)
    scale = max(max(height, width) / 1400, 0.35)
    corners = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])
    corners = (corners.clip(0, 1) * ([width - 1, height - 1] * 2)).round().astype(int).tolist()
    for (left, top, right, bottom), class_id in zip(corners, class_ids, strict=True):
        cv2.rectangle(picture, (left, top), (right, bottom), class_colour(class_id), line)
    for (left, top, _, _), class_id, caption in zip(corners, class_ids, captions, strict=True):
        if not caption:
            continue
        mask = text_mask(drawable(printable(caption), class_id), scale, max(line // 2, 1))
        down, across = mask.shape
        left, top = max(min(left, width - across), 0), max(top - down + 1, 0)
        picture[top : top + down, left : left + across] = class_colour(class_id)
        paint(picture, mask, left, top, (0, 0, 0))
    return picture


def draw_anchors(sizes: NDArray[np.float32], anchors: NDArray[np.float32]) -> NDArray[np.uint8]:
    """Each box's size as a dot and each anchor as a frame, from the top left, as fractions."""
    side = 700
    picture = np.zeros((side, side, 3), np.uint8)
    across, down = (sizes.clip(0, 1) * (side - 1)).astype(int).T
    picture[down, across] = 255
    frames = np.hstack([anchors / 2, anchors])
    return draw_boxes(picture, frames, range(len(anchors)), [""] * len(anchors))
