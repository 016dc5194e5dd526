"""What [maxpool] and [local_avgpool] share."""

from __future__ import annotations

import math
from dataclasses import dataclass

from darknetpy.formats import limits
from darknetpy.layers.base import ParseContext, Shape, Wiring
from darknetpy.layers.window import Windowed


class PoolFields(Wiring):
    size: int
    stride: tuple[int, int]
    padding: int


@dataclass(frozen=True, kw_only=True)
class Pool(Windowed):
    padding: int  # the total along an axis, with the smaller half first

    @classmethod
    def parse_window(cls, parsing: ParseContext) -> PoolFields:
        section = parsing.section
        stride = cls.parse_stride(section)
        size = section.integer("size", section.integer("stride", 1), low=1, high=limits.MAX_SIDE)
        # With more, a window would hold nothing but padding.
        padding = section.integer("padding", size - 1, low=0, high=2 * size - 2)
        return {**parsing.wiring(), "size": size, "stride": stride, "padding": padding}

    def output_shape(self) -> Shape:
        sides = self.after_blur(self.positions(self.size, self.padding))
        return Shape(self.inputs[0].channels, *sides)

    def flops(self) -> float:
        positions = math.prod(self.positions(self.size, self.padding))
        return self.size**2 * self.inputs[0].channels * positions

    def describe_as(self, name: str) -> str:
        down, across = self.stride
        window = f"{self.size:2d}x{self.size:2d}/{across:2d}"
        window = f" {window}   " if down == across else f"{window}x{down:2d} "
        return f"{name:17s}{window}{self.describe_change()}"
