"""[local_avgpool]"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from darknetpy.layers.base import LayerState, ParseContext
from darknetpy.layers.pool import Pool

if TYPE_CHECKING:
    from torch import Tensor

    from darknetpy.layers.context import Context


@dataclass(frozen=True, kw_only=True)
class LocalAvgpool(Pool):
    """The mean of each window's real pixels."""

    @classmethod
    def parse(cls, parsing: ParseContext) -> LocalAvgpool:
        return cls(**cls.parse_window(parsing))

    def describe(self) -> str:
        return self.describe_as("avg")

    def forward(self, block: LayerState, context: Context, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        return self._padded_means(x) / self._padded_means(x.new_ones((1, 1, *x.shape[2:])))

    def _padded_means(self, x: Tensor) -> Tensor:
        import torch.nn.functional as F

        margins = (self.padding // 2, self.padding - self.padding // 2)
        return F.avg_pool2d(F.pad(x, margins * 2), self.size, self.stride)
