"""Results as CSV, in which a spreadsheet takes users' text for text."""

from __future__ import annotations

import csv
import io
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from darknetpy.formats.files import StrPath
from darknetpy.formats.growing import GrowingFile

Cell = str | int | float | None
Rows = Iterable[Iterable[Cell]]

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def is_csv(path: StrPath) -> bool:
    return os.fspath(path).lower().endswith(".csv")


def csv_text(rows: Rows) -> str:
    """Text is always quoted, and gets an apostrophe first if it would run as a formula."""
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows(map(_inert, row) for row in rows)
    return text.getvalue()


def _inert(cell: Cell) -> Cell:
    is_formula = isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS)
    return f"'{cell}" if is_formula else cell


@contextmanager
def growing_csv(path: StrPath, columns: Sequence[str]) -> Iterator[Callable[[Rows], None]]:
    """Give a function that adds rows to a table, which is on disk after every call."""
    with GrowingFile(path) as growing:

        def append(text: str) -> None:
            with growing.writing(), open(growing.path, "ab") as file:
                file.write(text.encode(errors="backslashreplace"))

        def add(rows: Rows) -> None:
            append(csv_text(rows))
            growing.has_results = True

        append(f"{','.join(columns)}\n")
        yield add
        growing.has_results = True  # a run that ends well with no row has found that out
