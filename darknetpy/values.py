"""Checks of options' values, for the command line and the Python API alike.

A check takes text or a Python value and returns the value in its plain type. Otherwise it raises
ValueError with what it expected, such as "a number from 0 to 1".
"""

from __future__ import annotations

import math
import numbers
import os
import re
import reprlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Literal, SupportsFloat, TypeVar, cast

from darknetpy.errors import DarknetError

Value = TypeVar("Value")

_LARGEST = 2**63 - 1


def checked(name: str, value: object, check: Callable[[object], Value]) -> Value:
    """Return an argument of the API in its plain type, or raise a DarknetError that names it."""
    try:
        return check(value)
    except ValueError as error:
        raise DarknetError(f"{name} takes {error}, not {reprlib.repr(value)}") from None


def no_text(check: Callable[[object], Value]) -> Callable[[object], Value]:
    """Return a check like this one that refuses text, as Python's own functions do for numbers."""
    return lambda value: check(None if isinstance(value, str) else value)


def number(low: float, high: float = math.inf) -> Callable[[object], float]:
    def check(value: object) -> float:
        with suppress(TypeError, ValueError, OverflowError):
            plain = value.replace(",", ".") if isinstance(value, str) else value
            found = float(cast(SupportsFloat, plain))
            if math.isfinite(found) and low <= found <= high:
                return found
        span = f"of {low:g} or more" if high == math.inf else f"from {low:g} to {high:g}"
        raise ValueError(f"a number {span}")

    return check


fraction = number(0, 1)


def threshold(value: object) -> float | Literal["best"]:
    """A fraction, or "best" for the one in a model's record."""
    if isinstance(value, str) and value.lower() == "best":
        return "best"
    try:
        return fraction(value)
    except ValueError as error:
        raise ValueError(f"{error}, or best") from None


def integer(low: int, high: int = _LARGEST) -> Callable[[object], int]:
    def check(value: object) -> int:
        if re.fullmatch(r"[+-]?[0-9]{1,19}", str(value)) and low <= int(str(value)) <= high:
            return int(str(value))
        span = f"of {low} or more" if high == _LARGEST else f"from {low} to {high}"
        raise ValueError(f"a whole number {span}")

    return check


def choice(*words: str) -> Callable[[object], str]:
    def check(value: object) -> str:
        if (word := str(value).lower()) not in words:
            raise ValueError(" or ".join(words))
        return word

    return check


def switch(value: object) -> bool:
    if value not in (False, True):
        raise ValueError("True or False")
    return bool(value)


def path(value: object) -> str:
    if not isinstance(value, str | bytes | os.PathLike) or "\0" in os.fsdecode(value):
        raise ValueError("a path")
    return os.fsdecode(value)


def device(value: object) -> str:
    """Return "cpu" or a GPU's number. Darknet's -1 and torch's names are understood too."""
    name = str(value).strip().lower()
    if name in ("cpu", "cpu:0", "-1"):
        return "cpu"
    if not (match := re.fullmatch(r"cuda|(?:cuda:)?([0-9]{1,4})", name)):
        raise ValueError("a GPU's number, or cpu")
    return match[1] or "0"


def devices(value: object) -> list[str]:
    names = value if isinstance(value, list | tuple | range) else str(value).split(",")
    try:
        return [device(name) for name in names]
    except ValueError:
        raise ValueError("GPU numbers or cpu with commas between, such as 0,1") from None


def byte_size(value: object) -> int:
    """Text needs a unit, since `8` is hardly ever meant as bytes. A number is bytes."""
    if isinstance(value, numbers.Real) and 2**20 <= float(value) <= _LARGEST:
        return int(float(value))
    match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([mgt])(?:i?b)?", str(value).lower())
    if not match or not float(match[1]):
        raise ValueError("a size with its unit, such as 8G or 500M")
    return int(float(match[1]) * 1024 ** (2 + "mgt".index(match[2])))


def assignment(value: object) -> tuple[str, str]:
    key, _, text = (part.strip() for part in str(value).partition("="))
    if not key or not text:
        raise ValueError("key=value, such as batch=64")
    return key, text


def cfg_keys(value: object) -> dict[str, str]:
    """Return the keys' values as a cfg would spell them."""
    if not isinstance(value, Mapping):
        raise ValueError("a dict of cfg keys, such as {'batch': 64}")
    return dict(assignment(f"{key}={_spelt(own)}") for key, own in value.items())


def _spelt(value: object) -> str:
    if isinstance(value, list | tuple | range):
        return ",".join(map(str, value))
    return str(int(value) if isinstance(value, bool) else value)
