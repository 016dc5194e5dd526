"""The torch module of one layer."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from darknetpy.layers.base import Layer
from darknetpy.layers.context import Context

_OUTSIDE_A_NETWORK = Context()


class Block(nn.Module):
    """Holds a layer's arrays, uninitialised at first, under their names."""

    def __init__(self, spec: Layer, lender: Block | None = None) -> None:
        super().__init__()
        self.spec = spec
        object.__setattr__(self, "lender", lender)  # not as a child: its arrays are stored once
        for array in spec.arrays():
            # Channels last like the activations, so that no convolution has to reorder them.
            layout = torch.channels_last if len(array.shape) == 4 else torch.contiguous_format
            tensor = torch.empty(array.shape, dtype=torch.float32, memory_format=layout)
            if array.role == "statistic":
                self.register_buffer(array.name, tensor)
            else:
                self.register_parameter(array.name, nn.Parameter(tensor, not spec.control.frozen))
        for name, tensor in spec.constants().items():
            self.register_buffer(name, tensor, persistent=False)

    def stored(self) -> list[Tensor]:
        """The arrays in the order of the .weights file."""
        return [getattr(self, array.name) for array in self.spec.arrays()]

    @torch.no_grad()
    def initialise(self, generator: torch.Generator | None = None) -> None:
        for array, tensor in zip(self.spec.arrays(), self.stored(), strict=True):
            low, high = array.initial
            tensor.copy_(torch.rand(array.shape, generator=generator) * (high - low) + low)

    @torch.no_grad()
    def load(self, arrays: Mapping[str, NDArray[np.float32]]) -> None:
        for name, values in arrays.items():
            getattr(self, name).copy_(torch.tensor(values))

    def forward(self, *inputs: Tensor, context: Context = _OUTSIDE_A_NETWORK) -> Tensor:
        return self.spec.forward(self, context, *inputs)

    @property
    def has_hooks(self) -> bool:
        """Whether a user's hook expects this module to be called, with tensors."""
        forward = self._forward_pre_hooks or self._forward_hooks
        return bool(forward or self._backward_pre_hooks or self._backward_hooks)

    def extra_repr(self) -> str:
        return " ".join(self.spec.describe().split())
