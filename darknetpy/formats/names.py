"""Class names, one on each line."""

from __future__ import annotations

import logging

from darknetpy.errors import DarknetError, located
from darknetpy.formats.files import StrPath, refuse_other_text
from darknetpy.formats.printable import counted
from darknetpy.formats.text import read_text, unquoted

logger = logging.getLogger(__name__)

# Darknet's lists for ImageNet hold all of its classes, and its classifiers take the first 1,000.
_IMAGENET = 21_842, 1000


def read_names(path: StrPath, classes: int | None = None) -> list[str]:
    """Read `classes` names, or any number."""
    text = read_text(path, "names file")
    if text.code_page:
        message = f"not UTF-8, so read as {text.code_page}. If names look wrong, save it as UTF-8."
        logger.warning("%s", located(message, path))
    lines = [unquoted(line.strip()) for line in text.lines]
    names = [line for line in lines if line]
    if not names:
        raise DarknetError("the names file is empty: expected one class name a line.", path)
    if len(names) == classes:
        return names
    refuse_other_text(lines, path, "names file")
    # A class may be called "#1" or "#", so such lines are comments only if the count says so.
    uncommented = [name for name in names if not name.startswith("#")]
    if len(uncommented) == classes:
        return uncommented
    if classes is None:
        return [name for name in names if not name.startswith("# ")]
    if with_gaps := _with_unnamed_classes(lines, classes):
        logger.warning("%s", located("blank lines stand for classes, as in Darknet.", path))
        return with_gaps
    if (len(names), classes) == _IMAGENET:
        return names[:classes]
    raise DarknetError(
        f"{counted(len(names), 'name')}, but expected {classes:,}, one for each class. "
        "Give the names that the model was trained with, one a line, or correct classes=.",
        path,
    )


def _with_unnamed_classes(lines: list[str], classes: int) -> list[str]:
    """The names if blank lines hold the places of unused ids, and are not just double spacing."""
    if len(lines) < classes or any(lines[classes:]) or not lines[classes - 1]:
        return []
    if not any(lines[1::2]):
        return []
    return [name or str(index) for index, name in enumerate(lines[:classes])]
