"""`-save_labels`: detections as label files, marked as guesses, never in place of a person's."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from darknetpy.data.sets.annotations.guesses import GUESSES_FILE, guesses_json
from darknetpy.data.sets.guessed_labels import GuessedLabels
from darknetpy.errors import DarknetError
from darknetpy.formats.atomic import atomic_write, make_folder
from darknetpy.formats.labels import find_label, label_path
from darknetpy.formats.lists import IMAGE_SUFFIXES
from darknetpy.formats.printable import excerpt
from darknetpy.project.reading.class_lists import ClassList, ClassLists, SeveralLists
from darknetpy.project.reading.contents import Contents, entries_of
from darknetpy.project.reading.manifests import read_manifests
from darknetpy.results.prelabels import Guess

# The file of a folder's guesses is written anew once this share of it is new. That keeps the work
# linear, and only a killed process leaves any label file unmarked.
_UNSAVED_SHARE = 0.01
_DEPTH = 3  # How many folders, from the images' upwards, may be the top of their set.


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
        self._guessed = GuessedLabels()
        self._unsaved = Counter[Path]()
        self._lists: dict[Path, ClassList] = {}  # By the images' folder.

    def write(self, image: Path, guesses: Sequence[Guess]) -> bool:
        """Write the image's label file, and return True; unless a person has labelled it."""
        path = label_path(image)
        if path.is_file() and os.path.samefile(path, image):
            raise DarknetError("its labels would replace the image itself: rename it", image)
        if has_persons_labels(image, self._guessed):
            return False
        known, names = self._guessed.in_folder(image.parent)
        if image.parent not in self._lists:
            self._lists[image.parent] = self._class_list(Path(os.path.abspath(image)))
        class_ids = [guess.class_id for guess in guesses]
        ids = self._numbers(class_ids, names, self._lists[image.parent])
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

    def _numbers(self, class_ids: Sequence[int], names: list[str], listed: ClassList) -> list[int]:
        """Return the ids by the folder's own classes, which `names` is made to hold.

        Those are a labelling tool's list, or an earlier model's, in whatever order.
        """
        if listed.names:
            names[:] = listed.names
        else:
            names += [name for name in dict.fromkeys(self._names) if name not in names]
        found = [self._names[class_id] for class_id in class_ids]
        if lacking := [name for name in found if name not in names]:
            raise DarknetError(
                f"the model found a '{excerpt(lacking[0])}', which this list lacks. Append it.",
                listed.path,
            )
        return [names.index(name) for name in found]

    def _class_list(self, image: Path) -> ClassList:
        """Return the list by which `init` would read the labels of the image's folder."""
        if list(self._names) == list(map(str, range(len(self._names)))):
            return ClassList(())
        images = [x for x in entries_of(image.parent) if x.name.lower().endswith(IMAGE_SUFFIXES)]
        labels = label_path(image).parent
        labelled = any((path := find_label(x)) and not self._guessed.holds(x, path) for x in images)
        for top in image.parents[: _DEPTH if labelled else 1]:
            files = {*entries_of(top)} - {*images, top / GUESSES_FILE}
            contents = Contents(top, images, sorted(filter(os.path.isfile, files)))
            lists = ClassLists(contents, read_manifests(contents), {}, {labels})
            try:
                found = lists.of(labels, [image], 1)
            except SeveralLists:  # As in Darknet's data/, where the model's is one of many.
                if labelled and all(list(x.names) != list(self._names) for x in lists.inside()):
                    raise DarknetError(
                        "several lists of classes fit the labels here. Move the wrong ones away.",
                        labels,
                    ) from None
                break
            if found.path and found.path.name != GUESSES_FILE:
                # Above a folder of new images, a list with none of the classes is another set's.
                beside = found.path.parent in (labels, image.parent)
                if labelled or beside or set(found.names) & set(self._names):
                    return found
        return ClassList(())
