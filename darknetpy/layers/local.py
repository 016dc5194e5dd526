"""[local]"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from darknetpy.formats import limits
from darknetpy.layers.base import ACTIVATIONS, Array, LayerState, ParseContext, Shape, weight_array
from darknetpy.layers.window import Windowed

if TYPE_CHECKING:
    from torch import Tensor

    from darknetpy.layers.context import Context


@dataclass(frozen=True, kw_only=True)
class Local(Windowed):
    """A convolution with other weights at each position."""

    filters: int
    padding: int  # in pixels, on each side
    activation: str

    @classmethod
    def parse(cls, parsing: ParseContext) -> Local:
        section = parsing.section
        size = section.integer("size", 1, low=1, high=limits.MAX_SIDE)
        stride = section.integer("stride", 1, low=1, high=limits.MAX_SIDE)
        if (padding := section.integer("pad", 0, low=0)) and size != 2 * padding + 1:
            raise section.error(
                "pad",
                f"pad counts pixels in [local]: use 0, or {padding} with size={2 * padding + 1}",
            )
        return cls(
            **parsing.wiring(),
            size=size,
            stride=(stride, stride),
            padding=padding,
            filters=section.integer("filters", 1, low=1, high=limits.MAX_CHANNELS),
            activation=section.word("activation", "logistic", ACTIVATIONS),
        )

    def output_shape(self) -> Shape:
        return Shape(self.filters, *self.positions(self.size, 2 * self.padding))

    def arrays(self) -> tuple[Array, ...]:
        inputs = self.inputs[0].channels * self.size**2
        return (
            Array("bias", tuple(self.shape), "parameter"),
            weight_array((self.shape.height * self.shape.width, self.filters, inputs), inputs),
        )

    def describe(self) -> str:
        before, after = (
            "{1} x {2} x {0} image".format(*shape) for shape in (*self.inputs, self.shape)
        )
        return f"Local Layer: {before}, {self.filters} filters -> {after}"

    def forward(self, block: LayerState, context: Context, *inputs: Tensor) -> Tensor:
        import torch
        import torch.nn.functional as F

        from darknetpy.ops.activations import activate

        windows = F.unfold(inputs[0], self.size, padding=self.padding, stride=self.stride)
        sums = torch.einsum("nip,pfi->nfp", windows, block.weight)
        return activate(sums.unflatten(2, self.shape[1:]) + block.bias, self.activation)
