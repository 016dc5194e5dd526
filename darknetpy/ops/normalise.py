"""Batch norm with its activation, forward and backward. Only its input is kept in between."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from darknetpy.ops import batch_norm as kernels
from darknetpy.ops.activations import LEAKY_SLOPE, activate
from darknetpy.ops.batch_norm import ROLLING_RATE, Norm, SharedBatch, as_rows, from_rows
from darknetpy.ops.cuda.pooled_norm import pooled_backward_input, pooled_backward_sums
from darknetpy.ops.deferred import (
    Deferred,
    NormInputs,
    Piece,
    Value,
    can_pool,
    halves_of,
    materialize,
)
from darknetpy.ops.runtime.registry import Op
from darknetpy.ops.support import FUSED_ACTIVATIONS, NORM_EPSILON


def batch_norm_activate(
    x: Tensor, norm: Norm, activation: str, training: bool, shared: SharedBatch | None = None
) -> Value:
    """Normalise an NCHW tensor and activate it. Training also moves the rolling statistics.

    A result that has a gradient is usually deferred.
    """
    if activation not in FUSED_ACTIVATIONS:
        linear = batch_norm_activate(x, norm, "linear", training, shared)
        return activate(materialize(linear), activation)
    if x.dtype != torch.float32 and (x.is_cpu or x.dtype == torch.float64):
        in_float = batch_norm_activate(x.float(), norm, activation, training, shared)
        return materialize(in_float).to(x.dtype)
    if not shared and _is_left_to_torch(x, training):
        return _in_torch(x, norm, activation, training)
    rows = as_rows(x.detach())
    if training:
        mean, variance, pixels = _batch_statistics(rows, len(x), norm, shared)
        inverse_count = 1 / pixels
    else:
        mean, variance = norm.rolling_mean.float(), norm.rolling_variance.float()
        inverse_count, shared = 0.0, None
    scale, bias = norm.scale.float(), norm.bias.float()
    kind = FUSED_ACTIVATIONS.index(activation)
    norm_inputs = NormInputs(rows, mean, variance, scale.detach(), bias.detach(), kind)
    if not (torch.is_grad_enabled() and any(tensor.requires_grad for tensor in (x, scale, bias))):
        return from_rows(kernels.normalise_activate(*norm_inputs), x.shape)
    whole, pooled, *halves = _Normalise.apply(x, scale, bias, norm_inputs, inverse_count, shared)
    pooled = pooled if can_pool(x, kind) else None
    return Deferred([Piece(norm_inputs, whole, pooled, () if x.shape[1] % 2 else tuple(halves))])


def _is_left_to_torch(x: Tensor, training: bool) -> bool:
    """Torch's batch norm moves far less memory than our references, and can be compiled."""
    if training and x.numel() == x.shape[1]:  # which torch refuses
        return False
    if torch.compiler.is_compiling():
        return True
    if x.is_cpu and not training:  # the exports follow our reference
        return False
    return not all(op.is_native(x.device) for op in kernels.TRAINING_OPS)


def _in_torch(x: Tensor, norm: Norm, activation: str, training: bool) -> Tensor:
    scale, bias, mean, variance = (array.float() for array in norm)
    y = F.batch_norm(x, mean, variance, scale, bias, training, ROLLING_RATE, NORM_EPSILON)
    if training and mean is not norm.rolling_mean:
        norm.rolling_mean.copy_(mean)
        norm.rolling_variance.copy_(variance)
    return F.leaky_relu_(y, LEAKY_SLOPE) if activation == "leaky" else activate(y, activation)


def _batch_statistics(
    rows: Tensor, images: int, norm: Norm, shared: SharedBatch | None
) -> tuple[Tensor, Tensor, int]:
    """The mean, the variance, and the number of pixels behind them."""
    mean, variance = kernels.channel_moments(rows)
    pixels = len(rows)
    if shared:
        mean = mean.double()
        moments = torch.stack([mean, variance + mean * mean]) * (images / shared.images)
        mean, squares = shared.all_reduce(moments)
        mean, variance = mean.float(), (squares - mean * mean).clamp_(min=0).float()
        pixels = pixels // images * shared.images
    kernels.roll_statistics(norm.rolling_mean, norm.rolling_variance, mean, variance, pixels)
    return mean, variance, pixels


class _Normalise(torch.autograd.Function):
    """Returns the placeholders of a Piece: whole, pooled, and the two halves.

    `inverse_count` is 1 / the pixels behind the mean and variance, or 0 if those are constants.
    """

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        scale: Tensor,
        bias: Tensor,
        norm_inputs: NormInputs,
        inverse_count: float,
        shared: SharedBatch | None,
    ) -> tuple[Tensor, ...]:
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*norm_inputs[:-1])
        ctx.shape, ctx.activation = x.shape, norm_inputs.activation
        ctx.inverse_count, ctx.shared = inverse_count, shared
        images, channels, height, width = x.shape
        pooled = images, channels, height // 2, width // 2
        half = images, channels // 2, height, width
        nothing = x.new_empty(())
        return tuple(nothing.expand(shape) for shape in (x.shape, pooled, half, half))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        norm_inputs = NormInputs._make((*ctx.saved_tensors, ctx.activation))
        whole, pooled, *halves = (None if part is None else as_rows(part) for part in gradients)
        parts = [(slice(None), norm_inputs, whole, pooled)]
        if any(half is not None for half in halves):  # channels are independent
            parts = [
                (
                    part,
                    norm_inputs.columns(part),
                    _added(whole, part, half),
                    _added(pooled, part, None),
                )
                for part, half in zip(halves_of(ctx.shape[1]), halves, strict=True)
            ]
        calls = [_backward_call(*part[1:], ctx.shape[3]) for part in parts]
        each = [sum_op(*arguments) for sum_op, _, arguments in calls]
        sums = each[0] if len(each) == 1 else torch.cat(each, 1)
        if ctx.shared:
            totals = ctx.shared.all_reduce(sums)
            each = [totals[:, part].contiguous() for part, *_ in parts]
        x_gradient = norm_inputs.x.new_empty(norm_inputs.x.shape)
        for (part, *_), (_, finish, arguments), own in zip(parts, calls, each, strict=True):
            finish(*arguments, own, ctx.inverse_count, x_gradient[:, part])
        return from_rows(x_gradient, ctx.shape), sums[1], sums[0], None, None, None


def _added(whole: Tensor | None, part: slice, own: Tensor | None) -> Tensor | None:
    """The gradient of some columns: their share of `whole`, and their own."""
    if whole is None:
        return own
    return whole[:, part] if own is None else whole[:, part] + own


def _backward_call(
    norm_inputs: NormInputs, gradient: Tensor | None, pooled: Tensor | None, width: int
) -> tuple[Op[Tensor], Op[None], tuple[object, ...]]:
    """The op that makes the sums, the op that makes the input's gradient, and their arguments."""
    if pooled is not None:
        return (
            pooled_backward_sums,
            pooled_backward_input,
            (pooled, gradient, *norm_inputs[:-1], width),
        )
    if gradient is None:  # a half that nothing reads
        gradient = norm_inputs.x.new_zeros(norm_inputs.x.shape)
    return (
        kernels.normalise_backward_sums,
        kernels.normalise_backward_input,
        (gradient, *norm_inputs),
    )
