"""[connected]"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from darknetpy.formats import limits
from darknetpy.layers.base import (
    ACTIVATIONS,
    Array,
    Layer,
    LayerState,
    ParseContext,
    Shape,
    norm_arrays,
    weight_array,
)
from darknetpy.layers.batchnorm import normalise

if TYPE_CHECKING:
    from torch import Tensor

    from darknetpy.layers.context import Context


@dataclass(frozen=True, kw_only=True)
class Connected(Layer):
    outputs: int
    batch_normalize: bool
    activation: str

    @classmethod
    def parse(cls, parsing: ParseContext) -> Connected:
        section = parsing.section
        return cls(
            **parsing.wiring(),
            outputs=section.integer("output", 1, low=1, high=limits.MAX_TENSOR_VALUES),
            batch_normalize=section.flag("batch_normalize"),
            activation=section.word("activation", "logistic", ACTIVATIONS),
        )

    def output_shape(self) -> Shape:
        return Shape(self.outputs, 1, 1)

    def arrays(self) -> tuple[Array, ...]:
        inputs = self.inputs[0].values
        return (
            Array("bias", (self.outputs,), "parameter"),
            weight_array((self.outputs, inputs), inputs),
            *(norm_arrays(self.outputs) if self.batch_normalize else ()),
        )

    def describe(self) -> str:
        return f"{'connected':37s}{self.inputs[0].values:4d}  ->  {self.outputs:4d}"

    def forward(self, block: LayerState, context: Context, *inputs: Tensor) -> Tensor:
        import torch.nn.functional as F

        from darknetpy.ops.activations import activate

        bias = None if self.batch_normalize else block.bias
        x = F.linear(inputs[0].flatten(1), block.weight, bias)[..., None, None]
        if self.batch_normalize:
            return normalise(block, context, x, self.activation)
        return activate(x, self.activation)
