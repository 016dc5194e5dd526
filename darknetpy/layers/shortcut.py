"""[shortcut]"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from darknetpy.layers.base import ACTIVATIONS, Layer, Place, Shape

if TYPE_CHECKING:
    from torch import Tensor

    from darknetpy.layers.context import Context


@dataclass(frozen=True, kw_only=True)
class Shortcut(Layer):
    """Adds to the previous layer the leading channels that each `from` layer shares with it."""

    activation: str

    @classmethod
    def parse(cls, place: Place) -> Shortcut:
        section = place.section
        section.word("weights_type", "none", ("none",))
        section.accept("weights_normalization")
        return cls(
            **place.wiring(place.previous, *place.references("from")),
            activation=section.word("activation", "linear", ACTIVATIONS),
        )

    def output_shape(self) -> Shape:
        first = self.inputs[0]
        for source, shape in zip(self.sources, self.inputs, strict=True):
            if shape[1:] != first[1:]:
                raise self.section.error(
                    "from",
                    f"[shortcut] adds layer {source}, of size {shape.width}x{shape.height}, to "
                    f"one of {first.width}x{first.height}: mend `from=`",
                )
        return first

    def flops(self) -> float:
        return self.shape.values * (len(self.sources) - 1)

    def describe(self) -> str:
        sources = "".join(f"{source}, " for source in self.sources[1:])
        cost = f"{self.flops() / 1e9:5.3f} BF"
        return f"Shortcut Layer: {sources} wt = 0, wn = 0, outputs:{self.shape} {cost}"

    def forward(self, block: Any, context: Context, *inputs: Tensor) -> Tensor:
        import torch.nn.functional as F

        from darknetpy.ops.activations import activate

        total = inputs[0]
        for x in inputs[1:]:
            missing = total.shape[1] - x.shape[1]  # negative padding cuts
            total = total + (F.pad(x, (0, 0, 0, 0, 0, missing)) if missing else x)
        return activate(total, self.activation)
