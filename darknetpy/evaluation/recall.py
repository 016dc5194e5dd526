"""`detector recall`: how many truths have a box near them, whatever its class."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from darknetpy.data.sets.dataset import DetectionSet
from darknetpy.evaluation.batches import read_ahead
from darknetpy.infer.predict import Predictor
from darknetpy.layers.head import PLAIN_NMS
from darknetpy.ops import host
from darknetpy.ops.match import match_truths
from darknetpy.results.postprocess import PostprocessOptions

_OBJECTNESS = 0.001
_NMS_LIMIT = 0.4
_FOUND_ABOVE = 0.5  # IoU


class Recall(NamedTuple):
    """Totals over the images so far."""

    images: int = 0
    proposals: int = 0
    truths: int = 0
    found: int = 0
    overlap: float = 0.0  # the sum of each truth's best IoU

    def line(self) -> str:
        truths = max(self.truths, 1)
        return (
            f"{self.images - 1:5d} {self.found:5d} {self.truths:5d}\t"
            f"RPs/Img: {self.proposals / self.images:.2f}\t"
            f"IOU: {self.overlap / truths:.2%}\tRecall:{self.found / truths:.2%}"
        )


def running_recall(
    predictor: Predictor, dataset: DetectionSet, postprocess: PostprocessOptions
) -> Iterator[Recall]:
    """Yield the totals after each image."""
    total = Recall()
    for index, image in enumerate(read_ahead(dataset.images, predictor.channels)):
        boxes = np.zeros((0, 4), np.float32)
        if image is not None and postprocess.tile:
            tiled = replace(postprocess, nms=_NMS_LIMIT, agnostic=True)
            boxes = tiled.detect(predictor, [image], _OBJECTNESS)[0].boxes
        elif image is not None:
            rows = predictor.rows([predictor.fit(image)], _OBJECTNESS)
            rows = rows[..., [0, 1, 2, 3, 4, 4]]  # one class, scored by objectness
            boxes = rows[host.nms(rows, _NMS_LIMIT, PLAIN_NMS)[..., 0] > 0][:, :4]
        truths = dataset.truths(index)[:, :4]
        class_zero = (0, 0), (0, 1)
        _, best = match_truths(np.pad(truths, class_zero), np.pad(boxes, class_zero), 0)
        total = Recall(
            total.images + 1,
            total.proposals + len(boxes),
            total.truths + len(truths),
            total.found + int((best > _FOUND_ABOVE).sum()),
            total.overlap + float(best.sum()),
        )
        yield total
