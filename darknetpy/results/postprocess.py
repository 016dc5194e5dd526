"""The choices of how to look for boxes in an image: NMS, tiles, and one class a box."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from darknetpy.data.media.images import Pixels
from darknetpy.infer.predict import NMS_LIMIT, Predictor, RawDetections
from darknetpy.machine import compute_threads
from darknetpy.ops import host
from darknetpy.results.tiles import detect_in_tiles

_TILES_AT_ONCE = {"cpu": 4, "cuda": 16}


@dataclass(frozen=True)
class PostprocessOptions:
    nms: float = NMS_LIMIT  # the IoU above which a box is dropped; 0 keeps all
    tile: bool = False
    agnostic: bool = False
    skipped: Sequence[range] = ()  # classes to leave out

    @property
    def class_nms(self) -> float:
        """The limit for the predictor's own NMS, which goes class by class."""
        return 0 if self.agnostic else self.nms

    def detect(
        self, predictor: Predictor, images: Sequence[Pixels], thresh: float
    ) -> list[RawDetections]:
        """Return each image's boxes with a score above `thresh`."""
        if not self.tile:
            found = predictor(images, thresh, self.class_nms)
            return [self.across_classes(predictor, one) for one in found]
        detect = partial(replace(self, tile=False).detect, predictor, thresh=thresh)
        size, batch = (predictor.width, predictor.height), _TILES_AT_ONCE[predictor.device.type]
        return [
            detect_in_tiles(detect, image, size, batch, self.nms, self.agnostic) for image in images
        ]

    def across_classes(self, predictor: Predictor, found: RawDetections) -> RawDetections:
        """Leave out the skipped classes. If agnostic, then keep each box's best class alone, and
        suppress whatever the classes."""
        if self.skipped:
            classes = range(found.scores.shape[1])
            wanted = [not any(one in span for span in self.skipped) for one in classes]
            found = found._replace(scores=found.scores * np.array(wanted))
        if not self.agnostic or not len(found.boxes):
            return found
        best = found.scores.max(1)
        if self.nms:
            rows = np.column_stack([found.boxes, best, best])[None]
            best = host.nms(rows, self.nms, predictor.head.nms_exponent, compute_threads())[0, :, 0]
        kept = np.flatnonzero(best)
        scores = np.zeros((len(kept), found.scores.shape[1]), np.float32)
        scores[np.arange(len(kept)), found.scores[kept].argmax(1)] = best[kept]
        return RawDetections(found.boxes[kept], found.objectness[kept], scores)


DEFAULT_POSTPROCESS = PostprocessOptions()
