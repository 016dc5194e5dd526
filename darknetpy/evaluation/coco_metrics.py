"""COCO's AP and AR, by pycocotools, with the label files as the truth."""

from __future__ import annotations

import io
from contextlib import redirect_stdout
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

from darknetpy.evaluation.average_precision import Rows
from darknetpy.formats.labels import ANY_CLASS
from darknetpy.infer.predict import RawDetections
from darknetpy.optional import require

if TYPE_CHECKING:
    from pycocotools.coco import COCO

_FIGURES = (
    "AP", "AP50", "AP75", "AP_small", "AP_medium", "AP_large",
    "AR1", "AR10", "AR100", "AR_small", "AR_medium", "AR_large",
)  # fmt: skip


_BOX = np.dtype([
    ("image", np.int32), ("class_id", np.int32), ("box", np.float32, 4), ("value", np.float32),
])  # fmt: skip


class CocoTally:
    """Gathers every detection for pycocotools, which takes an image's best 100 of each class."""

    def __init__(self) -> None:
        require("COCO's AP", "pycocotools")
        self._sizes: list[tuple[int, int]] = []
        self._truths, self._detections = bytearray(), bytearray()

    def add(
        self, found: RawDetections, size: tuple[int, int], truths: Rows, difficult: Rows | None
    ) -> None:
        """Add an image. Ignored rows become COCO's crowds, which may be found or missed."""
        rows, class_ids = found.scores.nonzero()
        self._detections += self._packed(
            found.boxes[rows], class_ids, found.scores[rows, class_ids]
        )
        self._truths += self._packed(truths[:, :4], truths[:, 4], 0)
        if difficult is not None:
            self._truths += self._packed(difficult[:, :4], difficult[:, 4], 1)
        self._sizes.append(size)

    def result(self) -> dict[str, float | None]:
        """Return the figures by name, with None for one without truths, as when no box is large."""
        from pycocotools.cocoeval import COCOeval

        truths, detections = (np.frombuffer(own, _BOX) for own in (self._truths, self._detections))
        if truths["value"].all():  # none, or only crowds
            return dict.fromkeys(_FIGURES)
        parts = []
        with redirect_stdout(io.StringIO()):
            # A class at a time, since pycocotools takes about a kilobyte for a box.
            for class_id in np.unique(truths["class_id"][truths["value"] == 0]):
                wanted = class_id, ANY_CLASS
                own = [boxes[np.isin(boxes["class_id"], wanted)] for boxes in (truths, detections)]
                images = np.union1d(own[0]["image"], own[1]["image"]).tolist()
                indexes = (
                    self._index(own[0], "iscrowd", images),
                    self._index(own[1], "score", images),
                )
                evaluation = COCOeval(*indexes, "bbox")
                evaluation.evaluate()
                evaluation.accumulate()
                parts.append(evaluation.eval)
            for key, class_axis in (("precision", 2), ("recall", 1)):
                evaluation.eval[key] = np.concatenate([part[key] for part in parts], class_axis)
            evaluation.summarize()
        values = (None if value < 0 else float(value) for value in evaluation.stats)
        return dict(zip(_FIGURES, values, strict=False))

    def _packed(self, boxes: Rows, class_ids: ArrayLike, values: ArrayLike) -> bytes:
        records = np.empty(len(boxes), _BOX)
        records["image"], records["class_id"] = len(self._sizes), class_ids
        records["box"], records["value"] = boxes, values
        return records.tobytes()

    def _index(self, records: NDArray[np.void], key: str, images: list[int]) -> COCO:
        """Return one class's boxes for pycocotools, with each one's value under `key`."""
        from pycocotools.coco import COCO

        centres, sides = np.hsplit(records["box"], 2)
        boxes = np.hstack([centres - sides / 2, sides]) * np.tile(self._sizes, 2)[records["image"]]
        rows = zip(
            records["image"].tolist(), boxes.tolist(), records["value"].tolist(), strict=True
        )
        index = COCO()
        index.dataset = {
            "images": [{"id": image} for image in images],
            "categories": [{"id": 0}],
            "annotations": [
                {"id": number, "image_id": image, "category_id": 0, "bbox": box}
                | {"area": box[2] * box[3], "iscrowd": 0, key: value}
                for number, (image, box, value) in enumerate(rows, 1)
            ],
        }
        index.createIndex()
        return index
