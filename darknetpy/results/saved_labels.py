"""`-save_labels`: detections as label files, marked as guesses, never in place of a person's."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from darknetpy.data.sets.annotations.guesses import GUESSES_FILE, guesses_json
from darknetpy.data.sets.guessed_labels import GuessedLabels
from darknetpy.errors import DarknetError
from darknetpy.formats.atomic import atomic_write, make_folder
from darknetpy.formats.labels import find_label, label_path
from darknetpy.formats.names import read_names
from darknetpy.formats.printable import excerpt
from darknetpy.results.prelabels import Guess

# The file of a folder's guesses is written anew once this share of it is new. That keeps the work
# linear, and only a killed process leaves any label file unmarked.
_UNSAVED_SHARE = 0.01


def has_persons_labels(image: Path, guessed: GuessedLabels) -> bool:
    """Return whether the image has a label file, or an annotation of its own, by a person."""
    if (path := find_label(image)) and not guessed.holds(image, path):
        return True
    folders = image.parent, image.parent.parent / "Annotations"
    places = (
        folder / f"{image.stem}{suffix}" for folder in folders for suffix in (".xml", ".json")
    )
    return any(map(os.path.isfile, places))


class LabelWriter:
    def __init__(self, names: Sequence[str], model: str) -> None:
        self._names, self._model = names, model
        self._is_nameless = list(names) == list(map(str, range(len(names))))
        self._guessed = GuessedLabels()
        self._unsaved = Counter[Path]()
        self._class_list = cache(_class_list)

    def write(self, image: Path, guesses: Sequence[Guess]) -> bool:
        """Write the image's label file, and return True; unless a person has labelled it."""
        path = label_path(image)
        if path.is_file() and os.path.samefile(path, image):
            raise DarknetError("its labels would replace the image itself: rename it", image)
        if has_persons_labels(image, self._guessed):
            return False
        known, names = self._guessed.in_folder(image.parent)
        ids = self._numbers([guess.class_id for guess in guesses], names, path.parent)
        rows = [[round(value, 4) for value in guess.row] for guess in guesses]
        known[image.name] = [
            (names[i], x, y, w, h) for i, (x, y, w, h) in zip(ids, rows, strict=True)
        ]
        make_folder(path.parent)
        with atomic_write(path) as file:
            for class_id, (x, y, w, h) in zip(ids, rows, strict=True):
                file.write(f"{class_id} {x:.4f} {y:.4f} {w:.4f} {h:.4f}\n".encode())
        self._unsaved[image.parent] += 1
        if self._unsaved[image.parent] >= _UNSAVED_SHARE * len(known):
            self._save(image.parent)
        return True

    def close(self) -> None:
        for folder in list(self._unsaved):
            self._save(folder)

    def _save(self, folder: Path) -> None:
        with atomic_write(folder / GUESSES_FILE) as file:
            file.write(guesses_json(self._model, *self._guessed.in_folder(folder)).encode())
        del self._unsaved[folder]

    def _numbers(self, class_ids: Sequence[int], names: list[str], folder: Path) -> list[int]:
        """Return the ids by the folder's own classes, which `names` is made to hold.

        Those are a labelling tool's list, or an earlier model's, in whatever order.
        """
        listed = self._class_list(folder)
        if listed and not self._is_nameless:
            names[:] = listed
        else:
            names += [name for name in dict.fromkeys(self._names) if name not in names]
        found = [self._names[class_id] for class_id in class_ids]
        if lacking := [name for name in found if name not in names]:
            raise DarknetError(
                f"the model found a '{excerpt(lacking[0])}', which this list lacks. Append it.",
                folder / "classes.txt",
            )
        return [names.index(name) for name in found]


def _class_list(folder: Path) -> list[str]:
    return read_names(path) if os.path.isfile(path := folder / "classes.txt") else []
