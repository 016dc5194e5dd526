"""[maxpool]"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from darknetpy.layers.base import LayerState, ParseContext, Shape
from darknetpy.layers.pool import Pool

if TYPE_CHECKING:
    from torch import Tensor

    from darknetpy.layers.context import Context
    from darknetpy.ops.deferred import Value


@dataclass(frozen=True, kw_only=True)
class Maxpool(Pool):
    out_channels: int = 0  # if not 0, it pools along the channels instead, down to so many
    zero_nonmax: bool = False  # keeps only the pixels that are the largest around them

    @classmethod
    def parse(cls, parsing: ParseContext) -> Maxpool:
        section = parsing.section
        out_channels = section.integer("out_channels", 1, low=1)
        return cls(
            **cls.parse_window(parsing),
            antialiasing=section.integer("antialiasing", 0, low=0, high=2),
            out_channels=out_channels if section.flag("maxpool_depth") else 0,
            zero_nonmax=section.flag("maxpool_zero_nonmax"),
        )

    @property
    def is_plain(self) -> bool:
        return not (self.antialiasing or self.out_channels or self.zero_nonmax)

    def output_shape(self) -> Shape:
        channels, height, width = self.inputs[0]
        if self.out_channels > channels:
            raise self.section.error(
                "out_channels", f"out_channels must be at most the {channels} input channels"
            )
        if self.out_channels:
            return Shape(self.out_channels, *self.after_blur((height, width)))
        if self.zero_nonmax and self.positions(self.size, self.padding) != (height, width):
            raise self.section.error(
                "maxpool_zero_nonmax", "maxpool_zero_nonmax needs stride=1 and the default padding"
            )
        return super().output_shape()

    def flops(self) -> float:
        return self.size**2 * self.inputs[0].values if self.out_channels else super().flops()

    def describe(self) -> str:
        return self.describe_as("max-depth" if self.out_channels else "max")

    def forward(self, block: LayerState, context: Context, *inputs: Tensor) -> Tensor:
        import torch.nn.functional as F

        from darknetpy.ops.pool import max_pool

        (x,) = inputs
        if self.out_channels:
            x = F.pad(x, (0, 0, 0, 0, 0, -x.shape[1] % self.out_channels), value=-math.inf)
            return self.blur(x.unflatten(1, (-1, self.out_channels)).max(1).values)
        pooled = max_pool(x, self.size, self.step, self.padding)
        return self.blur(x * (x == pooled) if self.zero_nonmax else pooled)

    def forward_deferred(self, block: LayerState, context: Context, *inputs: Value) -> Value:
        from darknetpy.ops.deferred import materialize, materialize_pooled

        halves = self.is_plain and (self.size, self.stride) == (2, (2, 2)) and self.padding < 2
        pooled = materialize_pooled(inputs[0]) if halves else None
        return self.forward(block, context, materialize(inputs[0])) if pooled is None else pooled
