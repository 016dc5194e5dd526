"""The network functions of Darknet's library."""

from __future__ import annotations

import ctypes
import logging
from typing import Any

from darknetpy.compat import c_library, c_types
from darknetpy.compat.c_images import letterbox_image
from darknetpy.compat.c_types import DETNUMPAIR, IMAGE, METADATA, Detections, Floats
from darknetpy.compat.c_values import AnyPath, as_count, as_float, as_int, as_path, wrong_argument
from darknetpy.compat.handle import NetworkHandle, as_handle
from darknetpy.errors import DarknetError
from darknetpy.formats.datafile import read_data
from darknetpy.formats.names import read_names
from darknetpy.layers.head import PLAIN_NMS
from darknetpy.model.classes import settle_names
from darknetpy.model.loading import load_model
from darknetpy.ops import host

_POINTERS = ctypes.Array, ctypes._Pointer, ctypes.c_void_p
_REFERENCE: Any = type(ctypes.byref(ctypes.c_int()))


def load_net_custom(cfg: AnyPath, weights: AnyPath, clear: int, batch: int) -> NetworkHandle:
    as_int("clear", clear)
    batch = as_int("batch", batch)
    model = load_model(as_path("cfg", cfg), as_path("weights", weights), c_library.settings.device)
    if model.tile_scales:
        logging.getLogger(__name__).warning("%s", model.tiles_advice)
    if c_library.settings.verbose:
        c_library.report(model.spec.table())
    return NetworkHandle(model, max(batch, 1))


def load_net(cfg: AnyPath, weights: AnyPath, clear: int = 0) -> NetworkHandle:
    return load_net_custom(cfg, weights, clear, 1)


def read_class_names(data_file: AnyPath, net: NetworkHandle | None = None) -> list[str]:
    """Return the names that a .data file gives, or the network's own if those misfit it."""
    data = read_data(as_path("data_file", data_file))
    path = data.file("labels" if "labels" in data and "names" not in data else "names")
    if net is None:
        return read_names(path, data.integer("classes", 0) or None)
    return list(settle_names(net.names, path, net.spec.classes) or ())


def load_meta(data_file: AnyPath) -> METADATA:
    names = [name.encode() for name in read_class_names(data_file)]
    return METADATA(len(names), (ctypes.c_char_p * len(names))(*names))


def network_width(net: NetworkHandle) -> int:
    return as_handle(net).width


def network_height(net: NetworkHandle) -> int:
    return as_handle(net).height


def network_dimensions(net: NetworkHandle, *targets: Any) -> tuple[int, int, int]:
    """Return the width, height and channels. hank-ai's scripts also give three c_int to fill."""
    net = as_handle(net)
    sizes = net.width, net.height, net.channels
    for target, size in zip(targets, sizes, strict=False):
        _store(size, target)
    return sizes


def add_skipped_class(net: NetworkHandle, class_id: int) -> None:
    """Give this class a score of 0 in all the network's detections from now on."""
    as_handle(net).skipped_classes.add(as_count("class_id", class_id))


def del_skipped_class(net: NetworkHandle, class_id: int) -> None:
    as_handle(net).skipped_classes.discard(as_count("class_id", class_id))


def clear_skipped_classes(net: NetworkHandle) -> None:
    as_handle(net).skipped_classes.clear()


def network_predict(net: NetworkHandle, data: Any) -> ctypes.Array[ctypes.c_float]:
    """Run the batch of planar images at a pointer, and return the last layer's output."""
    net = as_handle(net)
    is_address = isinstance(data, int) and 2**16 <= data < 2**64  # as `array.ctypes.data` is
    if not (is_address or (isinstance(data, _POINTERS) and data)):
        raise wrong_argument("data", data, "a ctypes pointer to floats")
    net.run(c_types.floats_at(data, (net.batch, net.channels, net.height, net.width)))
    return net.last_output()


def predict_image(net: NetworkHandle, image: IMAGE) -> ctypes.Array[ctypes.c_float]:
    net = as_handle(net)
    net.run_on(image)
    net.batch = 1
    return net.last_output()


def predict_image_letterbox(net: NetworkHandle, image: IMAGE) -> ctypes.Array[ctypes.c_float]:
    net = as_handle(net)
    return predict_image(net, letterbox_image(image, net.width, net.height))


def get_network_boxes(
    net: NetworkHandle, w: int, h: int, thresh: float, hier: float, map: Any, relative: int,
    num: Any, letter: int = 0,
) -> ctypes.Array[c_types.DETECTION]:  # fmt: skip
    """Return an array of DETECTION for the last prediction, and store its length in `num`."""
    detections = _decode(as_handle(net), w, h, thresh, hier, relative, letter)[0]
    if num is not None:
        _store(len(detections), num)
    return detections


def make_network_boxes(
    net: NetworkHandle, thresh: float = 0.0, num: Any = None
) -> ctypes.Array[c_types.DETECTION]:
    net = as_handle(net)
    return get_network_boxes(net, net.width, net.height, thresh, 0.5, None, 1, num)


def network_predict_batch(
    net: NetworkHandle, image: IMAGE, batch_size: int, w: int, h: int, thresh: float,
    hier: float, map: Any, relative: int, letter: int,
) -> ctypes.Array[DETNUMPAIR]:  # fmt: skip
    """Return an array of DETNUMPAIR. `image.data` holds the batch, at the network's size."""
    net, batch_size = as_handle(net), as_count("batch_size", batch_size)
    c_types.require_image("image", image)
    net.run(c_types.floats_at(image.data, (batch_size, net.channels, net.height, net.width)))
    found = _decode(net, w, h, thresh, hier, relative, letter)
    return (DETNUMPAIR * batch_size)(*(DETNUMPAIR(len(boxes), boxes) for boxes in found))


def do_nms_sort(detections: Detections, total: int, classes: int, thresh: float) -> None:
    """Run NMS class by class, on plain IoU. The scores of suppressed boxes become 0."""
    total, thresh = _nms_arguments(detections, total, classes, thresh)
    if total:
        rows = c_types.rows_of(detections, total)
        rows[:, 5:] = _nms_scores(rows, thresh)
        c_types.store_scores(detections, rows)


def do_nms_obj(detections: Detections, total: int, classes: int, thresh: float) -> None:
    """Run NMS by objectness, whatever the class."""
    total, thresh = _nms_arguments(detections, total, classes, thresh)
    if total:
        rows = c_types.rows_of(detections, total)
        rows[:, 4:] *= _nms_scores(rows[:, [0, 1, 2, 3, 4, 4]], thresh) > 0
        c_types.store_scores(detections, rows)


def _decode(
    net: NetworkHandle, w: int, h: int, thresh: float, hier: float, relative: int, letter: int
) -> list[ctypes.Array[c_types.DETECTION]]:
    return net.detections(
        as_count("w", w), as_count("h", h), as_float("thresh", thresh), as_float("hier", hier),
        as_int("relative", relative), as_int("letter", letter),
    )  # fmt: skip


def _nms_arguments(
    detections: Detections, total: int, classes: int, thresh: float
) -> tuple[int, float]:
    """Check all four, and return `total` and `thresh`. Each detection knows its own classes."""
    c_types.require_detections(detections)
    as_int("classes", classes)
    return as_count("total", total), as_float("thresh", thresh)


def _store(number: int, target: Any) -> None:
    """Write to a c_int, or through a pointer to one."""
    if isinstance(target, ctypes.c_int):
        target.value = number
    elif isinstance(target, c_types.IntPtr | ctypes.Array | _REFERENCE):
        ctypes.cast(target, c_types.IntPtr)[0] = number
    else:
        raise DarknetError(f"a number is returned through pointer(c_int(0)), not {target!r}")


def _nms_scores(rows: Floats, limit: float) -> Floats:
    return host.nms(rows[None], limit, PLAIN_NMS)[0]


def nothing_to_do(*arguments: object) -> None:
    """Python frees the memory, the CPU needs no set-up, and no layer has a state to reset."""
