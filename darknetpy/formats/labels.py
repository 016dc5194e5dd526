"""Label files: a row `class x y width height` for each box, in fractions of the image."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from darknetpy.errors import DarknetError
from darknetpy.formats.files import StrPath
from darknetpy.formats.limits import MAX_CHANNELS, MAX_LABEL_BOXES
from darknetpy.formats.numerals import NUMBER, normal_form
from darknetpy.formats.printable import excerpt
from darknetpy.formats.text import read_lines, unquoted

_NUMBER = re.compile(NUMBER)
_USUAL_ROW = re.compile(r"[0-9. ]{0,200}")
_HEADER = re.compile(
    r"(object.?)?(class|label|id|cls)(.?id)?\W+(c|center.?)?x(c|.?cent(er|re))?\W+"
    r"(c|center.?)?y(c|.?cent(er|re))?\W+w(idth)?\W+h(eight)?",
    re.IGNORECASE,
)
_QUOTED_DECIMAL = re.compile(r'"(-?[0-9]+),([0-9eE+-]+)"')
DARKNET_SUFFIXES = frozenset(
    spelling
    for suffix in (".jpg", ".jpeg", ".png", ".bmp", ".ppm", ".tiff")
    for spelling in (suffix, suffix.upper())
)
_DARKNET_FOLDERS = re.compile(r"/(?:JPEGImages(?=/)|images(?=/(?:train|val)201[47]/))")
# A box may reach well outside its image, but a larger figure than this is in pixels or per cent.
LARGEST_FRACTION = 2.0
_LONGEST_ROW = 100

IGNORED_SUFFIX = ".ignore"
ANY_CLASS = -1

Row = tuple[int, list[str]]  # Its line, and its fields.


class Box(NamedTuple):
    x: float
    y: float
    w: float
    h: float
    class_id: int
    line: int


@dataclass
class Labels:
    """A file's well-formed rows, zero-size boxes among them, and an error for each other row."""

    boxes: list[Box] = field(default_factory=list)
    faults: list[DarknetError] = field(default_factory=list)


def label_path(image: StrPath) -> Path:
    """Return an image's label file or, if there is none, where Darknet would look for it."""
    return Path(find_label(image) or next(_label_places(os.fspath(image))))


def find_label(image: StrPath) -> str | None:
    for place in _label_places(os.fspath(image)):
        if os.path.isfile(place):
            return place
    return None


def darknet_finds(image: StrPath, label: str) -> bool:
    """Return whether `label` is the one place where Darknet itself looks for this image's."""
    image = os.fspath(image)
    suffix = os.path.splitext(image)[1]
    # Darknet replaces the first occurrence of the suffix, and only if that ends the path.
    replaced = suffix in DARKNET_SUFFIXES and image.count(suffix) == 1
    return replaced and label == next(_label_places(image))


def _label_places(image: str) -> Iterator[str]:
    stem = os.path.splitext(image)[0].replace(os.sep, "/")
    places = [_DARKNET_FOLDERS.sub("/labels", stem), stem]
    yield from (f"{place}.txt" for place in places)
    # From the root, because a relative path may start inside the images folder.
    *folders, name = (stem if "images/" in stem.lower() else os.path.abspath(stem)).split("/")
    for depth in reversed(range(len(folders))):
        if folders[depth].lower() in ("images", "jpegimages"):
            for labels in ("labels", "Labels"):
                yield "/".join([*folders[:depth], labels, *folders[depth + 1 :], f"{name}.txt"])
            break
    yield "/".join([*folders[:-1], "labels", f"{name}.txt"])
    yield f"{stem}.TXT"


def read_labels(path: StrPath, classes: int | None = None) -> Labels:
    """Read a label file. Only a fault of the whole file is raised."""
    return labels_from(regrouped(read_rows(path)), path, classes)


def read_rows(path: StrPath) -> list[Row]:
    """Split a label file into rows of fields, without its comments and its header."""
    rows, words = [], 0
    for number, line in enumerate(read_lines(path, "label file"), 1):
        if _USUAL_ROW.fullmatch(line):
            fields = line.split()
        else:
            _check_count(len(line) // _LONGEST_ROW, path)  # Before a huge line is split.
            fields = _fields(line)
        if fields:
            rows.append((number, fields))
            words += len(fields)
            _check_count(words // 5, path)
    return rows


def labels_from(rows: list[Row], path: StrPath, classes: int | None) -> Labels:
    labels = Labels()
    _check_count(len(rows), path)
    for number, fields in rows:
        try:
            labels.boxes.append(_box(fields, number, classes))
        except ValueError as fault:
            labels.faults.append(DarknetError(str(fault), path, number))
    return labels


def read_ignored(label_file: StrPath) -> list[Box]:
    """Return what scoring ignores in an image, from the `.ignore` file beside its label file.

    A row that the label file has too is a difficult object. Any other is a region.
    """
    path = Path(label_file).with_suffix(IGNORED_SUFFIX)
    boxes = []
    for number, line in enumerate(read_lines(path, "label file") if path.is_file() else (), 1):
        fields = _fields(line)
        try:
            if fields[:1] == [str(ANY_CLASS)]:
                boxes.append(_box(["0", *fields[1:]], number, None)._replace(class_id=ANY_CLASS))
            elif fields:
                boxes.append(_box(fields, number, None))
        except ValueError as fault:
            raise DarknetError(str(fault), path, number) from None
    return boxes


def _check_count(boxes: int, path: StrPath) -> None:
    if boxes > MAX_LABEL_BOXES:
        raise DarknetError(f"too many boxes for one image: the limit is {MAX_LABEL_BOXES:,}.", path)


def _fields(line: str) -> list[str]:
    """Split a row by whichever separator gives it one meaning."""
    line = normal_form(line).partition("#")[0].partition("//")[0].strip()
    if line.startswith(";") or _HEADER.fullmatch(line.strip("\"'<>,;")):
        return []
    # A spreadsheet quotes a whole row, or each cell that has a decimal comma.
    line = _QUOTED_DECIMAL.sub(r"\1.\2", line).replace('"', "").replace("|", " ").strip("[](),; ")
    fields = [unquoted(word.strip(",")) for word in line.replace(";", " ").split() if word != ","]
    if len(fields) >= 4 and all(word.count(",") + word.count(".") <= 1 for word in fields):
        return [word.replace(",", ".") for word in fields]
    return [unquoted(word) for word in re.split(r"\s*[,;]\s*|\s+", " ".join(line.split())) if line]


def regrouped(rows: list[Row]) -> list[Row]:
    """Darknet ignores line ends, so boxes may share a line or spread over several."""
    if all(len(fields) == 5 for _, fields in rows):
        return rows
    lines = [number for number, fields in rows for _ in fields]
    words = [word for _, fields in rows for word in fields]
    classes_in_step = all(word.isdigit() for word in words[::5]) and all(
        map(_NUMBER.fullmatch, words)
    )
    # Rows of 4 or 6 fields have whole numbers in the wrong places, however many there are.
    whole_rows = all(len(fields) % 5 == 0 or len(fields) == 1 for _, fields in rows)
    if len(words) % 5 or not classes_in_step or not whole_rows:
        return rows
    return [(lines[start], words[start : start + 5]) for start in range(0, len(words), 5)]


def _box(fields: list[str], line: int, classes: int | None) -> Box:
    if len(fields) != 5:
        raise ValueError(_wrong_count(len(fields)))
    try:
        class_id, x, y, w, h = map(float, fields)
    except ValueError:
        raise ValueError(_not_numbers(fields)) from None
    if not math.isfinite(x + y + w + h) or "_" in fields[0]:  # Python reads 1_0 as 10.
        raise ValueError(_not_numbers(fields))
    if not class_id.is_integer():
        raise ValueError(f"the class {excerpt(fields[0])} is not a whole number. It comes first.")
    if not 0 <= class_id < (classes or MAX_CHANNELS):
        ids = f"0 to {classes - 1} for classes={classes}" if classes else "counted from 0"
        hint = " Do the labels count from 1?" if class_id == classes else ""
        raise ValueError(f"class {class_id:.9g} is out of range: ids are {ids}.{hint}")
    if max(x, y, w, h) > LARGEST_FRACTION:
        raise ValueError(
            "the coordinates are outside the range 0 to 1. If they are pixels, divide them by the "
            "image's width and height. They are the box's centre and size, not its corners."
        )
    if w < 0 or h < 0:
        raise ValueError("the width or height is negative: coordinates range from 0 to 1.")
    if x + w / 2 < 0 or y + h / 2 < 0 or x - w / 2 > 1 or y - h / 2 > 1:
        raise ValueError("the box lies outside the image: coordinates range from 0 to 1.")
    return Box(x, y, w, h, int(class_id), line)


def _not_numbers(fields: list[str]) -> str:
    if not _NUMBER.fullmatch(fields[0]):
        return f"the class is '{excerpt(fields[0])}'. Write its number, counted from 0."
    word = next((x for x in fields[1:] if not _NUMBER.fullmatch(x)), " ".join(fields[1:]))
    return f"the coordinate '{excerpt(word)}' is not a finite number."


def _wrong_count(count: int) -> str:
    message = f"expected 5 columns (class x y width height), but the row has {count}."
    if count == 6:
        return f"{message} Remove a confidence or a track id, or convert with `darknetpy init`."
    if count > 6 and count % 2:
        return f"{message} `darknetpy init` turns polygons into boxes. Write decimal points."
    return message
