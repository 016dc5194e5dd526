"""From images to boxes: Darknet's resize, the forward pass, decoding and NMS."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from darknetpy.layers.context import Context
from darknetpy.model.network import Network
from darknetpy.ops.cuda.graph import Replayer
from darknetpy.ops.resize import resize_image
from darknetpy.ops.runtime import native
from darknetpy.ops.suppress import suppress

NMS_LIMIT = 0.45


class Fitted(NamedTuple):
    """An image at the network's size."""

    pixels: Tensor  # (height, width, channels)
    frame: tuple[float, float, float, float]  # left, top, width, height of the image, as fractions


class Found(NamedTuple):
    """One image's boxes after NMS, in the order in which Darknet leaves them."""

    boxes: NDArray[np.float32]  # centre x, centre y, width, height, as fractions of the image
    objectness: NDArray[np.float32]
    scores: NDArray[np.float32]  # (boxes, classes), zero where too low or suppressed


class Predictor:
    """Detects with a network's weights as they are when it is made."""

    def __init__(
        self, network: Network, letter_box: bool = False, hier_thresh: float = 0.5
    ) -> None:
        self.network = network
        self.head = network.spec.last_head
        self.letter_box = letter_box or network.spec.net.letter_box
        self.channels, self.height, self.width = network.spec.net.shape
        self.context = Context(
            input_size=(self.width, self.height), seen=network.seen, hier_thresh=hier_thresh
        )
        self.plan = network.for_inference()
        self.replayer = Replayer("Detection", network.device)

    def __call__(
        self, images: Sequence[NDArray[np.uint8]], threshold: float, nms: float = NMS_LIMIT
    ) -> list[Found]:
        """Images are (height, width, channels), RGB or grey, of any sizes."""
        fitted = [self.fit(image) for image in images]

        def search(batch: Tensor, frames: Tensor) -> list[Tensor]:
            rows = self._rows(self.plan(batch), frames, threshold)
            return [rows, self._kept(rows, nms)]

        inputs = _batch_of(fitted), self._frames_of(fitted)
        if not native.runs(suppress.name, self.network.device):  # its twin cannot be replayed
            return _on_host(*search(*inputs))
        return _on_host(*self.replayer((threshold, nms, self.context.hier_thresh), search, *inputs))

    def fit(self, image: NDArray[np.uint8]) -> Fitted:
        height, width = self.height, self.width
        if self.letter_box:
            width, height = letter_box_size(image.shape[1], image.shape[0], width, height)
        left, top = (self.width - width) // 2, (self.height - height) // 2
        source = torch.from_numpy(np.require(image, requirements=["C", "W"])).to(
            self.network.device
        )
        # The image lies at the floored offset, yet Darknet maps boxes back with the exact one.
        pixels = resize_image(source, self.height, self.width, [left, top, width, height])
        return Fitted(pixels, frame_of(width, height, self.width, self.height))

    def forward(self, fitted: Sequence[Fitted]) -> list[Tensor]:
        return self.plan(_batch_of(fitted))

    def decode(self, outputs: list[Tensor], fitted: Sequence[Fitted], threshold: float) -> Tensor:
        """The rows of `ops.heads.head_decode`, head after head."""
        return self._rows(outputs, self._frames_of(fitted), threshold)

    def select(self, rows: Tensor, nms: float = NMS_LIMIT) -> list[Found]:
        """Suppress overlapping boxes, unless `nms` is 0, and bring the rest to the host."""
        return _on_host(rows, self._kept(rows, nms))

    def _frames_of(self, fitted: Sequence[Fitted]) -> Tensor:
        frames = torch.tensor([one.frame for one in fitted], dtype=torch.float32)
        return frames.to(self.network.device)

    def _rows(self, outputs: list[Tensor], frames: Tensor, threshold: float) -> Tensor:
        rows = [
            head.decode(self.network.layers[head.index], self.context, x, frames, threshold)
            for head, x in zip(self.network.spec.heads, outputs, strict=True)
        ]
        return rows[0] if len(rows) == 1 else torch.cat(rows, 1)

    def _kept(self, rows: Tensor, nms: float) -> Tensor:
        return suppress(rows, nms, self.head.nms_exponent) if nms else rows[..., 5:]


def _batch_of(fitted: Sequence[Fitted]) -> Tensor:
    pixels = [one.pixels for one in fitted]
    return (pixels[0][None] if len(pixels) == 1 else torch.stack(pixels)).permute(0, 3, 1, 2)


def _on_host(rows: Tensor, kept: Tensor) -> list[Found]:
    images, survivors = (kept.amax(-1) > 0).nonzero(as_tuple=True)
    before = rows[images, survivors].cpu().numpy()
    after = kept[images, survivors].cpu().numpy()
    sound = np.isfinite(before).all(1)  # untrained weights overflow, which is no box
    owners = images.cpu().numpy()
    found = []
    for image in range(len(rows)):
        own = np.flatnonzero((owners == image) & sound)
        order = own[_darknet_order(before[own, 5:])]
        found.append(Found(before[order, :4], before[order, 4], after[order]))
    return found


def letter_box_size(across: int, down: int, width: int, height: int) -> tuple[int, int]:
    """The size at which an image of `across` x `down` fits into `width` x `height`."""
    if width * down < height * across:
        return width, max(down * width // across, 1)
    return max(across * height // down, 1), height


def frame_of(across: int, down: int, width: int, height: int) -> tuple[float, float, float, float]:
    """`Fitted.frame` for an image of `across` x `down` in the middle of `width` x `height`."""
    return (width - across) / 2 / width, (height - down) / 2 / height, across / width, down / height


def _darknet_order(scores: NDArray[np.float32]) -> NDArray[np.intp]:
    """Darknet's NMS sorts by each class in turn, so the last class decides first.

    Scores are not negative, so their inverted big-endian bytes sort from high to low.
    """
    keys = np.ascontiguousarray(~scores.view(np.uint32)[:, ::-1], dtype=">u4")
    return np.argsort(keys.view(f"S{4 * scores.shape[1]}")[:, 0], kind="stable")
