"""What scripts hold in the place of Darknet's pointer to a network."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from darknetpy.compat import c_types
from darknetpy.compat.c_types import IMAGE, Floats, resized
from darknetpy.compat.c_values import wrong_argument
from darknetpy.errors import DarknetError
from darknetpy.infer.on_arrays import ops_for
from darknetpy.infer.plan import make_plan
from darknetpy.infer.predict import frame_of, letter_box_size
from darknetpy.layers.context import Context
from darknetpy.model.model import Model

Colour = tuple[int, ...]


class NetworkHandle:
    """The handle of a network. Like Darknet's, it remembers its last prediction."""

    def __init__(self, model: Model, batch: int) -> None:
        self.spec, self.batch = model.spec, batch
        self.channels, self.height, self.width = model.spec.net.shape
        self._plan, self._ops = make_plan(model), ops_for(model)
        self._context = Context(input_size=(self.width, self.height), seen=model.seen)
        self._outputs: list[Any] = []
        self.skipped_classes: set[int] = set()

    def run(self, images: Floats) -> None:
        self._outputs = self._plan(self._ops.to_device(images))

    def run_on(self, image: IMAGE) -> None:
        c_types.require_image("image", image)
        if image.c < self.channels:
            raise DarknetError(f"the network needs {self.channels} channels, not {image.c}")
        planes = c_types.planes_of(image)[: self.channels]  # Darknet reads no further either
        self.run(resized(planes, self.width, self.height)[None])

    def last_output(self) -> Any:
        x = self._outputs[-1]
        if self.spec.heads:
            return c_types.c_floats(self._ops.head_output(self._context, self.spec.last_head, x))
        return c_types.c_floats(self._ops.to_host(x))

    def detections(
        self, w: int, h: int, thresh: float, hier: float, relative: int, letter: int
    ) -> list[Any]:
        """Return an array of DETECTION for each image of the last prediction."""
        classes = self.spec.last_head.classes
        if not self._outputs:
            return [c_types.detections_of(np.zeros((0, 5 + classes), np.float32))]
        size = self.width, self.height
        frame = frame_of(*(letter_box_size(w, h, *size) if letter else size), *size)
        frames = self._ops.to_device(np.array([frame] * len(self._outputs[0]), np.float32))
        context = self._context._replace(hier_thresh=hier)
        rows = self._ops.to_host(self._ops.decode(context, self._outputs, frames, thresh))
        found = [own[own[:, 4] > 0] for own in rows]
        for own in found:
            own[:, [5 + one for one in self.skipped_classes if one < classes]] = 0
            own[:, :4] *= 1 if relative else np.array([w, h, w, h], np.float32)
        return [c_types.detections_of(own[np.isfinite(own).all(1)]) for own in found]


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
