"""Turns a script's argument into a plain value, as ctypes does for Darknet's own library.

Each function takes the parameter's name, for the DarknetError that it raises on a wrong value.
"""

from __future__ import annotations

import ctypes
import numbers
import reprlib
from typing import TypeAlias

from darknetpy import values
from darknetpy.errors import DarknetError
from darknetpy.formats.files import StrPath

AnyPath: TypeAlias = StrPath | bytes


def wrong_argument(name: str, value: object, expected: str) -> DarknetError:
    return DarknetError(f"{name} takes {expected}, not {reprlib.repr(value)}")


def as_path(name: str, value: object) -> str:
    return values.checked(name, value, values.path)


def as_float(name: str, value: object) -> float:
    number = value.value if isinstance(value, ctypes._SimpleCData) else value
    if not isinstance(number, numbers.Real):
        raise wrong_argument(name, value, "a number")
    return float(number)


def as_int(name: str, value: object, low: int = -(2**31)) -> int:
    number = as_float(name, value)
    if not (number.is_integer() and low <= number < 2**31):
        raise wrong_argument(name, value, f"a whole number from {low} to {2**31 - 1}")
    return int(number)


def as_count(name: str, value: object) -> int:
    return as_int(name, value, low=0)
