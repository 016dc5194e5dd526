"""The choices of how to look for boxes in an image: NMS, tiles, and one class a box."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from darknetpy.data.media.images import Pixels
from darknetpy.infer.predict import NMS_LIMIT, Predictor, RawDetections
from darknetpy.model.classes import Renumbering
from darknetpy.model.model import Model
from darknetpy.ops import host

logger = logging.getLogger(__name__)

TILES_AT_ONCE = {"cpu": 4, "cuda": 16}


@dataclass(frozen=True)
class PostprocessOptions:
    nms: float = NMS_LIMIT  # the IoU above which a box is dropped; 0 keeps all
    tile: bool = False
    agnostic: bool = False
    skipped: Sequence[range] = ()  # classes to leave out
    tile_scales: tuple[float, ...] = ()  # with `tile`; by default every halving, and the whole
    renumbering: Renumbering | None = None  # to a data set's classes

    def with_tiles_of(self, model: Model, tile: bool | None = None) -> PostprocessOptions:
        """Return options that tile as the model was trained, unless `tile` is False."""
        if tile is False or not model.tile_scales:
            return self
        scales = ", ".join(f"{scale:.3g}" for scale in model.tile_scales)
        logger.info("Looking in tiles, as the model was trained (scale %s).", scales)
        return replace(self, tile=True, tile_scales=model.tile_scales)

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
            return [self.across_classes(predictor, boxes) for boxes in found]
        from darknetpy.results.tiles import detect_in_tiles

        detect = partial(replace(self, tile=False).detect, predictor, thresh=thresh)
        size, batch = (predictor.width, predictor.height), TILES_AT_ONCE[predictor.device.type]
        return [
            detect_in_tiles(detect, image, size, batch, self.nms, self.agnostic, self.tile_scales)
            for image in images
        ]

    def across_classes(self, predictor: Predictor, found: RawDetections) -> RawDetections:
        """Renumber and skip classes. If agnostic, also apply NMS to each box's best class."""
        found = renumbered(found, self.renumbering)
        if self.skipped:
            classes = range(found.scores.shape[1])
            wanted = [not any(class_id in span for span in self.skipped) for class_id in classes]
            found = found._replace(scores=found.scores * np.array(wanted))
        if not self.agnostic or not len(found.boxes):
            return found
        best = found.scores.max(1)
        if self.nms:
            rows = np.column_stack([found.boxes, best, best])[None]
            best = host.nms(rows, self.nms, predictor.head.nms_exponent)[0, :, 0]
        kept = np.flatnonzero(best)
        scores = np.zeros((len(kept), found.scores.shape[1]), np.float32)
        scores[np.arange(len(kept)), found.scores[kept].argmax(1)] = best[kept]
        return RawDetections(found.boxes[kept], found.objectness[kept], scores)


DEFAULT_POSTPROCESS = PostprocessOptions()


def renumbered(found: RawDetections, renumbering: Renumbering | None) -> RawDetections:
    """Return the detections with a column of scores for each of a data set's classes."""
    if renumbering is None:
        return found
    scores = np.zeros((len(found.scores), renumbering.classes), np.float32)
    for own, class_id in enumerate(renumbering.class_ids):
        if class_id is not None:
            scores[:, class_id] = np.maximum(scores[:, class_id], found.scores[:, own])
    return found._replace(scores=scores)
