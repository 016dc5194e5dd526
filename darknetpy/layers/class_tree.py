"""YOLO9000's tree of classes, and the map from a data set's classes into it."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from darknetpy.errors import DarknetError
from darknetpy.formats.files import StrPath
from darknetpy.formats.printable import excerpt
from darknetpy.formats.text import read_lines

IGNORED = -1234.0  # as a classifier's target: this output is not judged
MAX_DEPTH = 256


@dataclass(frozen=True)
class Tree:
    """Each class comes after its parent. Siblings in a row form a group, with one softmax."""

    names: tuple[str, ...]
    parents: tuple[int, ...]  # -1 at the top

    @cached_property
    def groups(self) -> NDArray[np.int64]:
        return np.cumsum(np.diff(self.parents, prepend=-1) != 0)

    @cached_property
    def leaves(self) -> NDArray[np.bool_]:
        return ~np.isin(np.arange(len(self.parents)), self.parents)

    @cached_property
    def paths(self) -> NDArray[np.int64]:
        """A row for each class: itself and its ancestors, the topmost repeated to fill the row."""
        parents = np.array(self.parents)
        steps = [np.arange(len(parents))]
        while ((above := parents[steps[-1]]) >= 0).any():
            steps.append(np.where(above >= 0, above, steps[-1]))
        return np.stack(steps, 1)

    @cached_property
    def jumps(self) -> NDArray[np.int64]:
        """Row k has each class's ancestor 2**k levels up, or -1. Multiplying each value by that
        ancestor's, row after row, gives the products along all paths in few steps."""
        rows = [np.array(self.parents)]
        while ((further := np.where(rows[-1] >= 0, rows[-1][rows[-1]], -1)) >= 0).any():
            rows.append(further)
        return np.stack(rows)

    def absolute(self, conditional: NDArray[np.float32]) -> NDArray[np.float32]:
        """From (..., classes) probabilities given the parent, to those given nothing."""
        for above in self.jumps:
            conditional = conditional * np.where(above >= 0, conditional[..., above], np.float32(1))
        return conditional

    def targets(self, class_ids: ArrayLike) -> NDArray[np.float32]:
        """One image's row of truths: 1 for its classes and their ancestors, 0 for the siblings of
        those, and IGNORED elsewhere."""
        path = self.paths[np.asarray(class_ids, np.intp)]
        row = np.where(np.isin(self.groups, self.groups[path]), 0, IGNORED).astype(np.float32)
        row[path] = 1
        return row


def read_tree(path: StrPath) -> Tree:
    names: list[str] = []
    parents, depths = [], {-1: 0}
    for number, line in enumerate(read_lines(path, "tree file"), 1):
        if not line.strip():
            continue
        found = re.fullmatch(r"(\S+)(?:\s+(-1|[0-9]{1,9}))?", line.strip())
        if not found or (parent := int(found[2] or -1)) not in depths:
            raise DarknetError(
                f"'{excerpt(line)}' must be a name and its parent: -1, or the place of an earlier "
                "class, counted from 0.",
                path,
                number,
            )
        if depths[parent] == MAX_DEPTH:
            raise DarknetError(f"the tree is deeper than the limit of {MAX_DEPTH}.", path, number)
        depths[len(names)] = depths[parent] + 1
        names.append(found[1])
        parents.append(parent)
    return Tree(tuple(names), tuple(parents))


def read_class_map(path: StrPath, classes: int) -> tuple[int, ...]:
    """For each class of a data set, the network's class."""
    mapped = []
    for number, line in enumerate(read_lines(path, "map file"), 1):
        if not line.strip():
            continue
        if not re.fullmatch(r"[0-9]{1,9}", line.strip()) or int(line) >= classes:
            raise DarknetError(
                f"'{excerpt(line)}' must be a class number from 0 to {classes - 1}.", path, number
            )
        mapped.append(int(line))
    return tuple(mapped)
