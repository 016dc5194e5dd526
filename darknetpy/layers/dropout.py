"""[dropout]"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from darknetpy.layers.base import Layer, Place

if TYPE_CHECKING:
    from torch import Tensor

    from darknetpy.layers.context import Context


@dataclass(frozen=True, kw_only=True)
class Dropout(Layer):
    draws_random_numbers: ClassVar[bool] = True

    probability: float

    @classmethod
    def parse(cls, place: Place) -> Dropout:
        section = place.section
        section.refuse("dropblock")
        section.accept("dropblock_size_rel", "dropblock_size_abs")
        probability = section.number("probability", 0.2, low=0, high=0.999999)
        return cls(**place.wiring(), probability=probability)

    def describe(self) -> str:
        values = self.shape.values
        return f"dropout    p = {self.probability:.3f}        {values:4d}  ->   {values:4d}"

    def forward(self, block: Any, context: Context, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        if not block.training or not self.probability:
            return x
        _, channels, height, width = x.shape
        kept = context.uniform(x, (height, width, channels)).permute(0, 3, 1, 2) >= self.probability
        return x * kept / (1 - self.probability)
