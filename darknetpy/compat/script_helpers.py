"""The functions that Darknet's `darknet.py` has in Python, with its lists of tuples."""

from __future__ import annotations

import random
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import cv2
import numpy as np

from darknetpy.compat import c_network, c_types
from darknetpy.compat.c_types import IMAGE, Detections
from darknetpy.compat.c_values import AnyPath, as_count, as_float, as_int, as_path, wrong_argument
from darknetpy.compat.handle import Colour, LoadedNetwork, NetworkHandle, as_handle
from darknetpy.data.media.lettering import drawable, paint, text_mask
from darknetpy.errors import DarknetError
from darknetpy.formats.printable import printable

Box = tuple[float, float, float, float]  # centre x, centre y, width, height
Scored = tuple[str, float, Box]
Decoded = tuple[str, str, Box]  # the score is a percentage, as text
Row = TypeVar("Row", bound=Sequence[Any])  # a tuple that ends in a box
Canvas = TypeVar("Canvas", np.ndarray, cv2.UMat)


def load_network(
    config_file: AnyPath, data_file: AnyPath, weights: AnyPath, batch_size: int = 1
) -> LoadedNetwork:
    cfg, batch = as_path("config_file", config_file), as_int("batch_size", batch_size)
    net = c_network.load_net_custom(cfg, weights, 0, batch)
    names = c_network.read_class_names(data_file, net)
    return LoadedNetwork(net, names, class_colors(names))


def scored_boxes(
    network: NetworkHandle,
    class_names: Sequence[str],
    image: IMAGE,
    thresh: float,
    hier_thresh: float,
    nms: float | None,
) -> list[Scored]:
    """Return a tuple for each box and class after NMS, in the pixels of `image`."""
    network, limit = as_handle(network), 0 if nms is None else as_float("nms", nms)
    thresh, hier_thresh = as_float("thresh", thresh), as_float("hier_thresh", hier_thresh)
    _require_names("class_names", class_names)
    network.run_on(image)
    found = network.detections(image.w, image.h, thresh, hier_thresh, relative=0, letter=0)[0]
    if limit:
        c_network.do_nms_sort(found, len(found), len(class_names), limit)
    return remove_negatives(found, class_names, len(found))


def remove_negatives(detections: Detections, class_names: Sequence[str], num: int) -> list[Scored]:
    """Return a tuple for each box and class with a score."""
    return _scored(detections, class_names, num, only_best=False)


def remove_negatives_faster(
    detections: Detections, class_names: Sequence[str], num: int
) -> list[Scored]:
    """Return a tuple for each box with a score, for its best class."""
    return _scored(detections, class_names, num, only_best=True)


def _scored(
    detections: Detections, names: Sequence[str], count: int, only_best: bool
) -> list[Scored]:
    c_types.require_detections(detections)
    _require_names("class_names", names)
    if not (count := as_count("num", count)):
        return []
    rows = c_types.rows_of(detections, count)
    scores = rows[:, 5 : 5 + len(names)]
    wanted = scores > 0
    if only_best:
        wanted &= np.arange(scores.shape[1]) == scores.argmax(1)[:, None]
    boxes, class_ids = wanted.nonzero()
    columns = class_ids.tolist(), scores[wanted].tolist(), rows[boxes, :4].tolist()
    return [(names[i], score, tuple(box)) for i, score, box in zip(*columns, strict=True)]


def decode_detection(detections: Iterable[Scored]) -> list[Decoded]:
    rows = _as_rows(detections)
    return [(str(name), str(round(100 * score, 2)), box) for name, score, box in rows]


def non_max_suppression_fast(detections: Iterable[Row], overlap_thresh: float) -> list[Row]:
    """Thin out tuples that end in a box, from the lowest in the image up; scores play no part.

    A box goes if one that stays covers more than that share of it, in inclusive pixels.
    """
    rows, limit = _as_rows(detections, scored=False), as_float("overlap_thresh", overlap_thresh)
    centres, sizes = np.hsplit(np.array([row[-1] for row in rows], float).reshape(-1, 4), 2)
    low, high = centres - sizes / 2, centres + sizes / 2 + 1
    waiting, kept = np.argsort(high[:, 1], kind="stable")[::-1], []
    while len(waiting):
        first, rest = waiting[0], waiting[1:]
        kept.append(rows[first])
        shared = np.minimum(high[first], high[rest]) - np.maximum(low[first], low[rest])
        waiting = rest[shared.clip(0).prod(1) / (sizes[rest] + 1).prod(1) <= limit]
    return kept


def bbox2points(bbox: Box) -> tuple[int, int, int, int]:
    """Return the left, top, right and bottom of a box given by its centre and size."""
    if not _is_box(bbox):
        raise wrong_argument("bbox", bbox, "four numbers: centre x, centre y, width and height")
    x, y, w, h = bbox
    return round(x - w / 2), round(y - h / 2), round(x + w / 2), round(y + h / 2)


def class_colors(names: Sequence[str]) -> dict[str, Colour]:
    """Return a colour for each name, drawn from `random`, which scripts seed to fix them."""
    _require_names("names", names)
    return {name: tuple(random.randint(0, 255) for _ in "bgr") for name in names}


def draw_boxes(
    detections: Iterable[Scored | Decoded], image: Canvas, colors: Mapping[str, Colour]
) -> Canvas:
    """Draw on the picture itself, and return it."""
    is_array = isinstance(image, np.ndarray) and image.ndim in (2, 3) and image.flags.writeable
    if not (isinstance(image, cv2.UMat) or (is_array and image.dtype.char in "BbHhifd")):
        raise wrong_argument("image", image, "a picture that OpenCV can draw on")
    if not isinstance(colors, Mapping):
        raise wrong_argument("colors", colors, "a dict from class_colors")
    for name, score, box in _as_rows(detections):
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


def print_detections(detections: Iterable[Scored | Decoded], coordinates: bool = False) -> None:
    """Print each detection. As in Darknet, what is called left and top here is the centre."""
    if not isinstance(coordinates, int | np.integer | np.bool_ | None):
        raise wrong_argument("coordinates", coordinates, "True or False")
    rows = _as_rows(detections)
    print("\nObjects:")
    for name, score, (x, y, w, h) in rows:
        place = f"    (left_x: {x:.0f}   top_y:  {y:.0f}   width:   {w:.0f}   height:  {h:.0f})"
        print(f"{name}: {score}%{place if coordinates else ''}")


def _require_names(name: str, names: object) -> None:
    if isinstance(names, str | bytes) or not isinstance(names, Collection):
        raise wrong_argument(name, names, "a list of class names")


def _is_box(box: Box) -> bool:
    try:
        return np.shape(box) == (4,) and bool(np.isfinite(box).all())
    except (TypeError, ValueError):
        return False


def _as_rows(detections: Iterable[Row], scored: bool = True) -> list[Row]:
    """Return a script's tuples as a list. Each ends in a box; `scored` ones have three parts."""
    with suppress(LookupError, TypeError, ValueError):
        rows = list(detections)
        for _, score, _ in rows if scored else ():
            float(score)
        if all(_is_box(row[-1]) for row in rows):
            return rows
    raise wrong_argument("detections", detections, "a list of (name, score, box)")
