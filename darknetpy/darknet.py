"""Replaces Darknet's `darknet.py`: write `from darknetpy import darknet` for `import darknet`."""

from ctypes import POINTER, c_char_p, c_float, c_int, pointer

from darknetpy.compat.c_images import (
    copy_image_from_bytes,
    letterbox_image,
    load_image,
    make_image,
    rgbgr_image,
)
from darknetpy.compat.c_network import (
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
    set_gpu,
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
from darknetpy.compat.script_helpers import (
    bbox2points,
    class_colors,
    decode_detection,
    detect_image,
    draw_boxes,
    load_network,
    non_max_suppression_fast,
    print_detections,
    remove_negatives,
    remove_negatives_faster,
)

__all__ = [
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
]  # fmt: skip

predict = network_predict
free_batch_detections = free_detections = free_image = free_network_ptr = _nothing_to_do
free_ptrs = init_cpu = reset_rnn = _nothing_to_do
