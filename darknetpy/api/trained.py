"""Checks of the arguments that `Detector`, `Classifier` and `evaluate` share."""

from __future__ import annotations

import os
from collections.abc import Sequence

from darknetpy.errors import DarknetError
from darknetpy.formats.files import StrPath
from darknetpy.formats.names import read_names


def class_names(names: StrPath | Sequence[str] | None, classes: int) -> list[str]:
    if names is None:
        return [str(class_id) for class_id in range(classes)]
    if isinstance(names, str | os.PathLike):
        return read_names(names, classes, extra_ok=True)
    if len(names) != classes:
        raise DarknetError(f"names has {len(names)} entries, but the network has {classes} classes")
    return [str(names[class_id]) for class_id in range(classes)]


def check_fractions(**values: float) -> None:
    for name, value in values.items():
        if not 0 <= value <= 1:
            raise DarknetError(f"{name} takes a number from 0 to 1, not {value}")
