"""A convolution with its batch norm and activation, forward and backward."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

from darknetpy.ops.activations import activate
from darknetpy.ops.batch_norm import Norm, SharedBatch, batch_norm_activate
from darknetpy.ops.convolution_cpu import Convolve
from darknetpy.ops.support import Geometry, has_native_kernel, tuned_library


def conv_norm_activate(
    x: Tensor,
    weight: Tensor,
    geometry: Geometry,
    norm: Norm,
    activation: str,
    training: bool,
    shared: SharedBatch | None = None,
) -> Tensor:
    convolved = _convolve(x, weight, None, geometry)
    return batch_norm_activate(convolved, norm, activation, training, shared)


def conv_bias_activate(
    x: Tensor, weight: Tensor, geometry: Geometry, bias: Tensor, activation: str
) -> Tensor:
    return activate(_convolve(x, weight, bias, geometry), activation)


def _convolve(x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry) -> Tensor:
    """The choice depends on shapes and the CPU alone, so that runs repeat bit for bit."""
    stride, padding, dilation, groups = geometry
    if (
        x.is_cpu
        and x.dtype == weight.dtype == torch.float32
        and x.numel() > 0
        and not torch.is_autocast_enabled("cpu")
        and groups == 1
        and max(stride) <= (weight.shape[2] if dilation == 1 else 1)
        and has_native_kernel(weight.shape, geometry)
        and not torch.compiler.is_compiling()  # which fuses around torch's own
        and tuned_library()
    ):
        return Convolve.apply(x, weight, bias, (stride, padding, dilation))
    return F.conv2d(x, weight, bias, *geometry)
