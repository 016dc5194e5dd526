"""The network functions of Darknet's library."""

from __future__ import annotations

import ctypes
import os
from typing import Any

from darknetpy.compat import c_library, c_types
from darknetpy.compat.arguments import (
    AnyPath,
    Count,
    DetectionArray,
    FloatPointer,
    checks_arguments,
)
from darknetpy.compat.c_images import letterbox_image
from darknetpy.compat.c_types import DETNUMPAIR, IMAGE, METADATA, Floats
from darknetpy.compat.handle import NetworkHandle
from darknetpy.errors import DarknetError
from darknetpy.formats.datafile import read_data
from darknetpy.formats.names import read_names
from darknetpy.layers.head import PLAIN_NMS
from darknetpy.machine import compute_threads
from darknetpy.model.loading import load_model
from darknetpy.ops import host

_REFERENCE: Any = type(ctypes.byref(ctypes.c_int()))


@checks_arguments
def load_net_custom(cfg: AnyPath, weights: AnyPath, clear: int, batch: int) -> NetworkHandle:
    model = load_model(os.fsdecode(cfg), os.fsdecode(weights), c_library.settings.device)
    if c_library.settings.verbose:
        c_library.report(model.spec.table())
    return NetworkHandle(model, max(batch, 1))


@checks_arguments
def load_net(cfg: AnyPath, weights: AnyPath, clear: int = 0) -> NetworkHandle:
    return load_net_custom(cfg, weights, clear, 1)


@checks_arguments
def read_class_names(data_file: AnyPath, classes: int | None = None) -> list[str]:
    data = read_data(os.fsdecode(data_file))
    path = data.file("labels" if "labels" in data and "names" not in data else "names")
    return read_names(path, classes or data.integer("classes", 0) or None, extra_ok=True)


@checks_arguments
def load_meta(data_file: AnyPath) -> METADATA:
    names = [name.encode() for name in read_class_names(data_file)]
    return METADATA(len(names), (ctypes.c_char_p * len(names))(*names))


@checks_arguments
def network_width(net: NetworkHandle) -> int:
    return net.width


@checks_arguments
def network_height(net: NetworkHandle) -> int:
    return net.height


@checks_arguments
def network_dimensions(net: NetworkHandle, *targets: Any) -> tuple[int, int, int]:
    """Return the width, height and channels. hank-ai's scripts also give three c_int to fill."""
    sizes = net.width, net.height, net.channels
    for target, size in zip(targets, sizes, strict=False):
        _store(size, target)
    return sizes


@checks_arguments
def add_skipped_class(net: NetworkHandle, class_id: Count) -> None:
    """Give this class a score of 0 in all the network's detections from now on."""
    net.skipped_classes.add(class_id)


@checks_arguments
def del_skipped_class(net: NetworkHandle, class_id: Count) -> None:
    net.skipped_classes.discard(class_id)


@checks_arguments
def clear_skipped_classes(net: NetworkHandle) -> None:
    net.skipped_classes.clear()


@checks_arguments
def network_predict(net: NetworkHandle, data: FloatPointer) -> Any:
    """Run the batch of planar images at a pointer, and return the last layer's output."""
    net.run(c_types.floats_at(data, (net.batch, net.channels, net.height, net.width)))
    return net.last_output()


@checks_arguments
def predict_image(net: NetworkHandle, image: IMAGE) -> Any:
    net.batch = 1
    net.run_on(image)
    return net.last_output()


@checks_arguments
def predict_image_letterbox(net: NetworkHandle, image: IMAGE) -> Any:
    return predict_image(net, letterbox_image(image, net.width, net.height))


@checks_arguments
def get_network_boxes(
    net: NetworkHandle, w: Count, h: Count, thresh: float, hier: float, map: Any, relative: int,
    num: Any, letter: int = 0,
) -> Any:  # fmt: skip
    """An array of DETECTION for the last prediction. Its length goes to the pointer `num`."""
    detections = net.detections(w, h, thresh, hier, relative, letter)[0]
    if num is not None:
        _store(len(detections), num)
    return detections


@checks_arguments
def make_network_boxes(net: NetworkHandle, thresh: float = 0.0, num: Any = None) -> Any:
    return get_network_boxes(net, net.width, net.height, thresh, 0.5, None, 1, num)


@checks_arguments
def network_predict_batch(
    net: NetworkHandle, image: IMAGE, batch_size: Count, w: Count, h: Count, thresh: float,
    hier: float, map: Any, relative: int, letter: int,
) -> Any:  # fmt: skip
    """An array of DETNUMPAIR. `image.data` holds `batch_size` images of the network's size."""
    net.run(c_types.floats_at(image.data, (batch_size, net.channels, net.height, net.width)))
    found = net.detections(w, h, thresh, hier, relative, letter)
    return (DETNUMPAIR * batch_size)(*(DETNUMPAIR(len(own), own) for own in found))


@checks_arguments
def do_nms_sort(detections: DetectionArray, total: Count, classes: int, thresh: float) -> None:
    """Run NMS class by class, on plain IoU. The scores of suppressed boxes become 0."""
    if total:
        rows = c_types.rows_of(detections, total)
        rows[:, 5:] = _suppressed(rows, thresh)
        c_types.store_scores(detections, rows)


@checks_arguments
def do_nms_obj(detections: DetectionArray, total: Count, classes: int, thresh: float) -> None:
    """Run NMS by objectness, whatever the class."""
    if total:
        rows = c_types.rows_of(detections, total)
        rows[:, 4:] *= _suppressed(rows[:, [0, 1, 2, 3, 4, 4]], thresh) > 0
        c_types.store_scores(detections, rows)


def _store(number: int, target: Any) -> None:
    """Write to a c_int, or through a pointer to one."""
    if isinstance(target, ctypes.c_int):
        target.value = number
    elif isinstance(target, c_types.IntPtr | ctypes.Array | _REFERENCE):
        ctypes.cast(target, c_types.IntPtr)[0] = number
    else:
        raise DarknetError(f"a number is returned through pointer(c_int(0)), not {target!r}")


def _suppressed(rows: Floats, limit: float) -> Floats:
    return host.nms(rows[None], limit, PLAIN_NMS, compute_threads())[0]


def nothing_to_do(*arguments: object) -> None:
    """Python frees the memory, the CPU needs no set-up, and no layer has a state to reset."""
