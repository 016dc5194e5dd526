"""[avgpool]"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from darknetpy.layers.base import Layer, LayerState, Shape

if TYPE_CHECKING:
    from torch import Tensor

    from darknetpy.layers.context import Context


@dataclass(frozen=True, kw_only=True)
class Avgpool(Layer):
    """The mean of each whole channel."""

    def output_shape(self) -> Shape:
        return Shape(self.inputs[0].channels, 1, 1)

    def describe(self) -> str:
        return f"{'avg':29s}{self.inputs[0]} ->   {self.shape.channels:4d}"

    def forward(self, block: LayerState, context: Context, *inputs: Tensor) -> Tensor:
        return inputs[0].mean((2, 3), keepdim=True)
