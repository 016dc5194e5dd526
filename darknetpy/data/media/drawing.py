"""Boxes and captions on a picture."""

from __future__ import annotations

import colorsys
import unicodedata
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

_FONT = cv2.FONT_HERSHEY_SIMPLEX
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
    """An RGB copy of an RGB or grey image. Boxes are centre and size, as fractions."""
    height, width = image.shape[:2]
    picture = np.broadcast_to(image, (height, width, 3)).copy()
    line = max(round(max(height, width) / 400), 1)
    scale = max(max(height, width) / 1400, 0.35)
    corners = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])
    corners = (corners.clip(0, 1) * ([width - 1, height - 1] * 2)).round().astype(int).tolist()
    for (left, top, right, bottom), class_id in zip(corners, class_ids, strict=True):
        cv2.rectangle(picture, (left, top), (right, bottom), class_colour(class_id), line)
    for (left, top, _, _), class_id, caption in zip(corners, class_ids, captions, strict=True):
        if not (text := _in_ascii(caption)):
            continue
        weight = max(line // 2, 1)
        (across, up), down = cv2.getTextSize(text, _FONT, scale, weight)
        left, top = max(min(left, width - across - 4), 0), max(top - up - down - 2, 0)
        corner = left + across + 4, top + up + down + 2
        cv2.rectangle(picture, (left, top), corner, class_colour(class_id), cv2.FILLED)
        origin = left + 2, top + up + 2
        cv2.putText(picture, text, origin, _FONT, scale, (0, 0, 0), weight, cv2.LINE_AA)
    return picture


def draw_anchors(sizes: NDArray[np.float32], anchors: NDArray[np.float32]) -> NDArray[np.uint8]:
    """Each box's size as a dot and each anchor as a frame, from the top left, as fractions."""
    side = 700
    picture = np.zeros((side, side, 3), np.uint8)
    across, down = (sizes.clip(0, 1) * (side - 1)).astype(int).T
    picture[down, across] = 255
    frames = np.hstack([anchors / 2, anchors])
    return draw_boxes(picture, frames, range(len(anchors)), [""] * len(anchors))


def _in_ascii(text: str) -> str:
    """OpenCV 4's fonts have nothing else, so accents are dropped and other scripts become `?`."""
    letters = (c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    return "".join(c if " " <= c <= "~" else "?" for c in letters)
