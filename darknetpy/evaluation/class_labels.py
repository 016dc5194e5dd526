"""A classifier's labels, matched by name to the classes that it was trained with."""

from __future__ import annotations

from collections.abc import Sequence

from darknetpy.data.sets.class_set import read_class_labels
from darknetpy.formats.datafile import DataFile
from darknetpy.model.classes import read_names_for, renumbering

_NO_LABEL = "\0"  # occurs in no path


def labels_in_model_order(data: DataFile, classes: int, own: Sequence[str] | None) -> list[str]:
    """Return the set's labels at the model's class numbers, then those that the model lacks."""
    if own is None:
        return read_class_labels(data, classes)
    path = data.file("names" if "names" in data else "labels", "data/labels.list")
    names = read_names_for(own, path, classes)
    labels = read_class_labels(data, len(names))
    if list(own) == labels or not (numbers := renumbering(own, names, path)):
        return labels
    known = [_NO_LABEL if index is None else labels[index] for index in numbers.class_ids]
    return known + [label for index, label in enumerate(labels) if index not in numbers.class_ids]
