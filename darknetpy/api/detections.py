"""What a `Detector` finds in one image."""

from __future__ import annotations

import copy
import operator
import reprlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import cv2
import numpy as np
from numpy.typing import NDArray

from darknetpy.api.images import ImageFile, LoadedImage, picture_of
from darknetpy.errors import DarknetError
from darknetpy.formats.tables import Cell
from darknetpy.optional import require
from darknetpy.results.visible import COLUMNS, VisibleDetections

if TYPE_CHECKING:
    import supervision

_NOTEBOOK_SIDE = 1280  # a notebook stores what it shows, so larger pictures are scaled down


class NoSuchRow(DarknetError, IndexError):
    """Also an IndexError, which is what Python's own loops expect."""


@dataclass(frozen=True)
class Detection:
    """One row of `Detections`."""

    name: str
    score: float
    box: tuple[float, float, float, float]  # x1, y1, x2, y2 in the image's pixels
    class_id: int
    track_id: int | None = None


class Detections:
    """One image's detections: a row for each box and class, the best first."""

    boxes: NDArray[np.float32]  # x1, y1, x2, y2 in the image's pixels; they may overhang it
    scores: NDArray[np.float32]
    class_ids: NDArray[np.int64]
    names: list[str]  # of each row's class
    track_ids: NDArray[np.int64] | None  # from `Detector.track`; -1 until a track is confirmed
    path: Path | None  # of the image, if it was a file

    def __init__(self, visible: VisibleDetections, image: LoadedImage, frame_id: int = 1) -> None:
        self._frame_id = frame_id
        self._source, self._size = image.source, image.pixels.shape[1::-1]
        self.path = image.source.path if isinstance(image.source, ImageFile) else None
        places, class_ids = visible.scores.nonzero()
        order = np.argsort(-visible.scores[places, class_ids], kind="stable")
        self._set_rows(visible, places[order], class_ids[order])

    def _set_rows(
        self, visible: VisibleDetections, places: NDArray[np.intp], class_ids: NDArray[np.intp]
    ) -> None:
        """`places` are the numbers of the rows' boxes in `visible`."""
        self._visible, self._places = visible, places
        centres, sizes = np.hsplit(visible.boxes[places], 2)
        corners = np.hstack([centres - sizes / 2, centres + sizes / 2])
        self.boxes = (corners * np.tile(self._size, 2)).astype(np.float32)
        self.scores = visible.scores[places, class_ids].astype(np.float32)
        self.class_ids = class_ids.astype(np.int64)
        self.names = [visible.names[class_id] for class_id in class_ids.tolist()]
        self.track_ids = None
        if visible.track_ids is not None:
            self.track_ids = np.array([track or -1 for track in visible.track_ids], np.int64)[
                places
            ]

    def __len__(self) -> int:
        return len(self.scores)

    def __iter__(self) -> Iterator[Detection]:
        return map(self._row, range(len(self)))

    @overload
    def __getitem__(self, rows: int | np.integer) -> Detection: ...

    @overload
    def __getitem__(
        self, rows: slice | Sequence[int] | NDArray[np.integer | np.bool_]
    ) -> Detections: ...

    def __getitem__(self, rows: Any) -> Detection | Detections:
        """Return one row, or the Detections that a mask, a slice or row numbers select."""
        try:
            chosen = np.arange(len(self))[rows]
        except (IndexError, TypeError, ValueError):
            chosen = None
        if chosen is None or chosen.ndim > 1:
            raise NoSuchRow(
                f"these {len(self)} detections have no rows {reprlib.repr(rows)}: "
                "give a row's number, a slice, or a mask such as found.scores > 0.5"
            )
        if not chosen.ndim:
            return self._row(operator.index(chosen))
        places, class_ids = self._places[chosen], self.class_ids[chosen]
        selection = copy.copy(self)
        visible, places = self._visible.only(places, class_ids)
        selection._set_rows(visible, places, class_ids)
        return selection

    def _row(self, row: int) -> Detection:
        track = -1 if self.track_ids is None else int(self.track_ids[row])
        box, class_id = tuple(self.boxes[row].tolist()), int(self.class_ids[row])
        score = float(self.scores[row])
        return Detection(self.names[row], score, box, class_id, track if track > 0 else None)

    def __repr__(self) -> str:
        rows = [f"{n} {s:.2f}" for n, s in zip(self.names[:8], self.scores, strict=False)]
        more = f", and {len(self) - 8} more" if len(self) > 8 else ""
        return f"Detections({', '.join(rows)}{more})"

    def _repr_jpeg_(self) -> bytes | None:
        """Return the picture that a notebook shows, or None if the image is no longer at hand."""
        try:
            picture = self.draw()
        except DarknetError:
            return None
        if (scale := _NOTEBOOK_SIDE / max(picture.shape)) < 1:
            size = [max(round(side * scale), 1) for side in picture.shape[1::-1]]
            picture = np.asarray(cv2.resize(picture, size, interpolation=cv2.INTER_AREA))
        return cv2.imencode(".jpg", picture)[1].tobytes()

    def draw(self) -> NDArray[np.uint8]:
        """Return a copy of the image with boxes and captions, as a BGR array for `cv2.imwrite`."""
        drawn = self._visible.drawn_on(picture_of(self._source))
        return np.asarray(cv2.cvtColor(drawn, cv2.COLOR_RGB2BGR), np.uint8)

    def to_json(self) -> str:
        """Return an object like those in the array that `detector test -out` writes."""
        return self._visible.json_frame(self._frame_id, self._filename)

    def crops(self) -> list[NDArray[np.uint8]]:
        """Return each row's part of the image as a BGR array, of one pixel at least."""
        picture = np.asarray(cv2.cvtColor(picture_of(self._source), cv2.COLOR_RGB2BGR), np.uint8)
        corners, size = self.boxes.round(), np.array(self._size)
        starts = corners[:, :2].clip(0, size - 1).astype(int)
        ends = corners[:, 2:].clip(starts + 1, size).astype(int)
        return [picture[y1:y2, x1:x2].copy() for x1, y1, x2, y2 in np.hstack([starts, ends])]

    def to_rows(self) -> list[dict[str, Cell]]:
        """Return a dict for each row, as `pandas.DataFrame` takes them."""
        rows = []
        for found in self:
            cells = self._filename, found.class_id, found.name, found.score, *found.box
            rows.append(dict(zip(COLUMNS, cells, strict=True)))
            if self.track_ids is not None:
                rows[-1]["track_id"] = found.track_id
        return rows

    @property
    def _filename(self) -> str | None:
        return str(self.path) if self.path else None

    def to_supervision(self) -> supervision.Detections:
        """Return the rows as `supervision.Detections`, for its annotators and zones."""
        require("to_supervision", "supervision")
        import supervision

        return supervision.Detections(
            xyxy=self.boxes.copy(),
            confidence=self.scores.copy(),
            class_id=self.class_ids.copy(),
            tracker_id=copy.copy(self.track_ids),
            data={"class_name": np.array(self.names, str)},
        )
