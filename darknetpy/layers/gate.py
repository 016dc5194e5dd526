"""[sam] and [scale_channels], which multiply the `from` layer by the previous one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from darknetpy.layers.base import (
    ACTIVATIONS,
    Layer,
    LayerState,
    ParseContext,
    Shape,
)

if TYPE_CHECKING:
    from torch import Tensor

    from darknetpy.layers.context import Context


@dataclass(frozen=True, kw_only=True)
class Gate(Layer):
    activation: str
    # What the previous layer has one value for.
    per: Literal["value", "channel", "pixel"]

    @classmethod
    def parse(cls, parsing: ParseContext) -> Gate:
        section = parsing.section
        return cls(
            **parsing.wiring(parsing.previous, parsing.reference("from")),
            activation=section.word("activation", "linear", ACTIVATIONS),
            per="value"
            if section.name == "sam"
            else "pixel"
            if section.flag("scale_wh")
            else "channel",
        )

    def output_shape(self) -> Shape:
        gate, shape = self.inputs
        needed = {
            "value": shape,
            "channel": Shape(shape.channels, 1, 1),
            "pixel": shape._replace(channels=1),
        }[self.per]
        if gate != needed:
            wanted, found = (str(shape).replace(" ", "") for shape in (needed, gate))
            raise self.section.error(
                "from",
                f"to scale layer {self.sources[1]}, the layer before [{self.section.name}] must "
                f"give {wanted}, not {found}: mend its filters, or `from=`",
            )
        return shape

    def describe(self) -> str:
        return f"scale Layer: {self.sources[1]}"

    def forward(self, block: LayerState, context: Context, *inputs: Tensor) -> Tensor:
        from darknetpy.ops.activations import activate

        gate, x = inputs
        return activate(x * gate, self.activation)
