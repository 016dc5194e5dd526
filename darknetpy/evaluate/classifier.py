"""Scores a classifier on a validation set, or on one replica's share of it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from torch import Tensor

from darknetpy.data.class_set import ClassSet
from darknetpy.evaluate.batches import in_shrinking_batches, read_ahead
from darknetpy.infer.classify import ClassPredictor, best_classes


class Accuracy(NamedTuple):
    """Counts over some images."""

    top: int  # how many of the best classes may hold the right one, for `top_hits`
    images: int = 0
    first_hits: int = 0
    top_hits: int = 0

    @property
    def top_1(self) -> float:
        return self.first_hits / max(self.images, 1)

    @property
    def top_k(self) -> float:
        return self.top_hits / max(self.images, 1)

    def line(self) -> str:
        return f"{self.images - 1}: top 1: {self.top_1:f}, top {self.top}: {self.top_k:f}"


def running_accuracy(
    predictor: ClassPredictor, dataset: ClassSet, indices: range, top: int, batch: int
) -> Iterator[Accuracy]:
    """The totals after each image. One that cannot be read counts as wrong."""

    def classify(fitted: list[Tensor | None]) -> list[list[int]]:
        scores = predictor.forward([one for one in fitted if one is not None])
        ranked = iter(best_classes(np.nan_to_num(scores), top).tolist())
        return [[] if one is None else next(ranked) for one in fitted]

    images = read_ahead([dataset.images[index] for index in indices], predictor.channels)
    fitted = (None if image is None else predictor.fit(image) for image in images)
    total = Accuracy(top)
    for index, best in zip(indices, in_shrinking_batches(classify, fitted, batch), strict=True):
        right = dataset.class_ids[index][0]
        hits = total.first_hits + (right in best[:1]), total.top_hits + (right in best)
        total = Accuracy(top, total.images + 1, *hits)
        yield total
