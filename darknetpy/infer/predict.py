"""From images to boxes: Darknet's resize, the forward pass, decoding and NMS."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from darknetpy.infer.on_arrays import ops_for
from darknetpy.infer.plan import make_plan
from darknetpy.layers.context import Context
from darknetpy.model.model import ModelSource

NMS_LIMIT = 0.45


class ResizedImage(NamedTuple):
    """An image at the network's size."""

    pixels: Any  # (height, width, channels): a NumPy array, or a tensor on a GPU
    frame: tuple[float, float, float, float]  # left, top, width, height of the image, as fractions


class RawDetections(NamedTuple):
    """One image's boxes after NMS, in the order in which Darknet leaves them."""

    boxes: NDArray[np.float32]  # centre x, centre y, width, height, as fractions of the image
    objectness: NDArray[np.float32]
    scores: NDArray[np.float32]  # (boxes, classes), zero where too low or suppressed


class Predictor:
    """Detects with a Model, or with a Network's weights as they are when it is made.

    Between the steps, values are NumPy arrays on a CPU and tensors on a GPU; `ops` handles either.
    """

    def __init__(
        self, model: ModelSource, letter_box: bool = False, hier_thresh: float = 0.5
    ) -> None:
        self.model = model = model.snapshot()
        self.spec, self.device, self.head = model.spec, model.device, model.spec.last_head
        self.letter_box = letter_box or self.spec.net.letter_box
        self.channels, self.height, self.width = self.spec.net.shape
        self.context = Context(
            input_size=(self.width, self.height), seen=model.seen, hier_thresh=hier_thresh
        )
        self.plan, self.ops = make_plan(model), ops_for(model)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles the model, from which the plan is made again for the CPU that unpickles it."""
        return Predictor, (self.model, self.letter_box, self.context.hier_thresh)

    def __call__(
        self, images: Sequence[NDArray[np.uint8]], threshold: float, nms: float = NMS_LIMIT
    ) -> list[RawDetections]:
        """Images are (height, width, channels), RGB or grey, of any sizes."""
        fitted = [self.fit(image) for image in images]

        def search(batch: Any, frames: Any) -> list[Any]:
            rows = self.ops.decode(self.context, self.plan(batch), frames, threshold)
            return [rows, self._kept(rows, nms)]

        key = threshold, nms, self.context.hier_thresh
        inputs = self.ops.batch([one.pixels for one in fitted]), self._frames_of(fitted)
        return self._found(*self.ops.replay(key, search, *inputs))

    def fit(self, image: NDArray[np.uint8]) -> ResizedImage:
        height, width = self.height, self.width
        if self.letter_box:
            width, height = letter_box_size(image.shape[1], image.shape[0], width, height)
        left, top = (self.width - width) // 2, (self.height - height) // 2
        # The image lies at the floored offset, yet Darknet maps boxes back with the exact one.
        pixels = self.ops.resize(image, self.height, self.width, [left, top, width, height])
        return ResizedImage(pixels, frame_of(width, height, self.width, self.height))

    def forward(self, fitted: Sequence[ResizedImage]) -> list[Any]:
        """Each head's input."""
        return self.plan(self.ops.batch([one.pixels for one in fitted]))

    def decode(self, outputs: list[Any], fitted: Sequence[ResizedImage], threshold: float) -> Any:
        """Rows of x, y, w, h, objectness and scores, as (images, predictions, 5 + classes)."""
        return self.ops.decode(self.context, outputs, self._frames_of(fitted), threshold)

    def select(self, rows: Any, nms: float = NMS_LIMIT) -> list[RawDetections]:
        """Nms overlapping boxes, unless `nms` is 0, and bring the rest to the host."""
        return self._found(rows, self._kept(rows, nms))

    def _frames_of(self, fitted: Sequence[ResizedImage]) -> Any:
        return self.ops.to_device(np.array([one.frame for one in fitted], np.float32))

    def _kept(self, rows: Any, nms: float) -> Any:
        return self.ops.nms(rows, nms, self.head.nms_exponent) if nms else rows[..., 5:]

    def _found(self, rows: Any, *rest: Any) -> list[RawDetections]:
        owners, before, after = self.ops.survivors(rows, *rest)
        sound = np.isfinite(before).all(1)  # untrained weights overflow, which is no box
        found = []
        for image in range(len(rows)):
            own = np.flatnonzero((owners == image) & sound)
            order = own[_darknet_order(before[own, 5:])]
            found.append(RawDetections(before[order, :4], before[order, 4], after[order]))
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
