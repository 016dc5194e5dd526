"""The shape of one image's values between two layers."""

from __future__ import annotations

import math
from typing import NamedTuple


class Shape(NamedTuple):
    channels: int
    height: int
    width: int

    @property
    def values(self) -> int:
        return math.prod(self)

    def __str__(self) -> str:
        return f"{self.width:4d} x{self.height:4d} x{self.channels:4d}"
