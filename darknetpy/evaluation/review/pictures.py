"""The pictures of a review. Boxes are not drawn into them, so that names stay text."""

from __future__ import annotations

import base64
import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from darknetpy.data.media.images import Pixels, read_image
from darknetpy.data.sets.dataset import DetectionSet
from darknetpy.errors import DarknetError
from darknetpy.evaluation.average_precision import Matches, match_image
from darknetpy.evaluation.detector import MAP_THRESHOLD
from darknetpy.evaluation.evaluation import Evaluation
from darknetpy.evaluation.review.errors import RIGHT, Kind, sort_errors
from darknetpy.infer.predict import Predictor
from darknetpy.results.postprocess import PostprocessOptions

_SIDE = 600  # the longer side of a picture, in the units of its marks
_MOST_PIXELS = 1024  # on the longer side of its JPEG
_QUALITY = 70
_MOST_BOXES = 300  # on either side
_SMALL = 0.06  # a box of this share of the image or less also gets a close-up,
_VIEW = 4  # which is so many times its size
_MOST_CLOSE_UPS = 3  # of an image

Viewport = tuple[float, float, float]  # the left, top and size of the part shown, as fractions
_WHOLE = (0.0, 0.0, 1.0)


class Mark(NamedTuple):
    """A box, in a picture's units."""

    left: float
    top: float
    width: float
    height: float
    style: str  # "right", or the Kind of its error
    caption: str

    def shared_area(self, other: Mark) -> float:
        across = min(self.left + self.width, other.left + other.width) - max(self.left, other.left)
        down = min(self.top + self.height, other.top + other.height) - max(self.top, other.top)
        return max(across, 0) * max(down, 0)

    def overlap(self, other: Mark) -> float:
        """Return the area that they share, as a fraction of the larger one's."""
        larger = max(self.width * self.height, other.width * other.height, 1)
        return self.shared_area(other) / larger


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

    def frames(self, boxes: Iterable[Sequence[float]]) -> list[Mark]:
        """Place the findings' boxes, each with its letter."""
        return [self.mark(box, caption=_letter(number)) for number, box in enumerate(boxes)]

    def shows(self, mark: Mark) -> bool:
        return -mark.width < mark.left < self.width and -mark.height < mark.top < self.height


class Pictures:
    """Makes each picture once, however many parts of the page show it."""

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
        # An image's close-ups follow its whole picture, so one image at a time is enough to keep.
        self._detect = functools.lru_cache(1)(self._read_and_detect)

    def whole(self, index: int) -> Picture | None:
        """Return the picture of a whole image, or None if it cannot be read."""
        return self._picture(index, _WHOLE)

    def close_ups(
        self, index: int, boxes: Iterable[Sequence[float]]
    ) -> Iterator[tuple[str, Picture | None]]:
        """Yield the letter and the surroundings of the first few boxes that are small."""
        small = [(number, box) for number, box in enumerate(boxes) if max(box[2:4]) <= _SMALL]
        for number, box in small[:_MOST_CLOSE_UPS]:
            yield _letter(number), self._picture(index, _view_around(box))

    def _picture(self, index: int, view: Viewport) -> Picture | None:
        if (index, view) not in self.made:
            try:
                image, matches = self._detect(index)
            except DarknetError:
                return None
            picture = Picture(len(self.made), *_encode(image, view), view, [], [])
            self._add_boxes(picture, index, matches)
            self.made[index, view] = picture
        return self.made[index, view]

    def _read_and_detect(self, index: int) -> tuple[Pixels, Matches]:
        image = read_image(self._dataset.images[index], self._predictor.channels)
        (found,) = self._postprocess.detect(self._predictor, [image], MAP_THRESHOLD)
        difficult = self._difficult.truths(index) if self._difficult else None
        truths = self._dataset.truths(index)
        return image, match_image(found, truths, difficult, self._evaluation.iou_thresh)

    def _add_boxes(self, picture: Picture, index: int, matches: Matches) -> None:
        truths, evaluation = self._dataset.truths(index), self._evaluation
        errors = sort_errors(matches, truths, evaluation.iou_thresh)
        shown = matches.above(evaluation.thresh)
        missed = errors.missed(shown)
        for row in np.argsort(~missed, kind="stable")[:_MOST_BOXES]:
            caption = f"{row + 1}. {evaluation.classes[int(truths[row, 4])].name}"
            style = "missed" if missed[row] else "label"
            picture.truths.append(picture.mark(truths[row], style, caption))
        by_score = np.argsort(-matches.scores, kind="stable")
        for row in by_score[shown[by_score]][:_MOST_BOXES]:
            name, kind = evaluation.classes[matches.class_ids[row]].name, errors.kinds[row]
            style = "right" if kind == RIGHT else Kind(kind).name.lower()
            caption = f"{name} {matches.scores[row]:.2f}"
            picture.predictions.append(picture.mark(matches.detections[row], style, caption))


def _letter(number: int) -> str:
    """Return a finding's letter. An image has fewer findings than the alphabet has letters."""
    return chr(ord("A") + number)


def _view_around(box: Sequence[float]) -> Viewport:
    x, y, w, h = box
    size = max(_VIEW * max(w, h), _SMALL)
    left, top = (min(max(centre - size / 2, 0), 1 - size) for centre in (x, y))
    return left, top, size


def _encode(image: Pixels, view: Viewport) -> tuple[int, int, str]:
    """Return the width and height, in the marks' units, and the data: URL of that part."""
    (left, top, size), (height, width) = view, image.shape[:2]
    part = image[int(top * height) :, int(left * width) :, ::-1]
    part = part[: max(round(size * height), 1), : max(round(size * width), 1)]

    def fitted(longest: int) -> list[int]:
        return [max(round(side * longest / max(width, height)), 1) for side in (width, height)]

    if max(part.shape[:2]) > _MOST_PIXELS:
        part = cv2.resize(part, fitted(_MOST_PIXELS), interpolation=cv2.INTER_AREA).view(np.uint8)
    jpeg = cv2.imencode(".jpg", part, [cv2.IMWRITE_JPEG_QUALITY, _QUALITY])[1]
    across, down = fitted(_SIDE)
    return across, down, f"data:image/jpeg;base64,{base64.b64encode(jpeg.tobytes()).decode()}"
