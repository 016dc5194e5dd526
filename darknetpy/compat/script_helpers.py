"""The functions that Darknet's `darknet.py` has in Python, with its lists of tuples."""

from __future__ import annotations

import random
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import cv2
import numpy as np

from darknetpy.compat import c_network, c_types
from darknetpy.formats.files import StrPath
from darknetpy.infer.classify import count_classes

Box = tuple[float, float, float, float]  # centre x, centre y, width, height
Colour = tuple[int, ...]
Scored = tuple[str, float, Box]
Decoded = tuple[str, str, Box]  # the score is a percentage, as text
Row = TypeVar("Row", bound=Sequence[Any])


def load_network(
    config_file: StrPath, data_file: StrPath, weights: StrPath, batch_size: int = 1
) -> tuple[c_network.NetworkHandle, list[str], dict[str, Colour]]:
    net = c_network.load_net_custom(config_file, weights, 0, batch_size)
    spec = net.spec
    classes = spec.last_head.classes if spec.heads else count_classes(spec)
    names = c_network.read_class_names(data_file, classes)
    return net, names, class_colors(names)


def detect_image(
    network: c_network.NetworkHandle,
    class_names: Sequence[str],
    image: c_types.IMAGE,
    thresh: float = 0.5,
    hier_thresh: float = 0.5,
    nms: float = 0.45,
) -> list[Decoded]:
    """Boxes are in the pixels of `image`. As in Darknet, the scores ascend as text."""
    network.run_on(image)
    found = c_network.get_network_boxes(
        network, image.w, image.h, thresh, hier_thresh, None, 0, None
    )
    if nms:
        c_network.do_nms_sort(found, len(found), len(class_names), nms)
    decoded = decode_detection(remove_negatives(found, class_names, len(found)))
    return sorted(decoded, key=lambda row: row[1])


def remove_negatives(detections: Any, class_names: Sequence[str], num: int) -> list[Scored]:
    """A tuple for each box and class with a score."""
    return _scored(detections, class_names, num, only_best=False)


def remove_negatives_faster(detections: Any, class_names: Sequence[str], num: int) -> list[Scored]:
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


def decode_detection(detections: Sequence[Scored]) -> list[Decoded]:
    return [(str(name), str(round(100 * score, 2)), box) for name, score, box in detections]


def non_max_suppression_fast(detections: Sequence[Row], overlap_thresh: float) -> list[Row]:
    """Of tuples that end in a box, from the lowest in the image up; scores play no part.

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


def bbox2points(bbox: Box) -> tuple[int, int, int, int]:
    """Left, top, right and bottom."""
    x, y, w, h = bbox
    return round(x - w / 2), round(y - h / 2), round(x + w / 2), round(y + h / 2)


def class_colors(names: Sequence[str]) -> dict[str, Colour]:
    """Drawn from `random`, which scripts seed to fix them."""
    return {name: tuple(random.randint(0, 255) for _ in "bgr") for name in names}


def draw_boxes(
    detections: Sequence[Scored | Decoded], image: np.ndarray, colors: Mapping[str, Colour]
) -> np.ndarray:
    """Draws on the array itself, and returns it."""
    for name, score, box in detections:
        corners, caption = bbox2points(box), f"{name} [{float(score):.2f}]"
        cv2.rectangle(image, corners[:2], corners[2:], colors[name], 1)
        origin = corners[0], corners[1] - 5
        cv2.putText(image, caption, origin, cv2.FONT_HERSHEY_SIMPLEX, 0.5, colors[name], 2)
    return image


def print_detections(detections: Sequence[Scored | Decoded], coordinates: bool = False) -> None:
    """As in Darknet, what is called left and top here is the centre."""
    print("\nObjects:")
    for name, score, (x, y, w, h) in detections:
        place = f"    (left_x: {x:.0f}   top_y:  {y:.0f}   width:   {w:.0f}   height:  {h:.0f})"
        print(f"{name}: {score}%{place if coordinates else ''}")
