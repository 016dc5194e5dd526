"""The files in and below a folder that may belong to a data set."""

from __future__ import annotations

import os
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path

from darknetpy.formats.lists import IMAGE_SUFFIXES
from darknetpy.formats.printable import counted
from darknetpy.project import notes

CONVERTED_MARK = ".darknetpy-converted"  # A file in each folder of labels that `init` has written.
EARLIER_MARK = ".darknetpy-earlier"  # Likewise where it has put a project's earlier files.
UNPACKED_MARK = ".darknetpy-unpacked"  # It holds its version and a digest of the zip's directory.

# What tools derive from the images: resized copies, masks and pictures with the boxes drawn in.
_DERIVED_FOLDERS = frozenset({
    "__macosx", "darkmark_image_cache", "segmentationclass", "segmentationobject",
    "segmentationclassvisualization", "segmentationobjectvisualization",
    "annotationsvisualization",
})  # fmt: skip


@dataclass
class Contents:
    folder: Path
    images: list[Path] = field(default_factory=list)
    others: list[Path] = field(default_factory=list)
    _visited: set[str] = field(default_factory=set)

    def with_suffix(self, *suffixes: str) -> list[Path]:
        return [path for path in self.others if path.name.lower().endswith(suffixes)]

    def named(self, name: str) -> list[Path]:
        return [path for path in self.others if path.name == name]

    def drop_unlistable(self) -> None:
        if broken := [image for image in self.images if len(str(image).splitlines()) > 1]:
            count = counted(len(broken), "image")
            notes.warn(f"{count} left out: a list cannot hold a name with a line end.", broken)
            self.images = [x for x in self.images if len(str(x).splitlines()) == 1]

    def add_folder(self, top: Path) -> None:
        """Add the files below `top`. Links are followed last, and no folder is read twice."""
        waiting = deque([top])
        while waiting:
            folder = waiting.popleft()
            if (real := os.path.realpath(folder)) in self._visited:
                continue
            self._visited.add(real)
            try:
                entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
            except OSError as error:
                notes.warn(f"{folder}: left out, since it cannot be read: {error.strerror}.")
                continue
            if folder != top and any(x.name in (CONVERTED_MARK, EARLIER_MARK) for x in entries):
                continue
            if folder != top and any(x.name == UNPACKED_MARK for x in entries):
                notes.tell(f"{folder} is an unpacked zip, and so no part of the folder above it.")
                continue
            for entry in entries:
                name, path = entry.name.lower(), folder / entry.name
                if name.startswith(".") or name in _DERIVED_FOLDERS:
                    continue
                if not os.path.isdir(entry):
                    (self.images if name.endswith(IMAGE_SUFFIXES) else self.others).append(path)
                elif not entry.is_symlink():
                    waiting.appendleft(path)
                elif not Path(real).is_relative_to(os.path.realpath(path)):  # no link upwards
                    waiting.append(path)
        self.images.sort(key=lambda path: path.parts)
        self.others.sort(key=lambda path: path.parts)


def list_folder(folder: Path) -> Contents:
    contents = Contents(folder)
    contents.add_folder(folder)
    return contents


def files_above(folder: Path) -> list[Path]:
    """Return the files beside the folder and, for one such as set/images/train, those of set/."""
    parents = folder.parents[: 2 if "images" in (folder.name, folder.parent.name) else 1]
    return [path for parent in parents for path in entries_of(parent) if os.path.isfile(path)]


def entries_of(folder: Path) -> list[Path]:
    """Return what a folder holds, without hidden files; nothing if it cannot be read."""
    try:
        return sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError:
        return []
