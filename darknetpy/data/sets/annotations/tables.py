"""The one reader of tables of boxes, whether a file holds one image's rows or a whole set's."""

from __future__ import annotations

import csv
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from darknetpy.data.sets.annotations.columns import (
    SET_DIALECTS,
    SKIPPED,
    Columns,
    Dialect,
    from_header,
    kinds_of,
)
from darknetpy.data.sets.annotations.geometry import (
    Corners,
    around,
    centred,
    from_corner,
    number,
    turned,
)
from darknetpy.data.sets.annotations.records import (
    ONLY_CLASS,
    AnnotatedImage,
    AnnotationFile,
    Role,
    is_set,
    is_unsure,
    stated_size,
)
from darknetpy.errors import DarknetError
from darknetpy.formats.labels import Row
from darknetpy.formats.numerals import normal_form
from darknetpy.formats.printable import excerpt

Cells = dict[str, str]  # By their meaning.

_SEPARATORS = ",;\t|"
_SAMPLE_ROWS = 30  # A title may stand above the header.
_XS, _YS = ("left", "right", "x1", "x2", "x3", "x4"), ("top", "bottom", "y1", "y2", "y3", "y4")
_COORDINATES = {*_XS, *_YS, "x", "y", "cx", "cy", "w", "h", "box"}
_NOTHING = ("", "nan", "none", "null", "na", "n/a", "[]")
_NO_OBJECT = (*_NOTHING, "background", "negative", "no finding")
_THOUSANDS = re.compile(r"[1-9][0-9]?[.,][0-9]{3}")
# The mark between thousands where it can be nothing else: in 1 024, 1,024.5 and 1.024,5.
_GROUPING = re.compile(r"(?<=[0-9])(?:[ '](?=[0-9]{3}\b)|[.,](?=[0-9]{3}[.,][0-9]+$))")
_NO_BOX = re.compile("(?:imagesource|gsd):.*|Total")  # DOTA's files begin with the first two.
_FROM_ROBOFLOW = re.compile(r".*\.rf\.[0-9a-zA-Z]{32}")


def split_rows(lines: Iterable[str], separator: str | None, path: Path) -> Iterator[Row]:
    """Yield the rows that are not empty. Without a separator, blanks or commas part the cells."""
    if separator is None:
        rows = ((n, line.replace(",", " ").split()) for n, line in enumerate(lines, 1))
        yield from (row for row in rows if row[1])
        return
    reader = csv.reader((f"{x}\n" for x in lines), delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                yield reader.line_num, cells
    except csv.Error as error:
        message = f"this is not valid CSV: {error}. Is a quote left open?"
        raise DarknetError(message, path, reader.line_num) from None


def read_set_table(lines: Sequence[str], path: Path, columns: Columns) -> AnnotationFile | None:
    """Return None unless the header, the rows or -columns show a table of boxes."""
    for separator in (*_SEPARATORS, None):
        sample = list(split_rows(lines[:_SAMPLE_ROWS], separator, path))
        if found := _dialect_in(sample, columns):
            dialect, headers = found
            _check_meanings(dialect, sample[headers - 1] if headers else None, path)
            rows = islice(split_rows(lines, separator, path), headers, None)
            header = sample[headers - 1][1] if headers else None  # Joined files repeat it.
            return read_table((row for row in rows if row[1] != header), dialect, path)
    return None


def _dialect_in(sample: list[Row], columns: Columns) -> tuple[Dialect, int] | None:
    """Return a table's dialect, and the count of rows above its first box."""
    if (row := columns.row) and "image" in row.meanings:
        fitting = [fits(row, cells) for _, cells in sample]
        if any(fitting):
            return row, fitting.index(True)
    for place, (_, cells) in enumerate(sample):
        if dialect := from_header(cells, columns):
            return dialect, place + 1
    kinds = [kinds_of(cells).rstrip("e") for _, cells in sample]
    votes = Counter(dialect for dialect in SET_DIALECTS for row in kinds if dialect.shows_in(row))
    with_numbers = sum(bool(row.strip("iwe")) for row in kinds)
    for dialect, count in votes.most_common(1):
        if count > with_numbers / 2 and not _ids_may_come_first(dialect, sample):
            return dialect, next(i for i, row in enumerate(kinds) if "i" in row)
    return None


def _ids_may_come_first(dialect: Dialect, sample: list[Row]) -> bool:
    """Return whether a row's first number varies less than its last, and so may be the class."""
    first, last = ({cells[at] for _, cells in sample if len(cells) > 5} for at in (1, 5))
    return dialect.repeats and len(first) < len(last)


def _check_meanings(dialect: Dialect, header: Row | None, path: Path) -> None:
    """Refuse a header that leaves open which column is the class, or has a meaning twice."""
    if header is None or not dialect.from_header:
        return
    line, headings = header
    unknown = [x for x, y in zip(headings, dialect.meanings, strict=True) if x and y == SKIPPED]
    counts = Counter(x for x in dialect.meanings if x == "class" or x in _COORDINATES)
    if twice := [meaning for meaning, count in counts.items() if count > 1]:
        rivals = [x for x, y in zip(headings, dialect.meanings, strict=True) if y == twice[0]]
        cause = f"{excerpt(' and '.join(rivals))} could each be the {twice[0]}"
        example = f"{twice[0]}={excerpt(rivals[0])}"
    elif unknown and not {"class", "class_id"} & set(dialect.meanings):
        cause = f"none of the columns {excerpt(', '.join(unknown), 200)} is known as the class"
        example = f"class={excerpt(unknown[0])}, or list all in order with _ for those to skip"
    else:
        return
    raise DarknetError(f"{cause}. Say which, as in -columns {example}.", path, line)


def fits(dialect: Dialect, cells: list[str]) -> bool:
    """Return whether a row has a dialect's count of cells, and a box where that has it."""
    try:
        _corners(_by_meaning(dialect, cells))
    except (LookupError, TypeError, ValueError):
        return False
    return True


def read_table(rows: Iterable[Row], dialect: Dialect, path: Path) -> AnnotationFile:
    of_one_image = "image" not in dialect.meanings
    file = AnnotationFile(path, dialect.name, of_one_image, layouts=dialect.layouts)
    file.class_ids = {name: place for place, name in enumerate(dialect.classes)}
    images = {("", ""): AnnotatedImage("")} if of_one_image else {}  # By subset and name.
    subsets: dict[str, str] = {}
    has_class = not {"class", "class_id"}.isdisjoint(dialect.meanings)
    thousands, largest_angle = _ThousandsCheck(), 0.0
    for line, cells in _with_one_box_each(rows, dialect):
        written = dict(zip(dialect.meanings, cells, strict=False))
        name = "" if of_one_image else written.get("image", "")
        if not of_one_image and (not name or (not any(cells[1:]) and kinds_of(cells[:1]) != "i")):
            if fits(dialect, cells):
                message = "this row has a box and no image. Write the image's name in every row."
                raise DarknetError(message, path, line)
            continue  # Such as a row of units, or a remark below the table.
        stated = "" if of_one_image else written.get("subset", "").casefold()
        subset = subsets[name] = stated or subsets.get(name, "")  # It may stand in one row only.
        if (image := images.get((subset, name))) is None:
            size = stated_size(written.get("image_width"), written.get("image_height"))
            image = images[subset, name] = AnnotatedImage(name, size, subset)
        label = written.get("class") or _class_of_id(written.get("class_id", ""), dialect)
        has_box = any(written.get(key, "").lower() not in _NOTHING for key in _COORDINATES)
        if not has_box and label.lower() in _NO_OBJECT:
            continue
        try:
            written = _by_meaning(dialect, cells)
            label = written.get("class") or label
        except ValueError as fault:
            file.faults.append(DarknetError(f"{fault}.", path, line))
            image.incomplete = True
            continue
        thousands.add(written, line)
        if "x3" not in written:
            with suppress(ValueError):
                largest_angle = max(largest_angle, abs(number(written.get("angle") or 0)))
        image.scored = is_unsure(written.get("score")) and (image.scored or not image.names)
        file.add(image, label if has_class else ONLY_CLASS, _corners, written, _role(written), line)
    thousands.check(path)
    if 0 < largest_angle <= math.tau and not of_one_image:
        raise DarknetError(
            "its angles are so small that they may be in radians. Say which, as in "
            "-columns radians=HEADING or degrees=HEADING.",
            path,
        )
    file.images = list(images.values())
    if path.name.startswith("_annotations."):  # Roboflow's tables omit the images without objects.
        file.is_background = lambda stem: _FROM_ROBOFLOW.fullmatch(stem) is not None
    return file


def _with_one_box_each(rows: Iterable[Row], dialect: Dialect) -> Iterator[Row]:
    """Split the rows that hold several boxes, and leave out those that are known to hold none."""
    step = len(dialect.meanings) - 1
    for line, cells in rows:
        if dialect.repeats and len(cells) > step + 1:
            yield from (
                (line, [cells[0], *cells[i : i + step]]) for i in range(1, len(cells), step)
            )
        elif not _NO_BOX.fullmatch(cells[0]):
            yield line, cells


def _by_meaning(dialect: Dialect, cells: list[str]) -> Cells:
    """Return a row's cells by their meaning. Raise ValueError if it has too many or too few."""
    meanings = dialect.meanings
    if "class" in meanings and cells[-1] and not (dialect.from_header or dialect.is_open):
        cells = _with_name_joined(cells, meanings.index("class"), dialect)
    too_many = any(cells[len(meanings) :]) and not dialect.is_open
    if too_many or (len(cells) < dialect.fewest and not dialect.from_header):
        raise ValueError(f"the row has {len(cells)} columns, not {dialect.fewest}")
    return dict(zip(meanings, cells, strict=False))


def _with_name_joined(cells: list[str], start: int, dialect: Dialect) -> list[str]:
    """Join the cells of a name with blanks in it, such as `Human face` or `speed 30`."""
    if len(cells) <= dialect.fewest:
        return cells
    kinds = kinds_of(cells[start : start + 1 + len(cells) - dialect.fewest])
    has_optional = dialect.fewest < len(dialect.meanings)
    ends_in_number = not has_optional and cells[start + len(kinds) - 1].isdecimal()
    end = start + (len(kinds) if "w" in kinds and ends_in_number else kinds.rfind("w") + 1)
    return [*cells[:start], " ".join(cells[start:end]), *cells[end:]] if end > start else cells


def _class_of_id(written: str, dialect: Dialect) -> str:
    written = re.sub(r"[.,]0+$", "", written)
    if not dialect.classes:
        return written
    return dict(enumerate(dialect.classes)).get(int(written), "") if written.isdecimal() else ""


def _role(cells: Cells) -> Role:
    if is_set(cells.get("crowd")) or cells.get("counted") in ("0", "0.0"):
        return "region"
    return "difficult" if is_set(cells.get("difficult")) else "object"


def _corners(cells: Cells) -> Corners:
    """Numbers whose layout is still open are returned as if they were a corner and a size."""

    def values(*keys: str) -> list[float]:
        return [number(_GROUPING.sub("", normal_form(cells[key]))) for key in keys]

    degrees = number(cells.get("angle") or cells.get("degrees") or 0)
    degrees = degrees or math.degrees(number(cells.get("radians") or 0))
    xs, ys = ([key for key in keys if key in cells] for keys in (_XS, _YS))
    if len(xs) > 1 and len(ys) > 1:
        box = around(zip(values(*xs), values(*ys), strict=False))
        if len(xs) > 2:  # These corners are already turned.
            return box
    elif {"cx", "w"} <= cells.keys():
        x, y, w, h = values("cx", "cy", "w", "h")
        box = centred(x, y, abs(w) / 2, abs(h) / 2)
    elif {"left", "w"} <= cells.keys():
        box = from_corner(*values("left", "top", "w", "h"))
    else:
        if "box" in cells:
            if len(four := re.findall(r"[^\s,;()\[\]]+", cells["box"])) != 4:
                raise ValueError("its box is not four numbers")
            cells = cells | dict(zip("xywh", four, strict=True))
        x, y, w, h = values(*"xywh")
        if degrees:
            raise ValueError("it is turned, so -columns must say whether x and y are cx,cy")
        return x, y, x + w, y + h
    return turned(box, degrees)


class _ThousandsCheck:
    """Refuses a number such as 1,024 unless other cells show that its mark is a decimal point."""

    def __init__(self) -> None:
        self._doubtful: dict[str, tuple[str, int]] = {}  # The first with each mark, and its line.
        self._decimal_marks: set[str] = set()  # Of the others. Whole numbers have "".

    def add(self, cells: Cells, line: int) -> None:
        for cell in (cells[meaning] for meaning in cells if meaning in _COORDINATES):
            if _THOUSANDS.fullmatch(cell):
                self._doubtful.setdefault(cell[-4], (cell, line))
            else:
                self._decimal_marks.add(cell.rstrip("0123456789")[-1:])

    def check(self, path: Path) -> None:
        for mark, (cell, line) in self._doubtful.items():
            if self._decimal_marks and mark not in self._decimal_marks:
                message = f"{cell} could be a decimal or in thousands. Save it without separators."
                raise DarknetError(message, path, line)
