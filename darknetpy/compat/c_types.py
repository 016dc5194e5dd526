"""The C structures of Darknet's library, over memory that NumPy owns and Python frees."""

from __future__ import annotations

import ctypes
from ctypes import POINTER, Structure, c_char_p, c_float, c_int
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from darknetpy.compat.c_values import wrong_argument
from darknetpy.errors import DarknetError
from darknetpy.ops.host import resize_floats

Floats = NDArray[np.float32]

FloatPtr = POINTER(c_float)
IntPtr = POINTER(c_int)


def _fields(*groups: tuple[str, Any]) -> list[tuple[str, Any]]:
    return [(name, kind) for names, kind in groups for name in names.split()]


class BOX(Structure):
    _fields_ = _fields(("x y w h", c_float))


class DETECTION(Structure):
    _fields_ = _fields(
        ("bbox", BOX), ("classes best_class_idx", c_int), ("prob mask", FloatPtr),
        ("objectness", c_float), ("sort_class", c_int), ("uc", FloatPtr), ("points", c_int),
        ("embeddings", FloatPtr), ("embedding_size", c_int), ("sim", c_float), ("track_id", c_int),
    )  # fmt: skip


DETECTIONPtr = POINTER(DETECTION)
Detections: TypeAlias = "ctypes.Array[DETECTION] | ctypes._Pointer[DETECTION]"


class DETNUMPAIR(Structure):
    _fields_ = _fields(("num", c_int), ("dets", DETECTIONPtr))


DETNUMPAIRPtr = POINTER(DETNUMPAIR)


class IMAGE(Structure):
    """An image of planar floats from 0 to 1."""

    _fields_ = _fields(("w h c", c_int), ("data", FloatPtr))

    def __init__(self, *fields: Any, **named: Any) -> None:
        super().__init__(*fields, **named)
        self._owners = fields, named  # scripts pass pointers into arrays that they then drop


class METADATA(Structure):
    _fields_ = _fields(("classes", c_int), ("names", POINTER(c_char_p)))


_USED = {
    "bbox": "4f4", "classes": "i4", "best_class_idx": "i4", "prob": np.uintp, "objectness": "f4",
}  # fmt: skip
_RECORD = np.dtype(
    {
        "names": list(_USED),
        "formats": list(_USED.values()),
        "offsets": [getattr(DETECTION, name).offset for name in _USED],
        "itemsize": ctypes.sizeof(DETECTION),
    }  # type: ignore[call-overload]
)


def require_image(name: str, image: object) -> None:
    if not (isinstance(image, IMAGE) and min(image.w, image.h, image.c) > 0 and image.data):
        raise wrong_argument(name, image, "an IMAGE with pixels, from make_image or load_image")


def require_detections(detections: object) -> None:
    is_array = isinstance(detections, ctypes.Array) and detections._type_ is DETECTION
    if not (is_array or isinstance(detections, DETECTIONPtr)):
        raise wrong_argument("detections", detections, "what get_network_boxes gave")


def c_floats(values: Floats) -> ctypes.Array[c_float]:
    """A flat ctypes copy, which serves as a pointer."""
    copy = (c_float * values.size)()
    floats_at(copy, values.shape)[...] = values
    return copy


def floats_at(pointer: Any, shape: tuple[int, ...]) -> Floats:
    return np.ctypeslib.as_array(ctypes.cast(pointer, FloatPtr), shape)


def planes_of(image: IMAGE) -> Floats:
    return floats_at(image.data, (image.c, image.h, image.w))


def image_of(planes: Floats) -> IMAGE:
    return IMAGE(*planes.shape[::-1], c_floats(planes))


def resized(planes: Floats, width: int, height: int) -> Floats:
    if planes.shape[1:] == (height, width):
        return planes
    return resize_floats(planes.transpose(1, 2, 0), height, width).transpose(2, 0, 1)


def detections_of(rows: Floats) -> ctypes.Array[DETECTION]:
    """Return an array of DETECTION, from rows of x, y, w, h, objectness and scores."""
    detections: Any = (DETECTION * len(rows))()
    detections.scores = c_floats(rows[:, 5:])  # lives as long as the pointers into it
    classes = rows.shape[1] - 5
    records = np.frombuffer(detections, _RECORD)
    records["bbox"], records["classes"] = rows[:, :4], classes
    records["prob"] = ctypes.addressof(detections.scores) + 4 * classes * np.arange(len(rows))
    store_scores(detections, rows)
    return detections


def rows_of(detections: Detections, count: int) -> Floats:
    """The reverse of `detections_of`, for its array or a pointer to it. `count` is above 0."""
    records, scores = _views(detections, count)
    return np.column_stack([records["bbox"], records["objectness"], scores])


def store_scores(detections: Detections, rows: Floats) -> None:
    if len(rows):
        records, scores = _views(detections, len(rows))
        records["objectness"], scores[:] = rows[:, 4], rows[:, 5:]
        records["best_class_idx"] = np.where(scores.any(1), scores.argmax(1), -1)


def _views(detections: Detections, count: int) -> tuple[NDArray[Any], Floats]:
    if isinstance(detections, ctypes.Array) and count > len(detections):
        raise DarknetError(f"there are {len(detections)} detections, not {count}")
    first = detections[0]
    array: Any = (DETECTION * count).from_address(ctypes.addressof(first))
    return np.frombuffer(array, _RECORD), floats_at(first.prob, (count, first.classes))
