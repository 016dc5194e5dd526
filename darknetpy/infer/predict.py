"""From images to boxes: Darknet's resize, the forward pass, decoding and NMS."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darknetpy.infer.backends.stages import Batch, Plan, to_host
from darknetpy.infer.graph import BOXES, ROWS, STATISTICS
from darknetpy.infer.plan import compile
from darknetpy.model.model import Model
from darknetpy.ops.host import Floats

NMS_LIMIT = 0.45


class ResizedImage(NamedTuple):
    """An image at the network's size."""

    pixels: Batch  # (height, width, channels), on the plan's device
    frame: tuple[float, float, float, float]  # left, top, width, height of the image, as fractions


class RawDetections(NamedTuple):
    """One image's boxes after NMS, in the order in which Darknet leaves them."""

    boxes: NDArray[np.float32]  # centre x, centre y, width, height, as fractions of the image
    objectness: NDArray[np.float32]
    scores: NDArray[np.float32]  # (boxes, classes), zero where too low or suppressed


class Predictor:
    """Detects with a model: it fits images to the network, and calls a plan."""

    def __init__(self, model: Model, letter_box: bool = False, hier_thresh: float = 0.5) -> None:
        self.model = model
        self.spec, self.device, self.head = model.spec, model.device, model.spec.last_head
        self.letter_box, self.hier_thresh = letter_box or self.spec.net.letter_box, hier_thresh
        self.channels, self.height, self.width = self.spec.net.shape
        self._plan = compile(model, [BOXES])
        self._plans: dict[tuple[int, ...], Plan] = {(BOXES,): self._plan}

    def __reduce__(self) -> tuple[type[Predictor], tuple[Model, bool, float]]:
        """Pickles the model, from which the plan is made again for the CPU that unpickles it."""
        return Predictor, (self.model, self.letter_box, self.hier_thresh)

    def __call__(
        self, images: Sequence[NDArray[np.uint8]], threshold: float, nms: float = NMS_LIMIT
    ) -> list[RawDetections]:
        """Images are (height, width, channels), RGB or grey, of any sizes. `nms=0` keeps all."""
        return self.detect([self.fit(image) for image in images], threshold, nms)

    def fit(self, image: NDArray[np.uint8]) -> ResizedImage:
        height, width = self.height, self.width
        if self.letter_box:
            width, height = letter_box_size(image.shape[1], image.shape[0], width, height)
        left, top = (self.width - width) // 2, (self.height - height) // 2
        # The image lies at the floored offset, yet Darknet maps boxes back with the exact one.
        pixels = self._plan.resize(image, self.height, self.width, [left, top, width, height])
        return ResizedImage(pixels, frame_of(width, height, self.width, self.height))

    def detect(
        self,
        images: Sequence[ResizedImage],
        threshold: float,
        nms: float = NMS_LIMIT,
        sizes: Sequence[tuple[int, int]] | None = None,
    ) -> list[RawDetections]:
        """With each image's width and height in `sizes`, the boxes and NMS are in pixels."""
        units = None if sizes is None else np.tile(np.array(sizes, np.float32), 2)
        (boxes,) = self._run((BOXES,), images, threshold, nms, units=units)
        return detections_by_image(boxes, len(images))

    def detect_with_statistics(
        self, images: Sequence[ResizedImage], threshold: float, nms: float, truths: Floats
    ) -> tuple[list[RawDetections], Floats]:
        """Return the boxes, and STATISTICS for TRUTHS (see graph.py)."""
        boxes, statistics = self._run((BOXES, STATISTICS), images, threshold, nms, truths=truths)
        return detections_by_image(boxes, len(images)), statistics

    def rows(self, images: Sequence[ResizedImage], threshold: float) -> Floats:
        """Return every prediction before NMS, as ROWS (see graph.py)."""
        return self._run((ROWS,), images, threshold)[0]

    def _run(
        self,
        outputs: tuple[int, ...],
        images: Sequence[ResizedImage],
        threshold: float,
        nms: float = 0.0,
        units: Floats | None = None,
        truths: Floats | None = None,
    ) -> list[Floats]:
        if outputs not in self._plans:
            self._plans[outputs] = compile(self.model, outputs, sharing=self._plan)
        plan = self._plans[outputs]
        results = plan(
            plan.stack([image.pixels for image in images]),
            threshold=threshold,
            nms=nms,
            hier_thresh=self.hier_thresh,
            frames=np.array([image.frame for image in images], np.float32),
            units=units,
            truths=truths,
        )
        return [to_host(result) for result in results]


def detections_by_image(boxes: Floats, images: int) -> list[RawDetections]:
    """Split the table BOXES into each image's detections."""
    classes = (boxes.shape[1] - 6) // 2
    owners, rows, kept = boxes[:, 0], boxes[:, 1:-classes], boxes[:, -classes:]
    finite = np.isfinite(rows).all(1)  # untrained weights overflow, which is no box
    found = []
    for image in range(images):
        own = np.flatnonzero((owners == image) & finite)
        order = own[_darknet_order(rows[own, 5:])]
        found.append(RawDetections(rows[order, :4], rows[order, 4], kept[order]))
    return found


def letter_box_size(across: int, down: int, width: int, height: int) -> tuple[int, int]:
    """The size at which an image of `across` x `down` fits into `width` x `height`."""
    if width * down < height * across:
        return width, max(down * width // across, 1)
    return max(across * height // down, 1), height


def frame_of(across: int, down: int, width: int, height: int) -> tuple[float, float, float, float]:
    """`ResizedImage.frame` for an image of `across` x `down`, centred in `width` x `height`."""
    return (width - across) / 2 / width, (height - down) / 2 / height, across / width, down / height


def _darknet_order(scores: NDArray[np.float32]) -> NDArray[np.intp]:
    """Darknet's NMS sorts by each class in turn, so the last class decides first.

    Scores are not negative, so their inverted big-endian bytes sort from high to low.
    """
    keys = np.ascontiguousarray(~scores.view(np.uint32)[:, ::-1], dtype=">u4")
    return np.argsort(keys.view(f"S{4 * scores.shape[1]}")[:, 0], kind="stable")
