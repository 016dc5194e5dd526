"""Scores a detector on a validation set, or on one replica's share of it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, cast

import numpy as np
from numpy.typing import NDArray

from darknetpy.data.media.images import Pixels
from darknetpy.data.sets.dataset import DetectionSet
from darknetpy.evaluation.average_precision import MapResult, MapTally, Matches
from darknetpy.evaluation.batches import in_shrinking_batches, read_ahead
from darknetpy.infer.predict import Predictor, RawDetections, ResizedImage
from darknetpy.model.spec import NetworkSpec
from darknetpy.ops.heads.records import STATISTICS_COUNT
from darknetpy.results.postprocess import DEFAULT_POSTPROCESS, PostprocessOptions

if TYPE_CHECKING:
    from torch import Tensor

MAP_THRESHOLD = 0.005  # the lowest score that takes part in mAP

OnImage = Callable[[int, RawDetections, tuple[int, int], Matches], object]


class DetectorScore:
    """mAP and loss, added up over images.

    Give `classes` if the data set numbers its classes otherwise than the network. The loss is then
    unknown.
    """

    def __init__(
        self,
        spec: NetworkSpec,
        iou_thresh: float = 0.5,
        thresh: float = 0.25,
        classes: int | None = None,
    ) -> None:
        self.spec, self._has_loss = spec, classes is None
        self.tally = MapTally(classes or spec.last_head.classes, iou_thresh, thresh)
        self._statistics = np.zeros((len(spec.heads), STATISTICS_COUNT))
        self._images = np.zeros(1)

    def measure(
        self,
        predictor: Predictor,
        dataset: DetectionSet,
        indices: range,
        batch: int,
        difficult: DetectionSet | None = None,
        on_image: OnImage = lambda *_: None,
        postprocess: PostprocessOptions = DEFAULT_POSTPROCESS,
    ) -> None:
        """Add these images of the set. `on_image` gets each one's index, boxes, size, matches."""
        sizes: dict[int, tuple[int, int]] = {}

        def detect(items: list[tuple[int, ResizedImage]]) -> list[tuple[int, RawDetections]]:
            numbers, resized = zip(*items, strict=True)
            settings = MAP_THRESHOLD, postprocess.class_nms
            if self._has_loss:
                truths = _in_network_frame([dataset.truths(i) for i in numbers], resized)
                found, statistics = predictor.detect_with_statistics(resized, *settings, truths)
                self._statistics += statistics
                self._images += len(truths)
            else:
                found = predictor.detect(resized, *settings)
            found = [postprocess.across_classes(predictor, boxes) for boxes in found]
            return list(zip(numbers, found, strict=True))

        def readable() -> Iterator[tuple[int, Pixels]]:
            wanted = [index for index in indices if index not in dataset.unreadable]
            images = read_ahead([dataset.images[i] for i in wanted], predictor.channels)
            for index, image in zip(wanted, images, strict=True):
                if image is None:
                    dataset.unreadable.add(index)
                else:
                    sizes[index] = image.shape[1], image.shape[0]
                    yield index, image

        def count(index: int, found: RawDetections) -> None:
            excused = difficult.truths(index) if difficult else None
            matches = self.tally.add(found, dataset.truths(index), excused)
            on_image(index, found, sizes.pop(index, (predictor.width, predictor.height)), matches)

        if postprocess.tile:
            for index, image in readable():
                count(index, postprocess.detect(predictor, [image], MAP_THRESHOLD)[0])
        else:
            resized = ((index, predictor.fit(image)) for index, image in readable())
            for index, found in in_shrinking_batches(detect, resized, batch):
                count(index, found)
        empty = np.zeros((0, 5 + self.tally.classes), np.float32)
        for index in sorted(dataset.unreadable.intersection(indices)):  # their truths are missed
            count(index, RawDetections(empty[:, :4], empty[:, 4], empty[:, 5:]))

    def arrays(self) -> dict[str, NDArray]:
        return {**self.tally.arrays(), "statistics": self._statistics, "images": self._images}

    def absorb(self, arrays: Mapping[str, NDArray]) -> None:
        self.tally.absorb(arrays)
        self._statistics += arrays["statistics"].reshape(self._statistics.shape)
        self._images += arrays["images"]

    def result(self, points: int = 0) -> MapResult:
        # `cost` only indexes and does arithmetic, which arrays do as tensors do.
        pairs = zip(self.spec.heads, cast("list[Tensor]", self._statistics), strict=True)
        loss = np.mean([float(head.cost(sums)) for head, sums in pairs]) / max(self._images[0], 1)
        known = self._images[0] and np.isfinite(loss)  # tiles have no loss
        return replace(self.tally.result(points), loss=float(loss) if known else None)


def _in_network_frame(
    truths: list[NDArray[np.float32]], resized: Sequence[ResizedImage]
) -> NDArray[np.float32]:
    """Return the truths that have an area, as fractions of the input, padded for the loss."""
    padded = np.zeros((len(truths), max(1, *map(len, truths)), 5), np.float32)
    for rows, own, (_, (left, top, width, height)) in zip(padded, truths, resized, strict=True):
        own = own[(own[:, :4] > 0).all(1)]
        rows[: len(own)] = own * (width, height, width, height, 1) + (left, top, 0, 0, 0)
    return padded
