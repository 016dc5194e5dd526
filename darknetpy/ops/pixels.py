"""Makes a network's input of 8-bit pixels. On a CPU, torch would take two passes over it."""

from __future__ import annotations

import torch

from darknetpy.ops.runtime.registry import Op

scale_pixels = Op(
    "scale_pixels(Tensor images) -> Tensor",
    lambda images: images.new_empty(images.shape, dtype=torch.float32),
    lambda images: images.contiguous() / 255,
    devices=("cpu",),
)
