"""Gives the classes of each source the project's numbers, which never change."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from darknetpy.project.labelled_images import LabelledImage
from darknetpy.project.reading.numbering import merging_key
from darknetpy.project.record import KnownImage

_UNNAMED = re.compile(r"class([0-9]{1,6})")  # What a class is called if no file names it.
_SAME_CLASS = 0.8  # The overlap of two classes' images above which one is the other, renamed.


@dataclass
class ClassNumbers:
    names: list[str] = field(default_factory=list)
    ids: dict[str, int] = field(default_factory=dict)  # By the sources' names, which may differ.

    def would_guess(self, names: Sequence[str]) -> bool:
        """Return whether a new bare id among these is the number of a class that has a name."""
        bare = (_UNNAMED.fullmatch(name) for name in names if name not in self.ids)
        return any(int(match[1]) in self.ids.values() for match in bare if match)

    def renumber(
        self,
        names: Sequence[str],
        images: Sequence[LabelledImage],
        known: Mapping[Path, KnownImage],
        in_use: Collection[int],
    ) -> None:
        """Change the images' classes from their places in `names` to the project's numbers.

        `in_use` are the classes of the other sources' images, which these images cannot rename.
        """
        renamed = {own: old for own, old in _renamed(images, known).items() if old not in in_use}
        numbers = self._numbers(names, renamed)
        table = np.array([*numbers, -1], np.float32)  # An ignored region of any class has -1.
        for image in images:
            before = image.boxes[:, 4].copy()
            for rows in (image.boxes, image.ignored):
                if len(rows):
                    rows[:, 4] = table[rows[:, 4].astype(int)]
            if (image.boxes[:, 4] != before).any():
                image.label_file = None

    def _numbers(self, names: Sequence[str], renamed: Mapping[int, int]) -> list[int]:
        by_name = {name: class_id for class_id, name in enumerate(self.names)} | self.ids
        key = merging_key([self.names, names])
        by_key = {key(name): class_id for name, class_id in by_name.items()}
        # Beside a class's present name, a former one is another class.
        present = set(names)
        owners = {by_name[name]: name for name in (*self.ids, *self.names) if name in present}
        kept = set(owners.values())
        numbers = {own: by_name[name] for own, name in enumerate(names) if name in kept}
        for own, name in enumerate(names):
            unnamed = _UNNAMED.fullmatch(name)
            guesses = (
                by_key.get(key(name)),
                renamed.get(own),
                int(unnamed[1]) if unnamed else None,
            )
            for guess in () if own in numbers else guesses:
                if guess is not None and guess < len(self.names) and guess not in numbers.values():
                    numbers[own] = guess
                    if not unnamed:
                        self.names[guess] = name
                    break
        for own, name in enumerate(names):
            if own not in numbers:
                numbers[own] = len(self.names)
                self.names.append(name)
            self.ids[name] = numbers[own]
        return [numbers[own] for own in range(len(names))]


def _renamed(images: Sequence[LabelledImage], known: Mapping[Path, KnownImage]) -> dict[int, int]:
    """Return, for a source's class, the earlier class that was in nearly the same images."""
    distinct = {earlier.sha256: earlier.classes for earlier in known.values()}
    now, before = Counter[int](), Counter(old for own in distinct.values() for old in own)
    both: dict[int, Counter[int]] = defaultdict(Counter)
    for image in images:
        if (earlier := known.get(image.path)) and earlier.sha256 in distinct:
            classes = distinct.pop(earlier.sha256)  # copies may have had other labels
            for own in set(image.boxes[:, 4].astype(int).tolist()):
                now[own] += 1
                both[own].update(classes)
    renamed = {}
    for own, shared in both.items():
        overlaps = {old: count / (now[own] + before[old] - count) for old, count in shared.items()}
        # Where several classes are in every image, the place in the list decides.
        if likely := [old for old, overlap in overlaps.items() if overlap > _SAME_CLASS]:
            renamed[own] = own if own in likely else max(likely, key=overlaps.__getitem__)
    return renamed
