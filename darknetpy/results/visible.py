"""One image's detections as Darknet's console lines, picture and JSON."""

from __future__ import annotations

import copy
import json
import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from darknetpy.data.media.drawing import draw_boxes
from darknetpy.data.media.lettering import drawable
from darknetpy.formats.printable import printable
from darknetpy.formats.tables import Cell

if TYPE_CHECKING:
    from darknetpy.infer.predict import RawDetections

JSON_THRESHOLD = 0.005
COLUMNS = ("filename", "class_id", "name", "score", "x1", "y1", "x2", "y2")


class VisibleDetections:
    """The boxes and classes to be shown: not those whose name starts with `dont_show`."""

    def __init__(self, found: RawDetections, names: Sequence[str]) -> None:
        self.names = names
        scores = found.scores * [not name.startswith("dont_show") for name in names]
        visible = scores.any(1)
        self.boxes, self.scores = found.boxes[visible], scores[visible]
        self.track_ids: list[int | None] | None = None  # of each box, once a tracker has seen them

    def only(
        self, boxes: NDArray[np.intp], class_ids: NDArray[np.intp]
    ) -> tuple[VisibleDetections, NDArray[np.intp]]:
        """Return a copy with just these pairs of box and class, and the boxes' numbers in it."""
        kept, renumbered = np.unique(boxes, return_inverse=True)
        part = copy.copy(self)
        part.boxes, part.scores = self.boxes[kept], np.zeros_like(self.scores[kept])
        part.scores[renumbered, class_ids] = self.scores[boxes, class_ids]
        if self.track_ids is not None:
            part.track_ids = [self.track_ids[box] for box in kept]
        return part, renumbered

    def classes_of(self, box: int) -> list[int]:
        """Return a box's classes: the best, then the others by number."""
        best = int(self.scores[box].argmax())
        return [best, *(int(other) for other in self.scores[box].nonzero()[0] if other != best)]

    def caption(self, box: int, class_id: int, drawn: bool = False) -> str:
        name = printable(self.names[class_id])
        return f"{drawable(name, class_id) if drawn else name}: {self.scores[box, class_id]:.0%}"

    def _label(
        self, box: int, class_ids: Sequence[int], separator: str, drawn: bool = False
    ) -> str:
        track = self.track_ids and self.track_ids[box]
        captions = separator.join(self.caption(box, class_id, drawn) for class_id in class_ids)
        return f"#{track} {captions}" if track else captions

    def lines(self, width: int, height: int, with_boxes: bool) -> Iterator[str]:
        """Yield the lines of `detector test`, for the boxes from left to right."""
        corners = self.boxes[:, :2] - self.boxes[:, 2:] / 2
        pixels = np.hstack([corners, self.boxes[:, 2:]]) * np.array([width, height] * 2, np.float32)
        for box in np.argsort(corners[:, 0], kind="stable").tolist():
            place = _place(*map(_round_half_away, pixels[box].tolist()))
            for class_id in self.classes_of(box):
                yield self.caption(box, class_id) + (place if with_boxes else "")

    def video_lines(self, width: int, height: int, with_boxes: bool) -> Iterator[str]:
        """Yield the lines of `detector demo`: unsorted, a line a box, and cut at the top left."""
        for box, (x, y, across, down) in enumerate(self.boxes.clip(max=1).tolist()):
            label = self._label(box, sorted(self.classes_of(box)), " , ")
            left, top = max(int((x - across / 2) * width), 0), max(int((y - down / 2) * height), 0)
            place = _place(left, top, across * width, down * height)
            yield f"{label} {place if with_boxes else ''}"

    def drawn_on(self, image: NDArray[np.uint8]) -> NDArray[np.uint8]:
        order = np.argsort(self.scores.max(1), kind="stable").tolist()  # the best lies on top
        classes = [self.classes_of(box) for box in order]
        captions = [
            self._label(box, own, ", ", drawn=True) for box, own in zip(order, classes, strict=True)
        ]
        return draw_boxes(image, self.boxes[order], [own[0] for own in classes], captions)

    def table_rows(self, filename: str, width: int, height: int) -> Iterator[list[Cell]]:
        """Yield the `COLUMNS` for each box and class, the best first, with corners in pixels."""
        centres, sizes = self.boxes[:, :2], self.boxes[:, 2:]
        corners = np.hstack([centres - sizes / 2, centres + sizes / 2]) * ([width, height] * 2)
        pairs = np.argwhere(self.scores).tolist()
        for box, class_id in sorted(pairs, key=lambda pair: -self.scores[tuple(pair)]):
            score = round(float(self.scores[box, class_id]), 6)
            yield [filename, class_id, self.names[class_id], score, *corners[box].round(2).tolist()]

    def json_objects(self) -> Iterator[dict[str, object]]:
        """Yield Darknet's JSON object for each box and class."""
        for box, class_id in np.argwhere(self.scores > JSON_THRESHOLD).tolist():
            sides = (round(value, 6) for value in self.boxes[box].tolist())
            keys = "center_x", "center_y", "width", "height"
            yield {
                "class_id": class_id,
                "name": self.names[class_id],
                "relative_coordinates": dict(zip(keys, sides, strict=True)),
                "confidence": round(float(self.scores[box, class_id]), 6),
                **({} if self.track_ids is None else {"track_id": self.track_ids[box]}),
            }

    def json_line(self, frame_id: int, filename: str | None) -> str:
        """Return what `json_frame` does, on one line."""
        named = {} if filename is None else {"filename": filename}
        return json.dumps({"frame_id": frame_id, **named, "objects": list(self.json_objects())})

    def json_frame(self, frame_id: int, filename: str | None) -> str:
        """Return Darknet's JSON frame, a key or an object a line, for scripts that read by line."""
        objects = (f"  {json.dumps(box, separators=(', ', ':'))}" for box in self.json_objects())
        named = "" if filename is None else f' "filename":{json.dumps(filename)}, \n'
        listed = ", \n".join(objects)
        return f'{{\n "frame_id":{frame_id}, \n{named} "objects": [ \n{listed}\n ] \n}}'


def _place(left: float, top: float, width: float, height: float) -> str:
    return (
        f"\t(left_x: {left:4.0f}   top_y: {top:4.0f}   width: {width:4.0f}   height: {height:4.0f})"
    )


def _round_half_away(value: float) -> float:
    """C's round, which also keeps the sign of a small negative number."""
    return math.copysign(math.floor(abs(value) + 0.5), value) if math.isfinite(value) else value
