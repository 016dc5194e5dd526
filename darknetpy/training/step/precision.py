"""`-precision` in training: the type of the activations, and float16's loss scale."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor

from darknetpy.ops.pixels import scale_pixels
from darknetpy.ops.runtime.precision import activation_type, cudnn_settings

# Deltas are summed over a batch, not averaged, so they need far less help than is usual.
_FIRST_SCALE = 16.0
_SCALE_RANGE = 2.0**-12, 2.0**14
_GROWTH = 2 ** (1 / 1000)  # a step; so in the long run one step in a thousand is dropped


class Precision:
    """With `one_size`, the images never change size, and cuDNN's search for algorithms pays.

    In strict float32 it always searches, as its guesses for channels-last tensors are poor there.
    """

    def __init__(self, name: str, device: torch.device, one_size: bool = False) -> None:
        self.name, self.device = name, device
        self.searches = device.type == "cuda" and (one_size or name == "fp32")
        self.dtype = activation_type(name)
        # On the device, so that neither a graph nor the host has to know it.
        self.scale = torch.full((), _FIRST_SCALE, device=device) if name == "fp16" else None

    def both_passes(self) -> AbstractContextManager[object]:
        on_gpu = self.device.type == "cuda"
        return cudnn_settings(self.name, self.searches) if on_gpu else nullcontext()

    def forward_pass(self) -> AbstractContextManager[object]:
        if self.dtype == torch.float32:
            return nullcontext()
        return torch.autocast(self.device.type, self.dtype, cache_enabled=False)

    def pixels(self, images: Tensor) -> Tensor:
        """8-bit (images, height, width, channels) as the network's input, in one pass."""
        if images.is_cpu and self.dtype == torch.float32:
            return scale_pixels(images.contiguous()).permute(0, 3, 1, 2)
        scaled = torch.empty_like(images, dtype=self.dtype)
        return torch.div(images, 255, out=scaled).permute(0, 3, 1, 2)

    def gradient(self, delta: Tensor, dtype: torch.dtype) -> Tensor:
        """Return the scaled gradient for a head's delta, which is overwritten."""
        return (delta.neg_() if self.scale is None else delta.mul_(-self.scale)).to(dtype)

    def unscale(self, gradient: Tensor) -> None:
        """Unscale a step's gradient. An overflow zeroes it and halves the scale."""
        if self.scale is None:
            return
        overflowed = ~gradient.div_(self.scale).sum().isfinite()
        gradient.masked_fill_(overflowed, 0)
        self.scale.copy_(torch.where(overflowed, self.scale / 2, self.scale * _GROWTH))
        self.scale.clamp_(*_SCALE_RANGE)
