"""What a sample of an op's inputs is, and the seeded tensors that it is made of."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

ALL_TYPES = (torch.float32, torch.float16, torch.bfloat16)


class Sample(NamedTuple):
    name: str
    arguments: tuple[Any, ...]  # on the CPU


class TensorMaker:
    """Makes the tensors of samples, without touching the program's random state."""

    def __init__(self, types: tuple[torch.dtype, ...], large: bool = False) -> None:
        """With `large`, there are also samples of millions of values."""
        self.types, self.large = types, large
        self._generator = torch.Generator().manual_seed(0)

    def uniform(self, *shape: int, low: float = 0.0, high: float = 1.0) -> Tensor:
        return torch.rand(shape, generator=self._generator) * (high - low) + low

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self._generator)

    def matrix(self, rows: int, columns: int, margin: int, dtype: torch.dtype) -> Tensor:
        """With `margin` more columns on each side, as in a route. Exact even in bfloat16."""
        whole = self.normal(rows, columns + 2 * margin).bfloat16().to(dtype)
        return whole[:, margin : margin + columns]

    def norm(self, x: Tensor) -> tuple[Tensor, ...]:
        """Return a mean, variance, scale and bias for the columns of `x`."""
        count = x.shape[1]
        mean, scale, bias = self.normal(count) / 2, self.normal(count) * 3, self.normal(count)
        return mean, self.uniform(count, low=0.2, high=2), scale, bias
