"""[convolutional]"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar

from darknetpy.formats import limits
from darknetpy.layers.base import (
    ACTIVATIONS,
    Array,
    LayerState,
    ParseContext,
    Shape,
    norm_arrays,
    weight_array,
)
from darknetpy.layers.window import Windowed

if TYPE_CHECKING:
    from torch import Tensor

    from darknetpy.layers.context import Context
    from darknetpy.ops.deferred import Value


@dataclass(frozen=True, kw_only=True)
class Convolutional(Windowed):
    unsupported_in_training: ClassVar[tuple[str, ...]] = (
        "assisted_excitation", "cbn", "grad_centr", "reverse", "rotate", "stretch", "stretch_sway",
        "sway",
    )  # fmt: skip

    filters: int
    padding: int  # in pixels, on each side
    dilation: int
    groups: int
    batch_normalize: bool
    activation: str
    binary: bool = False  # each filter becomes plus or minus its mean magnitude
    xnor: bool = False  # and each input plus or minus 1
    flipped: bool = False  # the weights are stored as (inputs, filters)
    coordconv: bool = False  # coordinates replace the first three outputs
    share_index: int | None = None

    @classmethod
    def parse(cls, parsing: ParseContext) -> Convolutional:
        section = parsing.section
        size = section.integer("size", 1, low=1, high=limits.MAX_SIDE)
        dilation = section.integer("dilation", 1, low=1, high=limits.MAX_SIDE) if size > 1 else 1
        padding = section.integer("padding", 0, low=0, high=limits.MAX_SIDE)
        section.accept("dilation", "bin_output", "dot", "angle", "stream", "wait_stream")
        layer = cls(
            **parsing.wiring(),
            filters=section.integer("filters", 1, low=1, high=limits.MAX_CHANNELS),
            size=size,
            stride=cls.parse_stride(section),
            antialiasing=section.integer("antialiasing", 0, low=0, high=2),
            padding=dilation * (size // 2 if section.flag("pad") else padding),
            dilation=dilation,
            groups=max(section.integer("groups", 1), 1),
            batch_normalize=section.flag("batch_normalize") | section.flag("cbn"),
            activation=section.word("activation", "logistic", ACTIVATIONS),
            binary=section.flag("binary") | section.flag("xnor"),
            xnor=section.flag("xnor"),
            flipped=section.flag("flipped"),
            coordconv=section.flag("coordconv"),
        )
        return layer._sharing(parsing) if "share_index" in section else layer

    def _sharing(self, parsing: ParseContext) -> Convolutional:
        owner = parsing.earlier[parsing.reference("share_index")]
        owner = (
            owner
            if owner.shares_weights_with is None
            else parsing.earlier[owner.shares_weights_with]
        )
        if not (
            isinstance(owner, Convolutional)
            and (owner.weight_shape, owner.batch_normalize)
            == (self.weight_shape, self.batch_normalize)
        ):
            raise self.section.error(
                "share_index",
                f"share_index names layer {owner.index}, on line {owner.section.line}, which must "
                "be a convolution with the same filters, size, input channels and batch_normalize",
            )
        return replace(self, share_index=owner.index, flipped=owner.flipped)

    @property
    def is_plain(self) -> bool:
        rare = self.antialiasing or self.binary or self.flipped or self.coordconv
        return not rare and self.share_index is None

    @property
    def shares_weights_with(self) -> int | None:
        return self.share_index

    def output_shape(self) -> Shape:
        channels = self.inputs[0].channels
        if channels % self.groups or self.filters % self.groups:
            common = math.gcd(channels, self.filters)
            fitting = max(n for n in range(1, min(common, self.groups) + 1) if common % n == 0)
            remedy = f"groups={fitting} would"
            if self.groups == self.filters:
                remedy = f"for a depthwise layer, set both to {channels}"
            elif channels % self.groups == 0:
                remedy += f", or filters={-(-self.filters // self.groups) * self.groups}"
            raise self.section.error(
                "groups",
                f"groups={self.groups} must divide both the {channels} input channels "
                f"and filters={self.filters}: {remedy}",
            )
        return Shape(self.filters, *self.after_blur(self._positions()))

    def _positions(self) -> tuple[int, int]:
        return self.positions(self.dilation * (self.size - 1) + 1, 2 * self.padding)

    @property
    def weight_shape(self) -> tuple[int, ...]:
        return self.filters, self.inputs[0].channels // self.groups, self.size, self.size

    def arrays(self) -> tuple[Array, ...]:
        if self.share_index is not None:
            return ()
        inputs = math.prod(self.weight_shape[1:])
        return (
            Array("bias", (self.filters,), "parameter"),
            *(norm_arrays(self.filters) if self.batch_normalize else ()),
            weight_array((inputs, self.filters) if self.flipped else self.weight_shape, inputs),
        )

    def flops(self) -> float:
        products = math.prod(self.weight_shape) * math.prod(self._positions())
        return products / 16 if self.xnor else 2 * products

    def describe(self) -> str:
        kind = "X" if self.xnor else "" if self.share_index is None else "S"
        kind += "B" if self.xnor and self.section.flag("bin_output") else ""
        groups = f"/{self.groups:4d}" if self.groups > 1 else ""
        down, across = self.stride
        if down != across:
            window = f"{self.size:2d}x{self.size:2d}/{across:2d}x{down:2d} "
        else:
            dilation = f"({self.dilation})" if self.dilation > 1 else "   "
            window = f"{self.size:2d} x{self.size:2d}/{across:2d}{dilation}"
        return f"conv{kind:2s}{self.filters:5d}{groups:5s} {window}{self.describe_change()}"

    def forward(self, block: LayerState, context: Context, *inputs: Tensor) -> Tensor:
        from darknetpy.ops.deferred import materialize

        return materialize(self.forward_deferred(block, context, *inputs))

    def forward_deferred(self, block: LayerState, context: Context, *inputs: Value) -> Value:
        from darknetpy.ops.batch_norm import Norm
        from darknetpy.ops.convolution import Geometry, conv_bias_activate, conv_norm_activate
        from darknetpy.ops.deferred import materialize

        held = block.shares_weights_with or block
        weight = held.weight.t().reshape(self.weight_shape) if self.flipped else held.weight
        weight = _binary_weights(weight) if self.binary else weight
        x = _signs(materialize(inputs[0])) if self.xnor else inputs[0]
        geometry = Geometry(self.step, self.padding, self.dilation, self.groups)
        if self.batch_normalize:
            norm = Norm(held.scale, held.bias, held.rolling_mean, held.rolling_variance)
            training = block.training and not held.spec.training.frozen
            x = conv_norm_activate(
                x, weight, geometry, norm, self.activation, training, context.shared
            )
        else:
            x = conv_bias_activate(x, weight, geometry, held.bias, self.activation)
        x = self.blur(materialize(x)) if self.antialiasing else x
        return _with_coordinates(materialize(x)) if self.coordconv else x


def _binary_weights(weight: Tensor) -> Tensor:
    """The gradient passes straight through to the real weights, or they could never change sign."""
    fixed = weight.detach()
    size = fixed.abs().mean((1, 2, 3), keepdim=True)
    return size.where(fixed > 0, -size) + (weight - fixed)


def _signs(x: Tensor) -> Tensor:
    """The gradient passes straight through to the inputs between -1 and 1."""
    import torch.nn.functional as F

    held = F.hardtanh(x)
    return (x >= 0).to(x.dtype) * 2 - 1 + (held - held.detach())


def _with_coordinates(x: Tensor) -> Tensor:
    import torch

    down, across = torch.meshgrid(
        [torch.arange(side, device=x.device) * 2 / side - 1 for side in x.shape[2:]], indexing="ij"
    )
    planes = torch.stack([across, down, (across**2 + down**2).sqrt()])[: x.shape[1]].to(x.dtype)
    return torch.cat([planes.expand(x.shape[0], -1, -1, -1), x[:, 3:]], 1)
