"""[implicit]"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from darknetpy.formats import limits
from darknetpy.layers.base import Array, Layer, LayerState, ParseContext, Shape

if TYPE_CHECKING:
    from torch import Tensor

    from darknetpy.layers.context import Context


@dataclass(frozen=True, kw_only=True)
class Implicit(Layer):
    """Gives its own weights, whatever the image."""

    filters: int
    atoms: int
    mean: float
    spread: float

    @classmethod
    def parse(cls, parsing: ParseContext) -> Implicit:
        section = parsing.section
        return cls(
            **parsing.wiring(),
            filters=section.integer("filters", 128, low=1, high=limits.MAX_CHANNELS),
            atoms=section.integer("atoms", 1, low=1, high=limits.MAX_SIDE),
            mean=section.number("mean", 0.0),
            spread=section.number("std", 0.2),
        )

    def output_shape(self) -> Shape:
        return Shape(self.filters, self.atoms, 1)

    def arrays(self) -> tuple[Array, ...]:
        initial = self.mean - self.spread, self.mean + self.spread
        return (Array("weight", tuple(self.shape), "weight", initial),)

    def describe(self) -> str:
        initial = f"mean={self.mean:.2f}, std={self.spread:.2f}"
        return f"implicit Layer: {self.filters} x {self.atoms} \t {initial} "

    def forward(self, block: LayerState, context: Context, *inputs: Tensor) -> Tensor:
        return block.weight.to(inputs[0].dtype).repeat(inputs[0].shape[0], 1, 1, 1)
