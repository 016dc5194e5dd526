"""[upsample]"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from darknetpy.formats import limits
from darknetpy.layers.base import Layer, LayerState, ParseContext, Shape

if TYPE_CHECKING:
    from torch import Tensor

    from darknetpy.layers.context import Context


@dataclass(frozen=True, kw_only=True)
class Upsample(Layer):
    stride: int  # a negative one sums blocks of pixels instead
    scale: float

    @classmethod
    def parse(cls, parsing: ParseContext) -> Upsample:
        section = parsing.section
        stride = section.integer("stride", 2, low=-limits.MAX_SIDE, high=limits.MAX_SIDE)
        return cls(**parsing.wiring(), stride=stride, scale=section.number("scale", 1.0))

    def output_shape(self) -> Shape:
        channels, height, width = self.inputs[0]
        if self.stride > 0:
            return Shape(channels, height * self.stride, width * self.stride)
        if not 0 < -self.stride <= min(height, width):
            raise self.section.error(
                "stride", f"stride={self.stride} leaves nothing of {width}x{height}: use stride=2"
            )
        return Shape(channels, height // -self.stride, width // -self.stride)

    def describe(self) -> str:
        name = "upsample" if self.stride > 0 else "downsample"
        return f"{name:24s}{abs(self.stride):2d}x  {self.describe_change()}"

    def forward(self, block: LayerState, context: Context, *inputs: Tensor) -> Tensor:
        import torch
        import torch.nn.functional as F

        x = inputs[0] if self.scale == 1 else inputs[0] * self.scale
        if self.stride < 0:
            return F.avg_pool2d(x, -self.stride, divisor_override=1)
        sides = x.shape[2] * self.stride, x.shape[3] * self.stride
        if not torch.is_autocast_enabled("cuda"):
            return F.interpolate(x, sides)
        with torch.autocast("cuda", enabled=False):  # which would copy the pixels as float32
            return F.interpolate(x, sides)
