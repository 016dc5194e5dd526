"""A model's class names, and how they match the classes of a names file or a data set."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from darknetpy.errors import DarknetError
from darknetpy.formats.files import StrPath
from darknetpy.formats.names import read_names
from darknetpy.formats.printable import counted, printable
from darknetpy.model.transfer import matching_classes

logger = logging.getLogger(__name__)

_NAMES_SHOWN = 8


class Renumbering(NamedTuple):
    """How a model's classes are numbered in a data set."""

    class_ids: tuple[int | None, ...]  # for each of the model's; None if the set lacks it
    classes: int  # of the set


def match_classes(own: Sequence[str], other: Sequence[str]) -> list[int | None]:
    """Return the number in `other` of each of a model's classes, or None if it has no such name.

    If the lists are equally long and no name has moved, the other classes were only renamed.
    """
    exact = {name: index for index, name in enumerate(other)}
    alike = matching_classes(own, other)
    spare = set(range(len(other))) - {exact.get(name) for name in own}
    matches: list[int | None] = []
    for index, name in enumerate(own):
        if index < len(other) and other[index] == name:
            matches.append(index)
        elif name in exact:
            matches.append(exact[name])
        else:
            matches.append(alike[index] if alike.get(index) in spare else None)
    if len(own) == len(other) and all(to in (index, None) for index, to in enumerate(matches)):
        return list(range(len(own)))
    return matches


def renumbering(own: Sequence[str], other: Sequence[str], path: StrPath) -> Renumbering | None:
    """Return `match_classes` and say what differs, or None if every class keeps its number."""
    matches = match_classes(own, other)
    # Several classes of which none keeps its name are more likely another project's.
    placeholders = any(
        all(re.fullmatch(r"(class_?)?\d+", name) for name in side) for side in (own, other)
    )
    unrelated = (
        len(own) > 1
        and not placeholders
        and not matching_classes(own, other)
        and not set(own) & set(other)
    )
    if matches == list(range(len(other))) and not unrelated:
        _report_renamed(own, other, path)
        return None
    if unrelated or all(match is None for match in matches):
        raise DarknetError(
            f"none of these classes is the model's, which has {_listed(own)}. "
            "Use the names that it was trained with, or another model. If all were renamed, "
            "rename them in the weights' record too.",
            path,
        )
    line = f"Classes are matched by name to those of {printable(path)}."
    if unknown := [name for index, name in enumerate(other) if index not in matches]:
        line += f" The model lacks {_listed(unknown)}."
    if unused := [name for name, match in zip(own, matches, strict=True) if match is None]:
        line += f" Its {_listed(unused)} {'are' if unused[1:] else 'is'} left out."
    logger.info("%s", line)
    return Renumbering(tuple(matches), len(other))


def read_names_for(own: Sequence[str] | None, path: StrPath, classes: int) -> list[str]:
    """Read a names file, which may have any length if the model has names of its `own`."""
    try:
        return read_names(path, classes)
    except DarknetError:
        if own is None:
            raise
    return read_names(path)


def settle_names(
    own: Sequence[str] | None, given: StrPath | Sequence[str] | None, classes: int
) -> tuple[str, ...] | None:
    """Return the names to show: those given, unless the model's `own` show that they misfit."""
    if given is None:
        return None if own is None else tuple(own)
    if isinstance(given, str | os.PathLike):
        origin, names = printable(given), read_names_for(own, given, classes)
    else:
        origin, names = "names", list(given)
    if own is None:
        if len(names) != classes:
            raise DarknetError(
                f"names has {len(names)} entries, but the network has {counted(classes, 'class')}"
            )
    elif match_classes(own, names) != list(range(len(names))):
        logger.info("%s has other classes, or another order, so the model's own are used.", origin)
        return tuple(own)
    else:
        _report_renamed(own, names, origin)
    return tuple(names)


def _report_renamed(own: Sequence[str], other: Sequence[str], origin: StrPath) -> None:
    pairs = [f"{old} as {new}" for old, new in zip(own, other, strict=True) if old != new]
    if pairs:
        logger.info("%s is taken to rename classes: %s.", printable(origin), _listed(pairs))


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return printable(", ".join(names[:_NAMES_SHOWN])) + more
