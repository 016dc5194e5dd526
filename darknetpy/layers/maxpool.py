"""[maxpool]"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from darknetpy.formats import limits
from darknetpy.layers.base import Layer, Place, Shape
from darknetpy.layers.window import parse_stride, slide

if TYPE_CHECKING:
    from torch import Tensor

    from darknetpy.layers.context import Context


@dataclass(frozen=True, kw_only=True)
class Maxpool(Layer):
    size: int
    stride: tuple[int, int]  # down, across
    padding: int  # the total along an axis

    @classmethod
    def parse(cls, place: Place) -> Maxpool:
        section = place.section
        stride = parse_stride(section)
        size = section.integer("size", section.integer("stride", 1), low=1, high=limits.MAX_SIDE)
        section.refuse("maxpool_depth", "antialiasing", "maxpool_zero_nonmax")
        section.accept("out_channels")
        padding = section.integer("padding", size - 1, low=0, high=2 * size - 1)
        return cls(**place.wiring(), size=size, stride=stride, padding=padding)

    def output_shape(self) -> Shape:
        return Shape(self.inputs[0].channels, *slide(self, self.size, self.stride, self.padding))

    def flops(self) -> float:
        return self.size**2 * self.shape.values

    def describe(self) -> str:
        down, across = self.stride
        window = f"{self.size:2d}x{self.size:2d}/{across:2d}"
        window = f" {window}   " if down == across else f"{window}x{down:2d} "
        return f"max              {window}{self.describe_change()}"

    def forward(self, block: Any, context: Context, *inputs: Tensor) -> Tensor:
        from darknetpy.ops.pool import max_pool

        return max_pool(inputs[0], self.size, self.stride, self.padding)
