"""A convolution with its batch norm and activation, forward and backward."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch.nn.functional as F
from torch import Tensor

from darknetpy.ops import native
from darknetpy.ops.activations import activate
from darknetpy.ops.batch_norm import Norm, SharedBatch, batch_norm_activate


class Geometry(NamedTuple):
    stride: tuple[int, int]  # down, across
    padding: int
    dilation: int
    groups: int


_MAX_REACH = 32  # of a native window or stride, which bounds the rows that a thread copies


def tuned_library() -> Any:
    """The CPU's library if it has convolutions for this instruction set, else None."""
    library = native.library("cpu")
    tuned = library and native.INSTRUCTION_SETS[library.active_isa()] != "portable"
    return library if tuned else None


def has_native_kernel(weight_shape: Sequence[int], geometry: Geometry) -> bool:
    """Dense filters do, and the usual depthwise ones."""
    filters, channels, size, _ = weight_shape
    stride, padding, dilation, groups = geometry
    if groups == 1:
        return max(size * dilation, padding, *stride) <= _MAX_REACH
    depthwise = filters == groups and channels == 1
    return depthwise and size in (3, 5) and stride in ((1, 1), (2, 2)) and dilation == 1


def conv_norm_activate(
    x: Tensor,
    weight: Tensor,
    geometry: Geometry,
    norm: Norm,
    activation: str,
    training: bool,
    shared: SharedBatch | None = None,
) -> Tensor:
    convolved = F.conv2d(x, weight, None, *geometry)
    return batch_norm_activate(convolved, norm, activation, training, shared)


def conv_bias_activate(
    x: Tensor, weight: Tensor, geometry: Geometry, bias: Tensor, activation: str
) -> Tensor:
    return activate(F.conv2d(x, weight, bias, *geometry), activation)
