"""What scripts hold in the place of Darknet's pointer to a network."""

from __future__ import annotations

import ctypes
from typing import NamedTuple

import numpy as np

from darknetpy.compat import c_types
from darknetpy.compat.c_types import IMAGE, Floats, resized
from darknetpy.compat.c_values import wrong_argument
from darknetpy.errors import DarknetError
from darknetpy.infer.backends.stages import Batch, to_host
from darknetpy.infer.graph import ROWS
from darknetpy.infer.plan import compile
from darknetpy.infer.predict import frame_of, letter_box_size
from darknetpy.model.model import Model

Colour = tuple[int, ...]


class NetworkHandle:
    """The handle of a network. Like Darknet's, it remembers its last prediction."""

    def __init__(self, model: Model, batch: int) -> None:
        self.spec, self.names, self.batch = model.spec, model.names, batch
        self.channels, self.height, self.width = model.spec.net.shape
        self._forward = forward = compile(model)
        if heads := model.spec.heads:  # scripts predict once, and then ask for boxes many times
            inputs = model.spec.outputs
            self._decode = compile(model, [ROWS], inputs=inputs, sharing=forward)
            self._last_head = compile(model, [heads[-1].index], inputs=inputs[-1:], sharing=forward)
        self._outputs: list[Batch] = []
        self.skipped_classes: set[int] = set()

    def run(self, images: Floats) -> None:
        self._outputs = self._forward(images)

    def run_on(self, image: IMAGE) -> None:
        c_types.require_image("image", image)
        if image.c < self.channels:
            raise DarknetError(f"the network needs {self.channels} channels, not {image.c}")
        planes = c_types.planes_of(image)[: self.channels]  # Darknet reads no further either
        self.run(resized(planes, self.width, self.height)[None])

    def last_output(self) -> ctypes.Array[ctypes.c_float]:
        x = self._outputs[-1]
        return c_types.c_floats(to_host(self._last_head(x)[0] if self.spec.heads else x))

    def detections(
        self, w: int, h: int, thresh: float, hier: float, relative: int, letter: int
    ) -> list[ctypes.Array[c_types.DETECTION]]:
        """Return an array of DETECTION for each image of the last prediction."""
        classes = self.spec.last_head.classes
        if not self._outputs:
            return [c_types.detections_of(np.zeros((0, 5 + classes), np.float32))]
        if letter and not (w and h):
            raise DarknetError(f"a letter box needs the image's size, not {w}x{h}")
        size = self.width, self.height
        frame = frame_of(*(letter_box_size(w, h, *size) if letter else size), *size)
        frames = np.array([frame] * len(self._outputs[0]), np.float32)
        (batch,) = self._decode(*self._outputs, threshold=thresh, hier_thresh=hier, frames=frames)
        found = [rows[rows[:, 4] > 0] for rows in to_host(batch)]
        for rows in found:
            rows[:, [5 + class_id for class_id in self.skipped_classes if class_id < classes]] = 0
            rows[:, :4] *= 1 if relative else np.array([w, h, w, h], np.float32)
        return [c_types.detections_of(rows[np.isfinite(rows).all(1)]) for rows in found]


class LoadedNetwork(NamedTuple):
    """What `load_network` returns. It also serves as the network, as in hank-ai's scripts."""

    network: NetworkHandle
    class_names: list[str]
    class_colors: dict[str, Colour]


def as_handle(net: object) -> NetworkHandle:
    """Return the handle in a script's argument, which may be all that `load_network` returned."""
    handle = net.network if isinstance(net, LoadedNetwork) else net
    if not isinstance(handle, NetworkHandle):
        raise wrong_argument("net", net, "a network from load_network or load_net")
    return handle
