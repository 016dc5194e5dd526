"""The network functions of Darknet's library."""

from __future__ import annotations

import ctypes
import os
from typing import Any

import numpy as np

from darknetpy.compat import c_types
from darknetpy.compat.c_images import letterbox_image, resized
from darknetpy.compat.c_types import DETNUMPAIR, IMAGE, METADATA, Floats
from darknetpy.errors import DarknetError
from darknetpy.formats.datafile import read_data
from darknetpy.formats.files import StrPath
from darknetpy.formats.names import read_names
from darknetpy.infer.on_arrays import ops_for
from darknetpy.infer.plan import make_plan
from darknetpy.infer.predict import frame_of, letter_box_size
from darknetpy.layers.context import Context
from darknetpy.layers.head import PLAIN_NMS
from darknetpy.machine import compute_threads
from darknetpy.model.loading import open_model
from darknetpy.model.model import Model
from darknetpy.ops.host import suppress

_gpu: int | str | None = None


class NetworkHandle:
    """The handle of a network. Like Darknet's, it remembers its last prediction."""

    def __init__(self, model: Model, batch: int) -> None:
        self.spec, self.batch = model.spec, batch
        self.channels, self.height, self.width = model.spec.net.shape
        self._plan, self._ops = make_plan(model), ops_for(model)
        self._context = Context(input_size=(self.width, self.height), seen=model.seen)
        self._outputs: list[Any] = []

    def run(self, images: Floats) -> None:
        self._outputs = self._plan(self._ops.to_device(images))

    def run_on(self, image: IMAGE) -> None:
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
        """For each image of the last prediction."""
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
            own[:, :4] *= 1 if relative else np.array([w, h, w, h], np.float32)
        return [c_types.detections_of(own[np.isfinite(own).all(1)]) for own in found]


def set_gpu(index: int) -> None:
    """For the networks that are loaded from now on. Below 0 means the CPU."""
    global _gpu
    _gpu = "cpu" if index < 0 else index


def load_net_custom(
    cfg: StrPath | bytes, weights: StrPath | bytes, clear: int, batch: int
) -> NetworkHandle:
    model = open_model(os.fsdecode(cfg), os.fsdecode(weights), _gpu)
    return NetworkHandle(model, max(batch, 1))


def load_net(cfg: StrPath | bytes, weights: StrPath | bytes, clear: int = 0) -> NetworkHandle:
    return load_net_custom(cfg, weights, clear, 1)


def read_class_names(data_file: StrPath | bytes, classes: int | None = None) -> list[str]:
    data = read_data(os.fsdecode(data_file))
    path = data.file("labels" if "labels" in data and "names" not in data else "names")
    return read_names(path, classes or data.integer("classes", 0) or None, extra_ok=True)


def load_meta(data_file: StrPath | bytes) -> METADATA:
    names = [name.encode() for name in read_class_names(data_file)]
    return METADATA(len(names), (ctypes.c_char_p * len(names))(*names))


def network_width(net: NetworkHandle) -> int:
    return net.width


def network_height(net: NetworkHandle) -> int:
    return net.height


def network_dimensions(net: NetworkHandle) -> tuple[int, int, int]:
    return net.width, net.height, net.channels


def network_predict(net: NetworkHandle, data: Any) -> Any:
    """From a pointer to the network's batch of planar images, to the last layer's output."""
    net.run(c_types.floats_at(data, (net.batch, net.channels, net.height, net.width)))
    return net.last_output()


def predict_image(net: NetworkHandle, image: IMAGE) -> Any:
    net.batch = 1
    net.run_on(image)
    return net.last_output()


def predict_image_letterbox(net: NetworkHandle, image: IMAGE) -> Any:
    return predict_image(net, letterbox_image(image, net.width, net.height))


def get_network_boxes(
    net: NetworkHandle, w: int, h: int, thresh: float, hier: float, map: Any, relative: int,
    num: Any, letter: int = 0,
) -> Any:  # fmt: skip
    """An array of DETECTION for the last prediction. Its length goes to the pointer `num`."""
    detections = net.detections(w, h, thresh, hier, relative, letter)[0]
    if num is not None:
        ctypes.cast(num, c_types.IntPtr)[0] = len(detections)
    return detections


def make_network_boxes(net: NetworkHandle, thresh: float = 0.0, num: Any = None) -> Any:
    return get_network_boxes(net, net.width, net.height, thresh, 0.5, None, 1, num)


def network_predict_batch(
    net: NetworkHandle, image: IMAGE, batch_size: int, w: int, h: int, thresh: float, hier: float,
    map: Any, relative: int, letter: int,
) -> Any:  # fmt: skip
    """An array of DETNUMPAIR. `image.data` holds `batch_size` images of the network's size."""
    net.run(c_types.floats_at(image.data, (batch_size, net.channels, net.height, net.width)))
    found = net.detections(w, h, thresh, hier, relative, letter)
    return (DETNUMPAIR * batch_size)(*(DETNUMPAIR(len(own), own) for own in found))


def do_nms_sort(detections: Any, total: int, classes: int, thresh: float) -> None:
    """Class by class, on plain IoU. The scores of suppressed boxes become 0."""
    if total:
        rows = c_types.rows_of(detections, total)
        rows[:, 5:] = _suppressed(rows, thresh)
        c_types.store_scores(detections, rows)


def do_nms_obj(detections: Any, total: int, classes: int, thresh: float) -> None:
    """By objectness, whatever the class."""
    if total:
        rows = c_types.rows_of(detections, total)
        rows[:, 4:] *= _suppressed(rows[:, [0, 1, 2, 3, 4, 4]], thresh) > 0
        c_types.store_scores(detections, rows)


def _suppressed(rows: Floats, limit: float) -> Floats:
    return suppress(rows[None], limit, PLAIN_NMS, compute_threads())[0]


def nothing_to_do(*arguments: object) -> None:
    """Python frees the memory, the CPU needs no set-up, and no layer has a state to reset."""
