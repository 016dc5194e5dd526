"""Inference convolutions on a GPU: our epilogue after cuDNN, and our own on tensor cores.

Activations are matrices with one row a pixel, and results go into `y`, which may be some of the
columns of a route's matrix.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from darknetpy.ops.activations import LEAKY_SLOPE, activate
from darknetpy.ops.batch_norm import as_rows, from_rows
from darknetpy.ops.runtime.registry import Op
from darknetpy.ops.support import FUSED_ACTIVATIONS

# Pixels by filters that one block computes, in the order of Tile in csrc/cuda/inference.h.
TILES = ((64, 64), (128, 32), (128, 128))
PACK_BYTES = 16


class SlidingWindow(NamedTuple):
    """The input's map and how a square filter moves over it."""

    height: int
    width: int
    size: int
    stride_down: int
    stride_across: int
    padding: int
    dilation: int

    def positions(self) -> tuple[int, int]:
        """The result's height and width."""
        spare = 2 * self.padding - self.dilation * (self.size - 1) - 1
        down = (self.height + spare) // self.stride_down
        return down + 1, (self.width + spare) // self.stride_across + 1


def has_tensor_cores(device: torch.device, dtype: torch.dtype) -> bool:
    needed = (7, 5) if dtype == torch.float16 else (8, 0)
    return device.type != "cuda" or torch.cuda.get_device_capability(device) >= needed


def torch_convolution(x: Tensor, weights: Tensor, window: SlidingWindow, groups: int = 1) -> Tensor:
    """The sums alone. Each row of `weights` is a filter as (size, size, channels).

    Weights from `planar_filters` make cuDNN run its NCHW kernels, between two transposing copies.
    """
    height, width, size, down, across, padding, dilation = window
    shape = torch.Size((-1, x.shape[1], height, width))
    if weights.dim() == 4:
        images, filters = from_rows(x, shape).contiguous(), weights
    else:
        images, filters = from_rows(x.contiguous(), shape), _filters(weights, size)
    return as_rows(F.conv2d(images, filters, None, (down, across), padding, dilation, groups))


def planar_filters(weights: Tensor, size: int) -> Tensor:
    """A copy as (filters, channels, size, size), in that order in memory too."""
    return _filters(weights, size).clone(memory_format=torch.contiguous_format)


def _filters(weights: Tensor, size: int) -> Tensor:
    return weights.view(len(weights), size, size, -1).permute(0, 3, 1, 2)


def _finish_reference(
    sums: Tensor, bias: Tensor, first: int, shortcut: Tensor | None, last: int, y: Tensor
) -> None:
    if y.dtype == torch.float32 and shortcut is None and FUSED_ACTIVATIONS[first] == "leaky":
        F.leaky_relu_(torch.add(sums, bias, out=y), LEAKY_SLOPE)  # the usual case, with no copy
        return
    result = activate(sums.float() + bias, FUSED_ACTIVATIONS[first])
    y.copy_(result if shortcut is None else activate(result + shortcut, FUSED_ACTIVATIONS[last]))


def _convolution_reference(
    x: Tensor,
    weights: Tensor,
    window: list[int],
    tile: int,
    splits: int,
    bias: Tensor,
    first: int,
    shortcut: Tensor | None,
    last: int,
    y: Tensor,
) -> None:
    sums = torch_convolution(x.float(), weights.float(), SlidingWindow(*window))
    _finish_reference(sums, bias, first, shortcut, last, y)


# y = last(first(sums + bias) + shortcut), or first(sums + bias) without a shortcut.
_EPILOGUE = "Tensor bias, int first, Tensor? shortcut, int last, Tensor(a!) y) -> ()"

finish_convolution = Op(
    f"finish_convolution(Tensor sums, {_EPILOGUE}", lambda *_: None, _finish_reference, ("cuda",)
)

# The rows of `x` are whole, aligned packs, and float32 is multiplied as TF32. `splits` blocks
# share each tile's sum.
tensor_core_convolution = Op(
    "tensor_core_convolution(Tensor x, Tensor weights, int[] window, int tile, int splits, "
    + _EPILOGUE,
    lambda *_: None,
    _convolution_reference,
    ("cuda",),
)
