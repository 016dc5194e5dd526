"""[activation] and [empty]"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from darknetpy.layers.base import (
    ACTIVATIONS,
    PLAIN_ACTIVATIONS,
    Layer,
    Place,
)

if TYPE_CHECKING:
    from torch import Tensor

    from darknetpy.layers.context import Context


@dataclass(frozen=True, kw_only=True)
class Activation(Layer):
    activation: str

    @classmethod
    def parse(cls, place: Place) -> Activation:
        activation = place.section.word("activation", "linear", ACTIVATIONS)
        return cls(**place.wiring(), activation=activation)

    @property
    def is_plain(self) -> bool:
        return self.activation in PLAIN_ACTIVATIONS

    def describe(self) -> str:
        return f"Activation Layer: {self.shape.values} inputs"

    def forward(self, block: Any, context: Context, *inputs: Tensor) -> Tensor:
        from darknetpy.ops.activations import activate

        return activate(inputs[0], self.activation)


@dataclass(frozen=True, kw_only=True)
class Empty(Layer):
    def describe(self) -> str:
        return "empty "

    def forward(self, block: Any, context: Context, *inputs: Tensor) -> Tensor:
        return inputs[0]
