"""What YOLO rows of more than five columns hold, settled from all the rows of an export."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from darknetpy.formats.labels import LARGEST_FRACTION, Row, regrouped
from darknetpy.project.reading.exports import only_fit

LongRows = Literal["boxes", "polygons", "keypoints"]

_NEARLY_ALL = 0.95
_EDGE = 0.02
_PLAINLY_NO_POLYGONS = 20  # So many polygons never all look like a box and points inside it.
_SECOND, _LAST = 1, 5  # Where an extra column may stand.


class RowShape(NamedTuple):
    long_rows: LongRows = "boxes"
    extra: int | None = None  # The place of a sixth column that is dropped.
    is_score: bool = False  # That column is a confidence, and no track's id.

    def five_columns(self, rows: list[Row]) -> list[Row]:
        """Return each row as a class and a box, or as it is if it has another shape."""
        if self.long_rows == "boxes":
            rows = regrouped(rows)
        return [(line, self._five(fields)) for line, fields in rows]

    def _five(self, fields: list[str]) -> list[str]:
        if len(fields) == 6 and self.extra:
            return fields[: self.extra] + fields[self.extra + 1 :]
        if len(fields) > 6 and self.long_rows == "keypoints":
            return fields[:5]
        is_polygon = len(fields) > 6 and self.long_rows == "polygons" and len(fields) % 2
        if is_polygon and (values := _numbers(fields)):
            xs, ys = values[1::2], values[2::2]
            centre = (min(xs) + max(xs)) / 2, (min(ys) + max(ys)) / 2
            return [fields[0], *map(str, (*centre, max(xs) - min(xs), max(ys) - min(ys)))]
        return fields


def _numbers(fields: list[str]) -> list[float]:
    """Return nothing unless all are numbers, and finite."""
    try:
        values = [float(word) for word in fields]
    except ValueError:
        return []
    return values if abs(sum(values)) < 1e12 else []


def _is_inside(x: float, y: float, w: float, h: float) -> bool:
    return min(w, h) > 0 and max(abs(x - 0.5) + w / 2, abs(y - 0.5) + h / 2) <= 0.5 + _EDGE


@dataclass
class RowEvidence:
    """Counts of the rows that each shape would explain."""

    counts: Counter[str] = field(default_factory=Counter)
    lengths: Counter[int] = field(default_factory=Counter)  # Of the rows over six columns.
    misfits: Counter[int] = field(default_factory=Counter)  # By the place of the sixth column.
    ids: Counter[int] = field(default_factory=Counter)

    def update(self, other: RowEvidence) -> None:
        for name, counter in vars(other).items():
            getattr(self, name).update(counter)

    def add(self, rows: list[Row]) -> int:
        """Take in a file, and return how many of its rows are YOLO's: a class, then fractions."""
        if all(len(fields) == 1 for _, fields in rows):
            rows = regrouped(rows)
        found, last_columns = 0, []
        for _, fields in rows:
            values = _numbers(fields)
            if len(values) < 5 or not values[0].is_integer():
                continue
            box = values[2:5] if len(values) == 6 else values[1:5]
            if max(box) > LARGEST_FRACTION:
                continue
            found += 1
            self.ids[int(values[0])] += 1
            if len(values) == 6:
                self._add_six(values)
                last_columns.append(values[_LAST])
            elif len(values) > 6:
                self._add_long(values, fields)
        self.counts["repeated last"] += len(last_columns) - len(set(last_columns))
        return found

    def _add_six(self, values: list[float]) -> None:
        self.counts["six"] += 1
        self.counts["flag last"] += values[_LAST] in (-1, 0, 1)
        for place in (_SECOND, _LAST):
            self.counts[f"whole {place}"] += values[place].is_integer()
            self.counts[f"fraction {place}"] += 0 <= values[place] <= 1
            self.misfits[place] += not _is_inside(*values[1:place], *values[place + 1 :])

    def _add_long(self, values: list[float], fields: list[str]) -> None:
        self.lengths[len(values)] += 1
        x, y, w, h = values[1:5]

        def within_box(across: float, down: float) -> bool:
            return abs(across - x) <= 0.6 * w and abs(down - y) <= 0.6 * h

        for step in (2, 3):
            if (len(values) - 5) % step == 0 and _is_inside(x, y, w, h):
                points = zip(values[5::step], values[6::step], strict=True)
                self.counts[f"points of {step}"] += all(
                    not any(p) or within_box(*p) for p in points
                )
        # As a polygon's second point, these two would lie near its first.
        self.counts["size elsewhere"] += not within_box(w, h)
        flags = set(values[7::3])
        if len(values) % 3 == 2 and flags <= {0, 1, 2}:
            self.counts["flags"] += 1
            self.counts["visible"] += 2 in flags
        if len(values) % 5 == 0 and all(word.isdigit() for word in fields[::5]):
            self.counts["boxes"] += all(
                min(values[i : i + 2]) > 0 for i in range(3, len(values), 5)
            )

    def shape(self, has_keypoints: bool) -> RowShape:
        """`has_keypoints` is a data.yaml's word for it."""
        long_rows = "keypoints" if has_keypoints else self._long_rows()
        return RowShape(long_rows, *self._extra_column())

    def _long_rows(self) -> LongRows:
        total = self.lengths.total()

        def all_are(kind: str) -> bool:
            return self.counts[kind] >= _NEARLY_ALL * total

        if all_are("boxes") and not (total and all_are("flags")):
            return "boxes"
        length, usual = self.lengths.most_common(1)[0]
        one_length = usual >= _NEARLY_ALL * total
        # Keypoints are x, y and a visibility of 0, 1 or 2. A polygon on the edge may look so once.
        if all_are("flags") and (self.counts["visible"] or length % 2 == 0 or total > 2):
            return "keypoints"
        if one_length and (all_are("points of 3") or all_are("points of 2")):
            plainly = total >= _PLAINLY_NO_POLYGONS or length % 2 == 0
            if plainly or self.counts["size elsewhere"] >= total / 3:
                return "keypoints"
        return "polygons"

    def _extra_column(self) -> tuple[int | None, bool]:
        """Return no place where the column could be an angle, or could stand at either end."""
        if not (rows := self.counts["six"]):
            return None, False
        if self.counts[f"whole {_LAST}"] == rows:  # An image has each track once.
            is_id = not self.counts["repeated last"] or self.counts["flag last"] == rows
            return (_LAST if is_id else None), False
        if self.counts[f"whole {_SECOND}"] == rows:
            return _SECOND, False
        places = [x for x in (_SECOND, _LAST) if self.counts[f"fraction {x}"] == rows]
        fitting = only_fit(self.misfits, places, rows) if places else []
        return (fitting[0], True) if len(fitting) == 1 else (None, False)
