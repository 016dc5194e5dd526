"""Tells the label files that `-save_labels` wrote, and nobody has edited, from a person's."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from darknetpy.data.sets.annotations.guesses import (
    GUESSES_FILE,
    NamedBox,
    read_guesses,
    same_boxes,
)
from darknetpy.errors import DarknetError
from darknetpy.formats.labels import read_labels


class FolderGuesses(NamedTuple):
    boxes: dict[str, list[NamedBox]]  # By the name of the image's file.
    names: list[str]  # Of the ids in the label files.


class GuessedLabels:
    def __init__(self) -> None:
        self._folders: dict[Path, FolderGuesses] = {}

    def in_folder(self, folder: Path) -> FolderGuesses:
        if folder not in self._folders:
            path = folder / GUESSES_FILE
            stored = read_guesses(path) if os.path.isfile(path) else ({}, [])
            self._folders[folder] = FolderGuesses(*stored)
        return self._folders[folder]

    def holds(self, image: Path, label_file: str) -> bool:
        """Return whether the image's label file has just the boxes that were guessed."""
        guessed, names = self.in_folder(image.parent)
        if image.name not in guessed:
            return False
        try:
            labels = read_labels(label_file, len(names))
        except DarknetError:
            return False
        if labels.faults or (labels.boxes and not names):
            return False
        boxes = [(names[box.class_id], box.x, box.y, box.w, box.h) for box in labels.boxes]
        return same_boxes(boxes, guessed[image.name])
