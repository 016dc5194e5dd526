"""A classifier's images, whose paths hold the names of their classes."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from darknetpy.data.media.images import probe_image
from darknetpy.errors import DarknetError, located
from darknetpy.formats.datafile import DataFile
from darknetpy.formats.files import StrPath
from darknetpy.formats.limits import MAX_BAD_SHARE
from darknetpy.formats.lists import read_numbered_list
from darknetpy.formats.names import read_names
from darknetpy.formats.printable import counted, printable

logger = logging.getLogger(__name__)

_NAMED = 5  # faults of a list


@dataclass(frozen=True)
class ClassSet:
    list_path: Path
    images: list[Path]
    class_ids: list[tuple[int, ...]]  # for each image at least one, in rising order
    unreadable: list[int] = field(default_factory=list)  # kept in a validation set, as wrong

    def __len__(self) -> int:
        return len(self.images)


class LabelMatcher:
    """Darknet takes every label that occurs anywhere in a path, such as `cat` in /home/cathy.

    We take those that occur most plainly: as a folder, else as a word, else as part of one.
    """

    def __init__(self, labels: Sequence[str]) -> None:
        self._ids: dict[str, list[int]] = {}
        for class_id, label in enumerate(labels):
            self._ids.setdefault(label, []).append(class_id)
        self._lengths = sorted(set(map(len, labels)))

    def __call__(self, path: str) -> tuple[int, ...]:
        folders = [folder for folder in path.split("/")[:-1] if folder in self._ids]
        return tuple(sorted({i for name in folders or self._within(path) for i in self._ids[name]}))

    def _within(self, path: str) -> list[str]:
        spans = [
            (start, start + length)
            for length in self._lengths
            for start in range(len(path) - length + 1)
            if path[start : start + length] in self._ids
        ]
        # `hot_dog` is no `dog`.
        spans = [
            (start, end)
            for start, end in spans
            if not any(a <= start and end <= b and b - a > end - start for a, b in spans)
        ]
        words = [
            (a, b) for a, b in spans if not path[a - 1 : a].isalnum() | path[b : b + 1].isalnum()
        ]
        return [path[start:end] for start, end in words or spans]


def read_class_labels(data: DataFile, classes: int) -> list[str]:
    """The words that stand for the classes in paths; `names` may be others, for display."""
    key = "names" if "names" in data and "labels" not in data else "labels"
    return read_names(data.file(key, "data/labels.list"), classes)


def load_class_set(
    list_path: StrPath, labels: Sequence[str], training: bool, report: bool = True
) -> ClassSet:
    """Training skips a few images that are unreadable or of no class.

    Validation counts a few unreadable ones as wrong, and refuses those of no class.
    """
    entries = read_numbered_list(list_path)
    paths = [image.as_posix() for _, image in entries]
    # The folder that holds all images, such as cats_and_dogs/, tells nothing about any one.
    first, last = min(paths), max(paths)
    ends = (index + 1 for index, character in enumerate(first) if character == "/")
    shared = max((end for end in ends if last.startswith(first[:end])), default=0)
    match = LabelMatcher(labels)
    dataset = ClassSet(Path(list_path), [], [])
    unlabelled, unreadable = [], []
    matches = [match(path[shared:]) for path in paths]
    if not any(matches):  # unless they are all of one class
        matches = list(map(match, paths))
    for (line, image), class_ids in zip(entries, matches, strict=True):
        try:
            probe_image(image)
        except DarknetError as fault:
            unreadable.append(str(fault))
            if training:
                continue
            dataset.unreadable.append(len(dataset))
        if class_ids:
            dataset.images.append(image)
            dataset.class_ids.append(class_ids)
        else:
            unlabelled.append(located(f"none of the labels occurs in {image}", list_path, line))
    faults = unlabelled + unreadable
    summary = f"{len(faults):,} of {len(entries):,} images cannot be used"
    share = 0 if unlabelled and not training else MAX_BAD_SHARE
    if len(faults) > share * len(entries):
        remedy = "Each must be readable, with its class's label in its folder's name or its own."
        lines = [f"{summary}. {remedy}", *map(printable, faults[:_NAMED])]
        raise DarknetError("\n  ".join(lines), list_path)
    if report and training and faults:
        lines = [f"{summary}, and are skipped.", *map(printable, faults[:_NAMED])]
        logger.warning("%s", located("\n  ".join(lines), list_path))
    if report:
        _warn_of_several_labels(dataset, labels, training)
    return dataset


def _warn_of_several_labels(dataset: ClassSet, labels: Sequence[str], training: bool) -> None:
    several = [index for index, ids in enumerate(dataset.class_ids) if len(ids) > 1]
    if several:
        own = " and ".join(labels[class_id] for class_id in dataset.class_ids[several[0]])
        message = (
            f"several labels occur in the path of {counted(len(several), 'image')}, such as {own} "
            f"in {dataset.images[several[0]]}. As in Darknet, "
            f"{'all are learnt' if training else 'the first is the right one'}."
        )
        logger.warning("%s", located(message, dataset.list_path))
