"""[route]"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from darknetpy.layers.base import Layer, LayerState, ParseContext, Shape

if TYPE_CHECKING:
    from torch import Tensor

    from darknetpy.layers.context import Context
    from darknetpy.ops.deferred import Value


@dataclass(frozen=True, kw_only=True)
class Route(Layer):
    """Joins part `group_id` of `groups` of each source along the channels."""

    groups: int
    group_id: int

    @classmethod
    def parse(cls, parsing: ParseContext) -> Route:
        section = parsing.section
        groups = section.integer("groups", 1, low=1)
        section.accept("stream", "wait_stream")
        return cls(
            **parsing.wiring(*parsing.references("layers")),
            groups=groups,
            group_id=section.integer("group_id", 0, low=0, high=groups - 1),
        )

    def output_shape(self) -> Shape:
        first = self.inputs[0]
        for source, shape in zip(self.sources, self.inputs, strict=True):
            if shape[1:] != first[1:]:
                raise self.section.error(
                    "layers",
                    f"[route] joins layers of different sizes: layer {self.sources[0]} is "
                    f"{first.width}x{first.height} and layer {source} is {shape.width}x"
                    f"{shape.height}. Mend `layers=`",
                )
            if shape.channels % self.groups:
                raise self.section.error(
                    "groups",
                    f"groups={self.groups} must divide the {shape.channels} channels "
                    f"of layer {source}",
                )
        return first._replace(channels=sum(shape.channels for shape in self.inputs) // self.groups)

    def describe(self) -> str:
        count = len(self.sources)
        gap = " \t    " if count > 3 else " \t            " if count > 1 else " \t\t            "
        group = f"{self.group_id}/{self.groups}" if self.groups > 1 else ""
        return f"route  {' '.join(map(str, self.sources))}{gap}{group:>14s} -> {self.shape} "

    def forward(self, block: LayerState, context: Context, *inputs: Tensor) -> Tensor:
        from darknetpy.ops.deferred import materialize

        return materialize(self.forward_deferred(block, context, *inputs))

    def forward_deferred(self, block: LayerState, context: Context, *inputs: Value) -> Value:
        from darknetpy.ops.deferred import channel_group, concat

        return concat([channel_group(x, self.group_id, self.groups) for x in inputs])
