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
_SMALL = 5  # an object of fewer times a caption's area must not be covered by it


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

    A caption that no installed font can draw is replaced by its class's number. One that would
    cover a small object or another caption, wherever it stood, is left out. The last come first.
    """
    height, width = image.shape[:2]
    picture = np.broadcast_to(image, (height, width, 3)).copy()
    line = max(round(max(height, width) / 400), 1)
    scale = max(max(height, width) / 1400, 0.35)
    corners = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])
    corners = (corners.clip(0, 1) * ([width - 1, height - 1] * 2)).round().astype(int).tolist()
    for (left, top, right, bottom), class_id in zip(corners, class_ids, strict=True):
        cv2.rectangle(picture, (left, top), (right, bottom), class_colour(class_id), line)
    masks = {
        box: text_mask(drawable(printable(caption), class_ids[box]), scale, max(line // 2, 1))
        for box, caption in reversed(list(enumerate(captions)))
        if caption
    }
    shapes = {box: mask[:height, :width].shape for box, mask in masks.items()}
    for box, (left, top, right, bottom) in _places(corners, shapes, (height, width)).items():
        picture[top:bottom, left:right] = class_colour(class_ids[box])
        paint(picture, masks[box], left, top, (0, 0, 0))
    return picture


def _places(
    corners: list[list[int]], shapes: dict[int, tuple[int, ...]], limits: tuple[int, int]
) -> dict[int, list[int]]:
    """Return the corners of the boxes' captions, for those that find room, in the order given."""
    # The boxes, and then the captions as they are placed, which count as having no area.
    obstacles = np.zeros((2 * len(corners), 4), int)
    obstacles[: len(corners)] = np.reshape(corners, (-1, 4)) + np.array([0, 0, 1, 1])
    areas = np.prod(obstacles[:, 2:] - obstacles[:, :2], 1)
    places = {}
    for box, shape in shapes.items():
        in_the_way = obstacles[areas < _SMALL * shape[0] * shape[1]]
        if place := _free_place(obstacles[box].tolist(), shape, in_the_way, limits):
            obstacles[len(corners) + box] = places[box] = place
    if shapes and not places:  # A picture that is all boxes still says what its best one is.
        box, shape = next(iter(shapes.items()))
        places[box] = _free_place(corners[box], shape, obstacles[:0], limits)
    return places


def _free_place(
    box: list[int], shape: tuple[int, ...], obstacles: NDArray[np.int_], limits: tuple[int, int]
) -> list[int]:
    """Return the corners of a caption that touches the box and no obstacle, or else none."""
    (left, top, right, bottom), (down, across) = box, shape
    starts = np.array([
        (left, top - down), (left, bottom), (left, top), (right, top), (left - across, top),
        (right - across, top - down), (right - across, bottom), (left, bottom - down),
    ]).clip(0, (limits[1] - across, limits[0] - down))  # fmt: skip
    ends = starts + np.array([across, down])
    meets = (starts[:, None] < obstacles[:, 2:]) & (obstacles[:, :2] < ends[:, None])
    free = np.hstack([starts, ends])[~meets.all(2).any(1)]
    return free[0].tolist() if len(free) else []


def draw_anchors(sizes: NDArray[np.float32], anchors: NDArray[np.float32]) -> NDArray[np.uint8]:
    """Each box's size as a dot and each anchor as a frame, from the top left, as fractions."""
    side = 700
    picture = np.zeros((side, side, 3), np.uint8)
    across, down = (sizes.clip(0, 1) * (side - 1)).astype(int).T
    picture[down, across] = 255
    frames = np.hstack([anchors / 2, anchors])
    return draw_boxes(picture, frames, range(len(anchors)), [""] * len(anchors))
