"""The thumbnails of a review. Boxes are not drawn into them, so that names stay text."""

from __future__ import annotations

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from darknetpy.data.media.images import Pixels, read_image
from darknetpy.data.sets.dataset import DetectionSet
from darknetpy.errors import DarknetError
from darknetpy.evaluation.average_precision import match_image
from darknetpy.evaluation.detector import MAP_THRESHOLD
from darknetpy.evaluation.evaluation import Evaluation
from darknetpy.evaluation.review.errors import RIGHT, Kind, sort_errors
from darknetpy.infer.predict import Predictor
from darknetpy.results.postprocess import PostprocessOptions

SIDE = 400  # of a thumbnail, in pixels
_QUALITY = 70
_MOST_BOXES = 300  # on either side
_SMALL = 0.08  # a box of this share of the image or less is shown with its surroundings only
_VIEW = 6  # times its size

Viewport = tuple[float, float, float]  # the left, top and size of the part shown, as fractions
_WHOLE = (0.0, 0.0, 1.0)


class Mark(NamedTuple):
    """A box, in a thumbnail's pixels."""

    left: float
    top: float
    width: float
    height: float
    style: str  # "right", or the Kind of its error
    caption: str

    def overlap(self, other: Mark) -> float:
        """Return the area that they share, as a fraction of the larger one's."""
        across = min(self.left + self.width, other.left + other.width) - max(self.left, other.left)
        down = min(self.top + self.height, other.top + other.height) - max(self.top, other.top)
        larger = max(self.width * self.height, other.width * other.height, 1)
        return max(across, 0) * max(down, 0) / larger


@dataclass(frozen=True)
class Picture:
    number: int
    width: int
    height: int
    address: str  # a data: URL
    view: Viewport
    truths: list[Mark]
    predictions: list[Mark]

    def mark(self, box: Sequence[float], style: str = "", caption: str = "") -> Mark:
        """Place a box that is given by its centre and size, as fractions of the image."""
        (x, y, w, h), (left, top, size) = box[:4], self.view
        across, down = self.width / size, self.height / size
        sides = (x - w / 2 - left) * across, (y - h / 2 - top) * down, w * across, h * down
        left, top, width, height = (round(float(side), 1) for side in sides)
        return Mark(left, top, width, height, style, caption)


class Thumbnails:
    """Makes each thumbnail once, however many parts of the page show it."""

    def __init__(
        self,
        dataset: DetectionSet,
        difficult: DetectionSet | None,
        predictor: Predictor,
        postprocess: PostprocessOptions,
        evaluation: Evaluation,
    ) -> None:
        self._dataset, self._difficult = dataset, difficult
        self._predictor, self._postprocess, self._evaluation = predictor, postprocess, evaluation
        self.made: dict[tuple[int, Viewport], Picture] = {}

    def of(self, index: int, focus: Sequence[float] | None = None) -> Picture | None:
        """Return an image's picture, near `focus` if that box is small, or None if unreadable."""
        view = _view_around(focus) if focus else _WHOLE
        if (index, view) not in self.made:
            try:
                image = read_image(self._dataset.images[index], self._predictor.channels)
            except DarknetError:
                return None
            picture = Picture(len(self.made), *_thumbnail(image, view), view, [], [])
            self._add_boxes(picture, index, image)
            self.made[index, view] = picture
        return self.made[index, view]

    def _add_boxes(self, picture: Picture, index: int, image: Pixels) -> None:
        truths, evaluation = self._dataset.truths(index), self._evaluation
        (found,) = self._postprocess.detect(self._predictor, [image], MAP_THRESHOLD)
        difficult = self._difficult.truths(index) if self._difficult else None
        matches = match_image(found, truths, difficult, evaluation.iou_thresh)
        errors = sort_errors(matches, truths, evaluation.iou_thresh)
        shown = matches.above(evaluation.thresh)
        missed = errors.missed(shown)
        for one in np.argsort(~missed, kind="stable")[:_MOST_BOXES]:
            caption = f"{one + 1}. {evaluation.classes[int(truths[one, 4])].name}"
            style = "missed" if missed[one] else "label"
            picture.truths.append(picture.mark(truths[one], style, caption))
        by_score = np.argsort(-matches.scores, kind="stable")
        for one in by_score[shown[by_score]][:_MOST_BOXES]:
            name, kind = evaluation.classes[matches.class_ids[one]].name, errors.kinds[one]
            style = "right" if kind == RIGHT else Kind(kind).name.lower()
            caption = f"{name} {matches.scores[one]:.2f}"
            picture.predictions.append(picture.mark(matches.detections[one], style, caption))


def _view_around(box: Sequence[float]) -> Viewport:
    x, y, w, h = box
    if max(w, h) > _SMALL:
        return _WHOLE
    size = max(_VIEW * max(w, h), _SMALL)
    left, top = (min(max(centre - size / 2, 0), 1 - size) for centre in (x, y))
    return left, top, size


def _thumbnail(image: Pixels, view: Viewport) -> tuple[int, int, str]:
    """Return the width, height and data: URL of that part of the image."""
    (left, top, size), (height, width) = view, image.shape[:2]
    part = image[int(top * height) :, int(left * width) :]
    part = part[: max(round(size * height), 1), : max(round(size * width), 1)]
    across, down = (max(round(side * SIDE / max(width, height)), 1) for side in (width, height))
    shrinking = across < part.shape[1]
    small = cv2.resize(
        part[:, :, ::-1],
        (across, down),
        interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_LINEAR,
    )
    jpeg = cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, _QUALITY])[1]
    return across, down, f"data:image/jpeg;base64,{base64.b64encode(jpeg.tobytes()).decode()}"
