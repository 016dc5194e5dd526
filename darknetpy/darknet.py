"""Replaces Darknet's `darknet.py`: write `from darknetpy import darknet` for `import darknet`.

It has the names of AlexeyAB's wrapper, of his older one, and of hank-ai's. The functions that are
defined here are those that read the module's variables, as scripts expect.
"""

from __future__ import annotations

from collections.abc import Sequence
from ctypes import POINTER, c_char_p, c_float, c_int, pointer
from typing import Any

from darknetpy.compat import c_network, older_names, script_helpers
from darknetpy.compat.c_images import (
    copy_image_from_bytes,
    letterbox_image,
    load_image,
    make_image,
    rgbgr_image,
)
from darknetpy.compat.c_library import (
    set_gpu,
    set_output_stream,
    set_verbose,
    show_version_info,
    version_short,
    version_string,
)
from darknetpy.compat.c_network import (
    add_skipped_class,
    clear_skipped_classes,
    del_skipped_class,
    do_nms_obj,
    do_nms_sort,
    get_network_boxes,
    load_meta,
    load_net,
    load_net_custom,
    make_network_boxes,
    network_dimensions,
    network_height,
    network_predict,
    network_predict_batch,
    network_width,
    predict_image,
    predict_image_letterbox,
)
from darknetpy.compat.c_network import nothing_to_do as _nothing_to_do
from darknetpy.compat.c_types import (
    BOX,
    DETECTION,
    DETNUMPAIR,
    IMAGE,
    METADATA,
    DETECTIONPtr,
    DETNUMPAIRPtr,
    FloatPtr,
    IntPtr,
)
from darknetpy.compat.c_values import AnyPath, as_path, wrong_argument
from darknetpy.compat.older_names import array_to_image, c_array
from darknetpy.compat.script_helpers import (
    bbox2points,
    class_colors,
    decode_detection,
    draw_boxes,
    load_network,
    non_max_suppression_fast,
    print_detections,
    remove_negatives,
    remove_negatives_faster,
)

__all__ = [  # noqa: RUF022
    "BOX", "DETECTION", "DETNUMPAIR", "IMAGE", "METADATA", "POINTER", "DETECTIONPtr",
    "DETNUMPAIRPtr", "FloatPtr", "IntPtr", "bbox2points", "c_char_p", "c_float", "c_int",
    "class_colors", "copy_image_from_bytes", "decode_detection", "detect_image", "do_nms_obj",
    "do_nms_sort", "draw_boxes", "free_batch_detections", "free_detections", "free_image",
    "free_network_ptr", "free_ptrs", "get_network_boxes", "init_cpu", "letterbox_image",
    "load_image", "load_meta", "load_net", "load_net_custom", "load_network", "make_image",
    "make_network_boxes", "network_dimensions", "network_height", "network_predict",
    "network_predict_batch", "network_width", "non_max_suppression_fast", "pointer", "predict",
    "predict_image", "predict_image_letterbox", "print_detections", "remove_negatives",
    "remove_negatives_faster", "reset_rnn", "rgbgr_image", "set_gpu",
    # AlexeyAB's older names
    "altNames", "array_to_image", "c_array", "classify", "detect", "metaMain", "netMain",
    "performDetect",
    # hank-ai's
    "add_skipped_class", "clear_skipped_classes", "del_skipped_class", "set_output_stream",
    "set_verbose", "show_version_info", "version_short", "version_string",
]  # fmt: skip

predict = network_predict
free_batch_detections = free_detections = free_image = free_network_ptr = _nothing_to_do
free_ptrs = init_cpu = reset_rnn = _nothing_to_do

# `performDetect` sets these. The older functions name classes by `altNames` once it is set.
netMain: Any = None
metaMain: Any = None
altNames: Sequence[str] | None = None
_main_files: tuple[str, ...] | None = None


def detect_image(
    network: Any,
    class_names: Sequence[str] | METADATA,
    image: IMAGE,
    thresh: float = 0.5,
    hier_thresh: float = 0.5,
    nms: float | None = 0.45,
    debug: object = False,
) -> list[Any]:
    """Return (name, score, box) for each detection, with the box in the pixels of `image`.

    With a list of names, a score is a percentage as text, and the rows ascend by that text.
    With `load_meta`'s result it is a float, and the best comes first.
    """
    if isinstance(class_names, METADATA):
        names = _older_names(class_names)
        rows = script_helpers.scored_boxes(network, names, image, thresh, hier_thresh, nms)
        return sorted(rows, key=lambda row: -row[1])
    rows = script_helpers.scored_boxes(network, class_names, image, thresh, hier_thresh, nms)
    return sorted(decode_detection(rows), key=lambda row: row[1])


def detect(
    net: Any,
    meta: METADATA,
    image: AnyPath,
    thresh: float = 0.5,
    hier_thresh: float = 0.5,
    nms: float | None = 0.45,
    debug: object = False,
) -> list[Any]:
    """Return what `detect_image` does for the image in a file."""
    if not isinstance(meta, METADATA):
        raise wrong_argument("meta", meta, "what load_meta gave")
    return detect_image(net, meta, load_image(as_path("image", image)), thresh, hier_thresh, nms)


def classify(net: Any, meta: METADATA, im: IMAGE) -> list[tuple[Any, float]]:
    """Return (name, score) for every class, the best first."""
    return older_names.ranked_classes(net, _older_names(meta), im)


def performDetect(
    imagePath: AnyPath = "data/dog.jpg",
    thresh: float = 0.25,
    configPath: AnyPath = "./cfg/yolov4.cfg",
    weightPath: AnyPath = "yolov4.weights",
    metaPath: AnyPath = "./cfg/coco.data",
    showImage: object = True,
    makeImageOnly: object = False,
    initOnly: object = False,
) -> Any:
    """Return what `detect` does, loading the model only when its files' names change.

    With `showImage` the result is a dict of `detections`, an RGB `image` and a `caption`.
    """
    global netMain, metaMain, altNames, _main_files
    files = (
        as_path("configPath", configPath),
        as_path("weightPath", weightPath),
        as_path("metaPath", metaPath),
    )
    if netMain is None or metaMain is None or _main_files not in (None, files):
        netMain, metaMain = load_net(configPath, weightPath), load_meta(metaPath)
        altNames, _main_files = c_network.read_class_names(metaPath, netMain), files
    if initOnly:
        print("Initialized detector")
        return None
    rows = detect(netMain, metaMain, imagePath, thresh)
    return older_names.illustrated(imagePath, rows, not makeImageOnly) if showImage else rows


def _older_names(meta: METADATA) -> Sequence[Any]:
    return older_names.names_of(meta) if altNames is None else altNames
