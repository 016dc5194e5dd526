"""Scores a classifier on a validation set, or on one replica's share of it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darknetpy.data.sets.class_set import ClassSet
from darknetpy.evaluation.batches import in_shrinking_batches, read_ahead
from darknetpy.formats.datafile import DataFile
from darknetpy.formats.names import read_names
from darknetpy.infer.backends.stages import Batch
from darknetpy.infer.classify import ClassPredictor, best_classes
from darknetpy.model.spec import NetworkSpec


class Accuracy(NamedTuple):
    """A classifier's counts of right answers over some images."""

    top: int  # how many of the best classes may hold the right one, for `top_hits`
    images: int = 0
    first_hits: int = 0
    top_hits: int = 0
    unreadable: int = 0  # of the images

    @property
    def top_1(self) -> float:
        return self.first_hits / max(self.images, 1)

    @property
    def top_k(self) -> float:
        return self.top_hits / max(self.images, 1)

    def line(self) -> str:
        return f"{self.images - 1}: top 1: {self.top_1:f}, top {self.top}: {self.top_k:f}"


def read_leaves(data: DataFile, spec: NetworkSpec) -> NDArray[np.bool_] | None:
    """The classes of a tree that the `leaves` key lets compete, in place of the tree's own."""
    if not spec.tree or "leaves" not in data:
        return None
    return np.isin(spec.tree.names, read_names(data.file("leaves")))


def running_accuracy(
    predictor: ClassPredictor,
    dataset: ClassSet,
    indices: range,
    top: int,
    batch: int,
    leaves: NDArray[np.bool_] | None = None,
) -> Iterator[Accuracy]:
    """The totals after each image. One that cannot be read counts as wrong."""
    if leaves is None and (tree := predictor.spec.tree):
        leaves = tree.leaves

    def classify(fitted: list[Batch | None]) -> list[list[int]]:
        scores = predictor.forward([image for image in fitted if image is not None])
        if leaves is not None:
            scores *= leaves
        ranked = iter(best_classes(np.nan_to_num(scores), top).tolist())
        return [[] if image is None else next(ranked) for image in fitted]

    images = read_ahead([dataset.images[index] for index in indices], predictor.channels)
    fitted = (None if image is None else predictor.fit(image) for image in images)
    total = Accuracy(top)
    for index, best in zip(indices, in_shrinking_batches(classify, fitted, batch), strict=True):
        right = dataset.class_ids[index][0]
        hits = total.first_hits + (right in best[:1]), total.top_hits + (right in best)
        total = Accuracy(top, total.images + 1, *hits, total.unreadable + (not best))
        yield total
