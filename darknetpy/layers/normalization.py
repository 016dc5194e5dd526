"""[normalization]: local response normalisation."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from darknetpy.formats import limits
from darknetpy.layers.base import Layer, LayerState, ParseContext

if TYPE_CHECKING:
    from torch import Tensor

    from darknetpy.layers.context import Context


@dataclass(frozen=True, kw_only=True)
class Normalization(Layer):
    size: int
    alpha: float
    beta: float
    kappa: float

    @classmethod
    def parse(cls, parsing: ParseContext) -> Normalization:
        section = parsing.section
        return cls(
            **parsing.wiring(),
            size=section.integer("size", 5, low=1, high=limits.MAX_CHANNELS),
            alpha=section.number("alpha", 0.0001),
            beta=section.number("beta", 0.75),
            kappa=section.number("kappa", 1.0),
        )

    def describe(self) -> str:
        channels, height, width = self.shape
        image = f"{width} x {height} x {channels} image"
        return f"Local Response Normalization Layer: {image}, {self.size} size"

    def forward(self, block: LayerState, context: Context, *inputs: Tensor) -> Tensor:
        import torch.nn.functional as F

        (x,) = inputs
        half, squares = self.size // 2, x.square()
        padded = F.pad(squares, (0, 0, 0, 0, (self.size - 1) // 2, half))
        # Darknet's running sum never takes in channel `half`, so every window lacks it.
        sums = padded.unfold(1, self.size, 1).sum(-1) - squares[:, half : half + 1].sum(1, True)
        return x * (self.kappa + self.alpha * sums) ** -self.beta
