"""Training's pass through a convolution and its batch norm on a CPU, as one op each way.

The twins are the separate ops of convolution_cpu.py and batch_norm.py, in the same order.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from darknetpy.ops import batch_norm, convolution_cpu
from darknetpy.ops.activations import FUSED_ACTIVATIONS
from darknetpy.ops.batch_norm import ROLLING_RATE, Norm, as_rows, from_rows, roll_statistics
from darknetpy.ops.convolution_cpu import WINDOW, empty_channels_last, output_sides
from darknetpy.ops.deferred import (
    Deferred,
    NormInputs,
    Piece,
    Value,
    halves_of,
    sole_piece,
    written,
)
from darknetpy.ops.runtime.registry import Op
from darknetpy.ops.support import Geometry

# `x` has one row a pixel. With the next five it is the `NormInputs` of the convolution's input.
_LAYER = (
    "Tensor x, Tensor? x_mean, Tensor? x_variance, Tensor? x_scale, Tensor? x_bias, "
    f"int x_activation, int[] shape, Tensor weight, {WINDOW}"
)
_NORM = "Tensor y, Tensor mean, Tensor variance, Tensor scale, Tensor bias, int activation"
NOT_DEFERRED = None, None, None, None, 0


def _input(recipe: Sequence[Any], shape: Sequence[int]) -> Tensor:
    rows = recipe[0] if recipe[1] is None else batch_norm.normalise_activate.twin(*recipe)
    return from_rows(rows, torch.Size(shape))


def _forward_results(*arguments: Any) -> tuple[Tensor, ...]:
    shape, weight, stride, padding, dilation = arguments[6:11]
    filters, _, size, _ = weight.shape
    height, width = output_sides(shape[2:], size, stride, padding, dilation)
    empty = weight.new_empty
    return empty((shape[0] * height * width, filters)), empty(filters), empty(filters)


def _forward_twin(*arguments: Any) -> tuple[Tensor, ...]:
    shape, weight, *window, rolling_mean, rolling_variance, rate = arguments[6:]
    y = as_rows(convolution_cpu.convolve.twin(_input(arguments[:6], shape), weight, None, *window))
    mean, variance = batch_norm.channel_moments.twin(y)
    roll_statistics(rolling_mean, rolling_variance, mean, variance, len(y), rate)
    return y.clone(), mean.clone(), variance.clone()


def _backward_results(*arguments: Any) -> tuple[Tensor, ...]:
    (shape, weight), of_x = arguments[6:8], arguments[-1]
    return (
        empty_channels_last(weight, shape[0] * of_x, *shape[1:]),
        empty_channels_last(weight, *weight.shape),
        weight.new_empty((2, weight.shape[0])),
    )


def _backward_twin(*arguments: Any) -> tuple[Tensor, ...]:
    (shape, weight, *window), (gradient, y, *norm, of_x) = arguments[6:12], arguments[12:]
    sums = batch_norm.normalise_backward_sums.twin(gradient, y, *norm)
    batch_norm.normalise_backward_input.twin(
        gradient, y, *norm, sums, 1 / len(y), of_y := torch.empty_like(y)
    )
    x, size = _input(arguments[:6], shape), weight.shape[2]
    sides = output_sides(shape[2:], size, *window[:3])
    of_y = from_rows(of_y, torch.Size((shape[0], len(weight), *sides)))
    x_gradient = _backward_results(*arguments)[0]
    if of_x:
        x_gradient = convolution_cpu.convolve_input_gradient.twin(of_y, weight, shape[2:], *window)
    return x_gradient, convolution_cpu.convolve_weight_gradient.twin(of_y, x, size, *window), sums


# Returns the convolution's output as rows, with its mean and variance.
conv_norm_forward = Op(
    f"conv_norm_forward({_LAYER}, Tensor(a!) rolling_mean, Tensor(b!) rolling_variance, "
    "float rate) -> (Tensor, Tensor, Tensor)",
    _forward_results,
    _forward_twin,
    devices=("cpu",),
)
# Returns the gradients of the input (empty unless `of_x`), the weights, and the bias and scale.
conv_norm_backward = Op(
    f"conv_norm_backward({_LAYER}, Tensor gradient, {_NORM}, bool of_x) "
    "-> (Tensor, Tensor, Tensor)",
    _backward_results,
    _backward_twin,
    devices=("cpu",),
)


def train_conv_norm(
    value: Value, weight: Tensor, geometry: Geometry, norm: Norm, activation: str
) -> Deferred:
    """Convolve, and normalise by the batch's statistics. Neither input nor result is written."""
    if (piece := sole_piece(value)) and piece.recipe:
        x, source = piece.stand_in, tuple(piece.recipe)
    else:
        x = written(value)
        source = as_rows(x.detach()), *NOT_DEFERRED
    kind = FUSED_ACTIVATIONS.index(activation)
    made: list[NormInputs] = []
    whole, *halves = _ConvNorm.apply(x, weight, *norm, source, geometry, kind, made)
    return Deferred([Piece(made[0], whole, None, tuple(halves))])


class _ConvNorm(torch.autograd.Function):
    """Appends the result's recipe to `made`, and returns the stand-ins: whole, and any halves."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, *others: Any) -> tuple[Tensor, ...]:
        scale, bias, rolling_mean, rolling_variance, source, geometry, kind, made = others
        y, mean, variance = conv_norm_forward(
            *source, x.shape, weight, *geometry, rolling_mean, rolling_variance, ROLLING_RATE
        )
        made.append(NormInputs(y, mean, variance, scale.detach(), bias.detach(), kind))
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*source[:-1], weight, y, mean, variance, scale, bias)
        ctx.constants = source[-1], x.shape, geometry, kind
        filters, _, size, _ = weight.shape
        sides = output_sides(x.shape[2:], size, *geometry[:3])
        widths = [filters] if filters % 2 else [filters, filters // 2, filters // 2]
        return tuple(y.new_empty_strided((x.shape[0], n, *sides), (0, 0, 0, 0)) for n in widths)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        saved, (x_kind, shape, geometry, kind) = ctx.saved_tensors, ctx.constants
        gradient, of_x = _whole_gradient(saved[6], *gradients), ctx.needs_input_grad[0]
        x_gradient, weight_gradient, sums = conv_norm_backward(
            *saved[:5], x_kind, shape, saved[5], *geometry, gradient, *saved[6:], kind, of_x
        )
        return x_gradient if of_x else None, weight_gradient, sums[1], sums[0], *[None] * 6


def _whole_gradient(y: Tensor, whole: Tensor | None = None, *halves: Tensor | None) -> Tensor:
    """Add up the stand-ins' gradients, as rows."""
    if whole is not None and all(half is None for half in halves):
        return as_rows(whole)
    rows = torch.zeros_like(y) if whole is None else as_rows(whole).clone()
    for part, half in zip(halves_of(y.shape[1]), halves, strict=False):
        if half is not None:
            rows[:, part] += as_rows(half)
    return rows
