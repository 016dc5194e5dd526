"""[cost]"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from darknetpy.layers.base import LayerState, Objective, ParseContext
from darknetpy.layers.class_tree import IGNORED
from darknetpy.layers.softmax import Softmax

if TYPE_CHECKING:
    from torch import Tensor

    from darknetpy.layers.context import Context


@dataclass(frozen=True, kw_only=True)
class Cost(Objective):
    """Compares its input with one row of targets for each image.

    Darknet hands this layer's delta through a softmax before it unchanged. So here the layer reads
    that softmax's input, and applies the softmax itself.
    """

    kind: str
    scale: float
    softmax: Softmax | None

    @classmethod
    def parse(cls, parsing: ParseContext) -> Cost:
        section = parsing.section
        before = parsing.earlier[-1] if parsing.earlier else None
        softmax = before if isinstance(before, Softmax) else None
        section.accept("ratio")  # Darknet computes a threshold from it, and then uses 0
        return cls(
            **parsing.wiring(*(softmax.sources if softmax else ())),
            kind=section.word("type", "sse", ("sse", "masked", "smooth")),
            # Darknet divides the rate by loss_scale, and only a softmax multiplies by it.
            scale=section.number("scale", 1.0) / (1 if softmax else parsing.net.loss_scale),
            softmax=softmax,
        )

    def constants(self) -> dict[str, Tensor]:
        return self.softmax.constants() if self.softmax else {}

    def describe(self) -> str:
        return f"{'cost':47s}{self.shape.values:4d}"

    def forward(self, block: LayerState, context: Context, *inputs: Tensor) -> Tensor:
        return self.softmax.forward(block, context, *inputs) if self.softmax else inputs[0]

    def loss(
        self, block: LayerState, context: Context, x: Tensor, truths: Tensor
    ) -> tuple[Tensor, Tensor]:
        import torch

        from darknetpy.ops.heads.reference import pack_statistics

        targets = truths.reshape(x.shape)
        error = torch.where(
            targets == IGNORED, 0, targets - self.forward(block, context, x.detach())
        )
        delta = error.clamp(-1, 1) if self.kind == "smooth" else error
        # The square of the error, which goes on in a straight line where the delta is clamped.
        return self.scale * delta, pack_statistics((delta * (2 * error - delta)).sum())

    def cost(self, statistics: Tensor) -> Tensor:
        return statistics[..., 0]
