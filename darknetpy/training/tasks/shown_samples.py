"""`-show_imgs`: saves the augmented samples as they are loaded, with their boxes or classes."""

from __future__ import annotations

import itertools
import time

import numpy as np
from numpy.typing import NDArray

from darknetpy.data.media.drawing import draw_boxes
from darknetpy.data.media.images import Pixels, write_image
from darknetpy.data.stream import Samples

MOST_PICTURES = 1000  # of a replica. Darknet saves every sample, until the disk is full.


class ShownSamples(Samples):
    def __init__(self, samples: Samples) -> None:
        self.truth_shape, self.sources = samples.truth_shape, samples.sources
        self._samples, self._saved = samples, itertools.count()
        self._prefix = f"aug_{int(time.time())}"  # so that no run replaces another's pictures

    def size_at(self, iteration: int, max_batches: int | None = None) -> tuple[int, int]:
        return self._samples.size_at(iteration, max_batches)

    def sizes(self) -> list[tuple[int, int]]:
        return self._samples.sizes()

    def sample(
        self, index: int, size: tuple[int, int], closing: bool = False
    ) -> tuple[Pixels, NDArray[np.float32]]:
        image, truths = self._samples.sample(index, size, closing)
        if next(self._saved) < MOST_PICTURES:
            write_image(f"{self._prefix}_{index:08d}.jpg", _drawn(image, truths))
        return image, truths


def _drawn(image: Pixels, truths: NDArray[np.float32]) -> Pixels:
    if truths.ndim == 2:
        class_ids = truths[:, 4].astype(int).tolist()
        return draw_boxes(image, truths[:, :4], class_ids, list(map(str, class_ids)))
    best = np.argsort(-truths, kind="stable")[:4].tolist()
    caption = ", ".join(f"{i} ({truths[i]:.2f})" for i in best if truths[i] > 0)
    return draw_boxes(image, np.array([[0.5, 0.5, 1, 1]], np.float32), best[:1], [caption])
