"""`detector recall`: how many truths have a box near them, whatever its class."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import torch

from darknetpy.data.sets.dataset import DetectionSet
from darknetpy.evaluation.batches import read_ahead
from darknetpy.infer.predict import Predictor
from darknetpy.layers.head import PLAIN_NMS
from darknetpy.ops.heads.boxes import BoxPair
from darknetpy.ops.suppress import suppress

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


def running_recall(predictor: Predictor, dataset: DetectionSet) -> Iterator[Recall]:
    """The totals after each image."""
    total = Recall()
    for index, image in enumerate(read_ahead(dataset.images, predictor.channels)):
        boxes = torch.zeros(0, 4)
        if image is not None:
            fitted = [predictor.fit(image)]
            rows = predictor.decode(predictor.forward(fitted), fitted, _OBJECTNESS)
            rows = rows[..., [0, 1, 2, 3, 4, 4]].contiguous()  # one class, scored by objectness
            boxes = rows[suppress(rows, _NMS_LIMIT, PLAIN_NMS)[..., 0] > 0][:, :4].cpu()
        truths = torch.tensor(dataset.truths(index)[:, :4])
        overlaps = BoxPair(truths[:, None], boxes).iou.nan_to_num()
        best = torch.nn.functional.pad(overlaps, (0, 1)).amax(1)  # 0 where there is no box
        total = Recall(
            total.images + 1,
            total.proposals + len(boxes),
            total.truths + len(truths),
            total.found + int((best > _FOUND_ABOVE).sum()),
            total.overlap + float(best.sum()),
        )
        yield total
