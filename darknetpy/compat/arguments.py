"""Checks the arguments of darknet.py's functions, as ctypes does for Darknet's own library."""

from __future__ import annotations

import ctypes
import functools
import inspect
import numbers
from collections.abc import Callable, Collection, Mapping
from typing import Any, ParamSpec, TypeAlias, TypeVar

import cv2
import numpy as np

from darknetpy import values
from darknetpy.compat.c_types import DETECTION, IMAGE, METADATA, DETECTIONPtr
from darknetpy.compat.handle import LoadedNetwork, NetworkHandle
from darknetpy.formats.files import StrPath

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

# Annotations whose names say which check a parameter gets.
AnyPath: TypeAlias = StrPath | bytes
BoxRows: TypeAlias = Any
Canvas: TypeAlias = Any
Count: TypeAlias = int
DetectionArray: TypeAlias = Any
FloatPointer: TypeAlias = Any
Rows: TypeAlias = Any

_TRUTHS = int, np.integer, np.bool_


def _instance(kinds: Any, words: str) -> Callable[[Any], Any]:
    def check(value: Any) -> Any:
        if not isinstance(value, kinds):
            raise ValueError(words)
        return value

    return check


def _handle(value: Any) -> NetworkHandle:
    """hank-ai's scripts take all that `load_network` returns for the network."""
    value = value.network if isinstance(value, LoadedNetwork) else value
    return _instance(NetworkHandle, "a network from load_network or load_net")(value)


def _image(value: Any) -> IMAGE:
    if not (isinstance(value, IMAGE) and min(value.w, value.h, value.c) > 0 and value.data):
        raise ValueError("an IMAGE with pixels, from make_image or load_image")
    return value


def _number(value: Any) -> float:
    value = value.value if isinstance(value, ctypes._SimpleCData) else value
    return float(_instance(numbers.Real, "a number")(value))


def _whole(low: int) -> Callable[[Any], int]:
    def check(value: Any) -> int:
        number = _number(value)
        return values.integer(low, 2**31 - 1)(int(number) if number.is_integer() else number)

    return check


def _names(value: Any) -> Any:
    if isinstance(value, str | bytes) or not isinstance(value, Collection):
        raise ValueError("a list of class names")
    return value


def _detections(value: Any) -> Any:
    is_array = isinstance(value, ctypes.Array) and value._type_ is DETECTION
    return value if is_array else _instance(DETECTIONPtr, "what get_network_boxes gave")(value)


def _floats(value: Any) -> Any:
    is_address = isinstance(value, int) and 2**16 <= value < 2**64  # as `array.ctypes.data` is
    if not (
        is_address
        or (isinstance(value, ctypes.Array | ctypes._Pointer | ctypes.c_void_p) and value)
    ):
        raise ValueError("a ctypes pointer to floats")
    return value


def _canvas(value: Any) -> Any:
    is_array = isinstance(value, np.ndarray) and value.ndim in (2, 3) and value.flags.writeable
    if not (isinstance(value, cv2.UMat) or (is_array and value.dtype.char in "BbHhifd")):
        raise ValueError("a picture that OpenCV can draw on")
    return value


def _box(value: Any) -> Any:
    try:
        if np.asarray(value).shape == (4,) and np.isfinite(value).all():
            return value
    except (TypeError, ValueError):
        pass
    raise ValueError("four numbers: centre x, centre y, width and height")


def _rows(value: Any, scored: bool = True) -> Any:
    try:
        rows = list(value)
        for row in rows:
            _box(row[-1])
            if scored:
                _, score, _ = row
                float(score)
    except (LookupError, TypeError, ValueError):
        raise ValueError("a list of (name, score, box)") from None
    return rows


_CHECKS: dict[str, Callable[[Any], Any]] = {
    "AnyPath": values.path,
    "Box": _box,
    "BoxRows": functools.partial(_rows, scored=False),
    "Canvas": _canvas,
    "Count": _whole(0),
    "DetectionArray": _detections,
    "FloatPointer": _floats,
    "IMAGE": _image,
    "METADATA": _instance(METADATA, "what load_meta gave"),
    "Mapping[str, Colour]": _instance(Mapping, "a dict from class_colors"),
    "NetworkHandle": _handle,
    "Rows": _rows,
    "Sequence[str]": _names,
    "bool": lambda value: value is not None and bool(_instance(_TRUTHS, "True or False")(value)),
    "float": _number,
    "float | None": lambda value: None if value is None else _number(value),
    "int": _whole(-(2**31)),
    "np.ndarray": _instance(np.ndarray, "a NumPy array"),
}


def checks_arguments(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Make a function raise DarknetError for an argument that does not suit its annotation."""
    signature = inspect.signature(function)
    checks = {name: _CHECKS.get(one.annotation) for name, one in signature.parameters.items()}

    @functools.wraps(function)
    def checking(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        bound = signature.bind(*arguments, **keywords)
        for name, value in bound.arguments.items():
            if check := checks[name]:
                bound.arguments[name] = values.checked(name, value, check)
        return function(*bound.args, **bound.kwargs)

    return checking
