"""The functions that Darknet's `darknet.py` has in Python, with its lists of tuples."""

from __future__ import annotations

import random
from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np

from darknetpy.compat import c_network, c_types
from darknetpy.compat.arguments import (
    AnyPath,
    BoxRows,
    Canvas,
    Count,
    DetectionArray,
    Rows,
    checks_arguments,
)
from darknetpy.compat.c_types import IMAGE
from darknetpy.compat.handle import Colour, LoadedNetwork, NetworkHandle
from darknetpy.data.media.lettering import drawable, paint, text_mask
from darknetpy.errors import DarknetError
from darknetpy.formats.printable import printable

Box = tuple[float, float, float, float]  # centre x, centre y, width, height
Scored = tuple[str, float, Box]
Decoded = tuple[str, str, Box]  # the score is a percentage, as text


@checks_arguments
def load_network(
    config_file: AnyPath, data_file: AnyPath, weights: AnyPath, batch_size: int = 1
) -> LoadedNetwork:
    net = c_network.load_net_custom(config_file, weights, 0, batch_size)
    names = c_network.read_class_names(data_file, net.spec.classes)
    return LoadedNetwork(net, names, class_colors(names))


@checks_arguments
def scored_boxes(
    network: NetworkHandle,
    class_names: Sequence[str],
    image: IMAGE,
    thresh: float,
    hier_thresh: float,
    nms: float | None,
) -> list[Scored]:
    """Return a tuple for each box and class after NMS, in the pixels of `image`."""
    network.run_on(image)
    found = network.detections(image.w, image.h, thresh, hier_thresh, relative=0, letter=0)[0]
    if nms:
        c_network.do_nms_sort(found, len(found), len(class_names), nms)
    return remove_negatives(found, class_names, len(found))


@checks_arguments
def remove_negatives(
    detections: DetectionArray, class_names: Sequence[str], num: Count
) -> list[Scored]:
    """A tuple for each box and class with a score."""
    return _scored(detections, class_names, num, only_best=False)


@checks_arguments
def remove_negatives_faster(
    detections: DetectionArray, class_names: Sequence[str], num: Count
) -> list[Scored]:
    """A tuple for each box with a score, for its best class."""
    return _scored(detections, class_names, num, only_best=True)


def _scored(detections: Any, names: Sequence[str], count: int, only_best: bool) -> list[Scored]:
    if not count:
        return []
    rows = c_types.rows_of(detections, count)
    scores = rows[:, 5 : 5 + len(names)]
    wanted = scores > 0
    if only_best:
        wanted &= np.arange(scores.shape[1]) == scores.argmax(1)[:, None]
    boxes, class_ids = wanted.nonzero()
    columns = class_ids.tolist(), scores[wanted].tolist(), rows[boxes, :4].tolist()
    return [(names[i], score, tuple(box)) for i, score, box in zip(*columns, strict=True)]


@checks_arguments
def decode_detection(detections: Rows) -> list[Decoded]:
    return [(str(name), str(round(100 * score, 2)), box) for name, score, box in detections]


@checks_arguments
def non_max_suppression_fast(detections: BoxRows, overlap_thresh: float) -> list[Any]:
    """Thin out tuples that end in a box, from the lowest in the image up; scores play no part.

    A box goes if one that stays covers more than that share of it, in inclusive pixels.
    """
    centres, sizes = np.hsplit(np.array([row[-1] for row in detections], float).reshape(-1, 4), 2)
    low, high = centres - sizes / 2, centres + sizes / 2 + 1
    waiting, kept = np.argsort(high[:, 1], kind="stable")[::-1], []
    while len(waiting):
        first, rest = waiting[0], waiting[1:]
        kept.append(detections[first])
        shared = np.minimum(high[first], high[rest]) - np.maximum(low[first], low[rest])
        waiting = rest[shared.clip(0).prod(1) / (sizes[rest] + 1).prod(1) <= overlap_thresh]
    return kept


@checks_arguments
def bbox2points(bbox: Box) -> tuple[int, int, int, int]:
    """Return the left, top, right and bottom of a box given by its centre and size."""
    x, y, w, h = bbox
    return round(x - w / 2), round(y - h / 2), round(x + w / 2), round(y + h / 2)


@checks_arguments
def class_colors(names: Sequence[str]) -> dict[str, Colour]:
    """Return a colour for each name, drawn from `random`, which scripts seed to fix them."""
    return {name: tuple(random.randint(0, 255) for _ in "bgr") for name in names}


@checks_arguments
def draw_boxes(detections: Rows, image: Canvas, colors: Mapping[str, Colour]) -> Canvas:
    """Draw on the picture itself, and return it."""
    for name, score, box in detections:
        try:
            corners, colour = bbox2points(box), colors[name]
        except KeyError:
            raise DarknetError(f"colors has none for {name!r}: use class_colors") from None
        cv2.rectangle(image, corners[:2], corners[2:], colour, 1)
        shown = drawable(printable(name), [*colors, name].index(name))
        caption, origin = f"{shown} [{float(score):.2f}]", (corners[0], corners[1] - 5)
        if caption.isascii() or isinstance(image, cv2.UMat):
            try:
                cv2.putText(image, caption, origin, cv2.FONT_HERSHEY_SIMPLEX, 0.5, colour, 2)
            except cv2.error as error:  # OpenCV 4 also writes on floats
                raise DarknetError("this OpenCV writes only on uint8 pictures") from error
        else:
            mask, planes = text_mask(caption, 0.5, 2), np.atleast_3d(image)
            paint(planes, mask, corners[0], corners[1] - len(mask), colour[: planes.shape[2]])
    return image


@checks_arguments
def print_detections(detections: Rows, coordinates: bool = False) -> None:
    """Print each detection. As in Darknet, what is called left and top here is the centre."""
    print("\nObjects:")
    for name, score, (x, y, w, h) in detections:
        place = f"    (left_x: {x:.0f}   top_y:  {y:.0f}   width:   {w:.0f}   height:  {h:.0f})"
        print(f"{name}: {score}%{place if coordinates else ''}")
