"""[softmax]"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from darknetpy.layers.base import LayerState, Objective, ParseContext, Shape
from darknetpy.layers.class_tree import IGNORED, Tree
from darknetpy.layers.hierarchy import log_conditional, parse_tree, tree_constants

if TYPE_CHECKING:
    from torch import Tensor

    from darknetpy.layers.context import Context


@dataclass(frozen=True, kw_only=True)
class Softmax(Objective):
    """Keeps its input's shape. Its truths are one row of targets for each image."""

    groups: int
    temperature: float
    spatial: bool  # over the channels of each pixel
    noloss: bool
    tree: Tree | None = None  # if there is one, a class's output is its share among siblings

    @classmethod
    def parse(cls, parsing: ParseContext) -> Softmax:
        section = parsing.section
        wiring = parsing.wiring()
        return cls(
            **wiring,
            tree=parse_tree(section, wiring["inputs"][0].values),
            groups=section.integer("groups", 1, low=1),
            temperature=section.number("temperature", 1.0, low=1e-9),
            spatial=section.flag("spatial"),
            noloss=section.flag("noloss"),
        )

    def output_shape(self) -> Shape:
        if (values := self.inputs[0].values) % self.groups:
            raise self.section.error(
                "groups", f"groups={self.groups} must divide the layer's {values} inputs"
            )
        return self.inputs[0]

    def constants(self) -> dict[str, Tensor]:
        return tree_constants(self.tree)

    def describe(self) -> str:
        return f"{'softmax':47s}{self.shape.values:4d}"

    def forward(self, block: LayerState, context: Context, *inputs: Tensor) -> Tensor:
        return self._logarithms(block, inputs[0]).exp()

    def loss(
        self, block: LayerState, context: Context, x: Tensor, truths: Tensor
    ) -> tuple[Tensor, Tensor]:
        import torch

        from darknetpy.ops.heads.reference import pack_statistics

        logarithms, targets = self._logarithms(block, x.detach()), truths.reshape(x.shape)
        counted = (targets != IGNORED) & (not self.noloss)
        delta = torch.where(counted, targets - logarithms.exp(), 0)
        # Darknet counts every class with a target in full, however small the target.
        return delta, pack_statistics(torch.where(counted & (targets != 0), -logarithms, 0).sum())

    def cost(self, statistics: Tensor) -> Tensor:
        return statistics[..., 0]

    def _logarithms(self, block: LayerState, x: Tensor) -> Tensor:
        if self.spatial and not self.tree:
            return x.float().log_softmax(1)
        rows = x.float().flatten(1) / self.temperature
        if self.tree:
            return log_conditional(block, rows).reshape(x.shape)
        return rows.unflatten(1, (self.groups, -1)).log_softmax(2).reshape(x.shape)
