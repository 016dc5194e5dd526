"""A convolution with its batch norm and activation, forward and backward."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

from darknetpy.ops.activations import activate
from darknetpy.ops.batch_norm import Norm, SharedBatch
from darknetpy.ops.conv_norm_cpu import train_conv_norm
from darknetpy.ops.convolution_cpu import Convolve, pixels_read
from darknetpy.ops.cuda import layout
from darknetpy.ops.deferred import Deferred, Value, materialize, remade_for_backward
from darknetpy.ops.normalise import batch_norm_activate
from darknetpy.ops.runtime import native
from darknetpy.ops.support import FUSED_ACTIVATIONS, Geometry, has_native_kernel, tuned_library


def conv_norm_activate(
    x: Value,
    weight: Tensor,
    geometry: Geometry,
    norm: Norm,
    activation: str,
    training: bool,
    shared: SharedBatch | None = None,
) -> Value:
    if (
        training
        and not shared
        and activation in FUSED_ACTIVATIONS
        and all(tensor.dtype == torch.float32 for tensor in norm)
        and _is_one_op(x, weight, geometry)
    ):
        return train_conv_norm(x, weight, geometry, norm, activation)
    convolved = _convolve(x, weight, None, geometry)
    return batch_norm_activate(convolved, norm, activation, training, shared)


def conv_bias_activate(
    x: Value, weight: Tensor, geometry: Geometry, bias: Tensor, activation: str
) -> Tensor:
    return activate(_convolve(x, weight, bias, geometry), activation)


def _convolve(value: Value, weight: Tensor, bias: Tensor | None, geometry: Geometry) -> Tensor:
    x = materialize(value)
    learns = weight.requires_grad and torch.is_grad_enabled()
    if x.is_cpu and learns and weight.shape[2] == 1 and max(geometry.stride) > 1:
        value = x = pixels_read(x, geometry.stride, geometry.padding)
        geometry = Geometry((1, 1), 0, 1, geometry.groups)
    if torch.compiler.is_compiling():  # which fuses around torch's own
        return F.conv2d(x, weight, bias, *geometry)
    planar = _goes_planar(x, weight, geometry)
    with remade_for_backward(value, planar) as x:
        if _is_ours(x, weight, geometry):
            return Convolve.apply(x, weight, bias, geometry)
        y = F.conv2d(x, layout.as_planar(weight) if planar else weight, bias, *geometry)
    return y.contiguous(memory_format=torch.channels_last) if planar else y


def _is_one_op(value: Value, weight: Tensor, geometry: Geometry) -> bool:
    """Whether a learning layer's convolution and batch norm can run together."""
    x = value.pieces[0].placeholder if isinstance(value, Deferred) else value
    return (
        weight.requires_grad
        and torch.is_grad_enabled()
        and not torch.compiler.is_compiling()
        and (weight.shape[2] > 1 or max(geometry.stride) == 1)
        and _is_ours(x, weight, geometry)
        and native.load_cpu_ops()
    )


def _goes_planar(x: Tensor, weight: Tensor, geometry: Geometry) -> bool:
    return layout.is_strict(x) and layout.trains_planar(x, weight, geometry)


def _is_ours(x: Tensor, weight: Tensor, geometry: Geometry) -> bool:
    """Whether the CPU's own kernel runs. Shapes and the CPU decide, so runs repeat bit for bit."""
    stride, _, dilation, groups = geometry
    depthwise = groups > 1 and weight.shape[:2] == (groups, 1)
    return (
        x.is_cpu
        and x.dtype == weight.dtype == torch.float32
        and x.numel() > 0
        and not torch.is_autocast_enabled("cpu")
        and (depthwise or max(stride) <= (weight.shape[2] if dilation == 1 else 1))
        and has_native_kernel(weight.shape, geometry._replace(groups=1))  # groups become slices
        and tuned_library() is not None
    )
