"""[convolutional]"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from darknetpy.formats import limits
from darknetpy.layers.base import ACTIVATIONS, Array, Layer, Place, Shape, norm_arrays, weight_array
from darknetpy.layers.window import parse_stride, slide

if TYPE_CHECKING:
    from torch import Tensor

    from darknetpy.layers.context import Context


@dataclass(frozen=True, kw_only=True)
class Convolutional(Layer):
    filters: int
    size: int
    stride: tuple[int, int]  # down, across
    padding: int  # in pixels, on each side
    dilation: int
    groups: int
    batch_normalize: bool
    activation: str

    @classmethod
    def parse(cls, place: Place) -> Convolutional:
        section = place.section
        size = section.integer("size", 1, low=1, high=limits.MAX_SIDE)
        dilation = section.integer("dilation", 1, low=1, high=limits.MAX_SIDE)
        dilation = 1 if size == 1 else dilation
        padding = section.integer("padding", 0, low=0, high=limits.MAX_SIDE)
        section.refuse(
            "antialiasing", "binary", "xnor", "bin_output", "flipped", "cbn", "coordconv", "sway",
            "rotate", "stretch", "stretch_sway", "assisted_excitation", "grad_centr", "reverse",
        )  # fmt: skip
        section.refuse("share_index", neutral=-1e9)
        section.accept("dot", "angle", "stream", "wait_stream")
        return cls(
            **place.wiring(),
            filters=section.integer("filters", 1, low=1, high=limits.MAX_CHANNELS),
            size=size,
            stride=parse_stride(section),
            padding=dilation * (size // 2 if section.flag("pad") else padding),
            dilation=dilation,
            groups=max(section.integer("groups", 1, low=0), 1),
            batch_normalize=section.flag("batch_normalize"),
            activation=section.word("activation", "logistic", ACTIVATIONS),
        )

    def output_shape(self) -> Shape:
        channels = self.inputs[0].channels
        if channels % self.groups or self.filters % self.groups:
            raise self.section.error(
                "groups",
                f"groups={self.groups} must divide both the {channels} input channels "
                f"and filters={self.filters}",
            )
        reach = self.dilation * (self.size - 1) + 1
        return Shape(self.filters, *slide(self, reach, self.stride, 2 * self.padding))

    @property
    def weight_shape(self) -> tuple[int, ...]:
        return self.filters, self.inputs[0].channels // self.groups, self.size, self.size

    def arrays(self) -> tuple[Array, ...]:
        return (
            Array("bias", (self.filters,), "parameter"),
            *(norm_arrays(self.filters) if self.batch_normalize else ()),
            weight_array(self.weight_shape, math.prod(self.weight_shape[1:])),
        )

    def flops(self) -> float:
        return 2 * math.prod(self.weight_shape) * self.shape.height * self.shape.width

    def describe(self) -> str:
        groups = f"/{self.groups:4d}" if self.groups > 1 else ""
        down, across = self.stride
        if down != across:
            window = f"{self.size:2d}x{self.size:2d}/{across:2d}x{down:2d} "
        else:
            dilation = f"({self.dilation})" if self.dilation > 1 else "   "
            window = f"{self.size:2d} x{self.size:2d}/{across:2d}{dilation}"
        return f"conv  {self.filters:5d}{groups:5s} {window}{self.describe_change()}"

    def forward(self, block: Any, context: Context, *inputs: Tensor) -> Tensor:
        from darknetpy.ops.batch_norm import Norm
        from darknetpy.ops.convolution import Geometry, conv_bias_activate, conv_norm_activate

        geometry = Geometry(self.stride, self.padding, self.dilation, self.groups)
        if not self.batch_normalize:
            return conv_bias_activate(
                inputs[0], block.weight, geometry, block.bias, self.activation
            )
        norm = Norm(block.scale, block.bias, block.rolling_mean, block.rolling_variance)
        training = block.training and not self.control.frozen
        return conv_norm_activate(
            inputs[0], block.weight, geometry, norm, self.activation, training, context.shared
        )
