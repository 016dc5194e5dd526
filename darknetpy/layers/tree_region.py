"""YOLO9000's [region], whose classes form a tree."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import TYPE_CHECKING

from darknetpy.layers.base import LayerState, ParseContext
from darknetpy.layers.class_tree import Tree
from darknetpy.layers.head import named_sums
from darknetpy.layers.hierarchy import (
    absolute,
    log_conditional,
    parse_tree,
    path_errors,
    tree_constants,
)
from darknetpy.layers.region import Region

if TYPE_CHECKING:
    from torch import Tensor

    from darknetpy.layers.context import Context


@dataclass(frozen=True, kw_only=True)
class TreeRegion(Region):
    """The kernels of a plain [region] see to boxes and matching, and torch to the classes."""

    tree: Tree

    @classmethod
    def parse(cls, parsing: ParseContext) -> Region:
        plain = Region.parse(parsing)
        if (tree := parse_tree(parsing.section, plain.classes)) is None:
            return plain
        values = {field.name: getattr(plain, field.name) for field in fields(plain) if field.init}
        # With these, and logits of 0, the kernel's class delta is a multiple of the one-hot target.
        values.update(softmax=False, focal_loss=False)
        return cls(**values, tree=tree)

    def constants(self) -> dict[str, Tensor]:
        return super().constants() | tree_constants(self.tree)

    def forward(self, block: LayerState, context: Context, *inputs: Tensor) -> Tensor:
        output = super().forward(block, context, *inputs)
        box, conditional = self._split(block, output)
        return self._concat(box, conditional)

    def loss(
        self, block: LayerState, context: Context, x: Tensor, truths: Tensor
    ) -> tuple[Tensor, Tensor]:
        import torch

        from darknetpy.ops.heads.dispatch import by_prediction
        from darknetpy.ops.heads.records import RegionStatistics
        from darknetpy.ops.heads.reference import pack_statistics

        box, conditional = self._split(block, x.detach())
        classless = self._concat(box, torch.zeros_like(conditional))
        delta, statistics = super().loss(block, context, classless, truths)
        delta = by_prediction(delta, len(self.mask))
        strength, class_ids = delta[..., 5:].max(-1, keepdim=True)
        delta = self._concat(delta[..., :5], strength * path_errors(block, conditional, class_ids))
        sums = named_sums(RegionStatistics, statistics)._replace(
            class_targets=(strength > 0).sum(),
            class_score=(absolute(block, conditional).gather(-1, class_ids) * (strength > 0)).sum(),
            squares=(delta / self.delta_scale).square().sum(),
        )
        return delta, pack_statistics(*sums)

    def decode(
        self, block: LayerState, context: Context, x: Tensor, frames: Tensor, threshold: float
    ) -> Tensor:
        """A box gets one class, the last that is sure enough, and that class's own probability."""
        import torch

        box, conditional = self._split(block, x.detach())
        one_class = self._concat(box, torch.ones_like(box[..., :1]))
        rows = super().decode(block, context, one_class, frames, threshold)
        scores = absolute(block, conditional).flatten(1, 3)
        sure = scores > context.hier_thresh
        is_last = sure & (sure.cumsum(-1) == sure.sum(-1, keepdim=True))
        return torch.cat([rows[..., :5], scores.where(is_last & (rows[..., 5:] > 0), 0)], -1)

    def _split(self, block: LayerState, x: Tensor) -> tuple[Tensor, Tensor]:
        """By prediction: the box with its objectness, and each class's share of its group."""
        from darknetpy.ops.heads.dispatch import by_prediction

        raw = by_prediction(x, len(self.mask))
        return raw[..., :5], log_conditional(block, raw[..., 5:]).exp()

    @staticmethod
    def _concat(box: Tensor, classes: Tensor) -> Tensor:
        import torch

        from darknetpy.ops.heads.dispatch import by_channel

        return by_channel(torch.cat([box, classes], -1))
