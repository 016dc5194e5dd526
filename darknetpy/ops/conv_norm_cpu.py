"""Training's pass through a convolution and its batch norm on a CPU, as one op each way.

The references are the separate ops of convolution_cpu.py and batch_norm.py, in the same order.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from darknetpy.ops import batch_norm, convolution_cpu
from darknetpy.ops.batch_norm import ROLLING_RATE, Norm, as_rows, from_rows, roll_statistics
from darknetpy.ops.convolution_cpu import WINDOW, empty_channels_last, output_sides
from darknetpy.ops.deferred import (
    Deferred,
    NormInputs,
    Piece,
    Value,
    halves_of,
    materialize,
    sole_piece,
)
from darknetpy.ops.runtime.registry import Op
from darknetpy.ops.support import FUSED_ACTIVATIONS, Geometry

# `x` has one row a pixel. With the next five it is the `NormInputs` of the convolution's input.
_LAYER = (
    "Tensor x, Tensor? x_mean, Tensor? x_variance, Tensor? x_scale, Tensor? x_bias, "
    f"int x_activation, int[] shape, Tensor weight, {WINDOW}"
)
_NORM = "Tensor y, Tensor mean, Tensor variance, Tensor scale, Tensor bias, int activation"
NOT_DEFERRED = None, None, None, None, 0


class _Layer(NamedTuple):
    """The arguments that `_LAYER` names."""

    source: Sequence[Any]
    shape: Sequence[int]
    weight: Tensor
    window: Sequence[Any]  # stride, padding, dilation and groups

    @staticmethod
    def split_off(arguments: Sequence[Any]) -> tuple[_Layer, Sequence[Any]]:
        """Return the layer that an op's arguments begin with, and the rest of them."""
        return _Layer(arguments[:6], arguments[6], arguments[7], arguments[8:12]), arguments[12:]

    def input(self) -> Tensor:
        x, mean, *_ = self.source
        rows = x if mean is None else batch_norm.normalise_activate.reference(*self.source)
        return from_rows(rows, torch.Size(self.shape))

    def output_shape(self) -> torch.Size:
        filters, _, size, _ = self.weight.shape
        sides = output_sides(self.shape[2:], size, *self.window[:3])
        return torch.Size((self.shape[0], filters, *sides))


def _forward_results(*arguments: Any) -> tuple[Tensor, ...]:
    layer, _ = _Layer.split_off(arguments)
    images, filters, height, width = layer.output_shape()
    empty = layer.weight.new_empty
    return empty((images * height * width, filters)), empty(filters), empty(filters)


def _forward_reference(*arguments: Any) -> tuple[Tensor, ...]:
    layer, (rolling_mean, rolling_variance, rate) = _Layer.split_off(arguments)
    y = as_rows(
        convolution_cpu.convolve.reference(layer.input(), layer.weight, None, *layer.window)
    )
    mean, variance = batch_norm.channel_moments.reference(y)
    roll_statistics(rolling_mean, rolling_variance, mean, variance, len(y), rate)
    return y.clone(), mean.clone(), variance.clone()


def _backward_results(*arguments: Any) -> tuple[Tensor, ...]:
    (_, shape, weight, _), (*_, of_x) = _Layer.split_off(arguments)
    return (
        empty_channels_last(weight, shape[0] * of_x, *shape[1:]),
        empty_channels_last(weight, *weight.shape),
        weight.new_empty((2, weight.shape[0])),
    )


def _backward_reference(*arguments: Any) -> tuple[Tensor, ...]:
    layer, (gradient, y, *norm, of_x) = _Layer.split_off(arguments)
    _, shape, weight, window = layer
    sums, of_y = (
        batch_norm.normalise_backward_sums.reference(gradient, y, *norm),
        torch.empty_like(y),
    )
    batch_norm.normalise_backward_input.reference(gradient, y, *norm, sums, 1 / len(y), of_y)
    of_y = from_rows(of_y, layer.output_shape())
    x_gradient = _backward_results(*arguments)[0]
    if of_x:
        x_gradient = convolution_cpu.convolve_input_gradient.reference(
            of_y, weight, shape[2:], *window
        )
    x, size = layer.input(), weight.shape[2]
    return (
        x_gradient,
        convolution_cpu.convolve_weight_gradient.reference(of_y, x, size, *window),
        sums,
    )


# Returns the convolution's output as rows, with its mean and variance.
conv_norm_forward = Op(
    f"conv_norm_forward({_LAYER}, Tensor(a!) rolling_mean, Tensor(b!) rolling_variance, "
    "float rate) -> (Tensor, Tensor, Tensor)",
    _forward_results,
    _forward_reference,
    devices=("cpu",),
)
# Returns the gradients of the input (empty unless `of_x`), the weights, and the bias and scale.
conv_norm_backward = Op(
    f"conv_norm_backward({_LAYER}, Tensor gradient, {_NORM}, bool of_x) "
    "-> (Tensor, Tensor, Tensor)",
    _backward_results,
    _backward_reference,
    devices=("cpu",),
)


def train_conv_norm(
    value: Value, weight: Tensor, geometry: Geometry, norm: Norm, activation: str
) -> Deferred:
    """Convolve, and normalise by the batch's statistics. Neither input nor result is written."""
    if (piece := sole_piece(value)) and piece.norm_inputs:
        x, source = piece.placeholder, tuple(piece.norm_inputs)
    else:
        x = materialize(value)
        source = as_rows(x.detach()), *NOT_DEFERRED
    kind = FUSED_ACTIVATIONS.index(activation)
    made: list[NormInputs] = []
    whole, *halves = _ConvNorm.apply(x, weight, *norm, source, geometry, kind, made)
    return Deferred([Piece(made[0], whole, None, tuple(halves))])


class _ConvNorm(torch.autograd.Function):
    """Appends the result's `NormInputs` to `made`, and returns its whole and half placeholders.

    It calls the kernels directly, since the way through the public ops costs 4% of a small layer.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, *others: Any) -> tuple[Tensor, ...]:
        scale, bias, rolling_mean, rolling_variance, source, geometry, kind, made = others
        y, mean, variance = conv_norm_forward.run_native(
            *source, x.shape, weight, *geometry, rolling_mean, rolling_variance, ROLLING_RATE
        )
        made.append(NormInputs(y, mean, variance, scale.detach(), bias.detach(), kind))
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*source[:-1], weight, y, mean, variance, scale, bias)
        ctx.constants = source[-1], x.shape, geometry, kind
        images, filters, *sides = _Layer(source, x.shape, weight, geometry).output_shape()
        widths = [filters] if filters % 2 else [filters, filters // 2, filters // 2]
        return tuple(y.new_empty_strided((images, n, *sides), (0, 0, 0, 0)) for n in widths)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        *source, weight, y, mean, variance, scale, bias = ctx.saved_tensors
        x_kind, shape, geometry, kind = ctx.constants
        gradient, of_x = _whole_gradient(y, *gradients), ctx.needs_input_grad[0]
        norm = NormInputs(y, mean, variance, scale, bias, kind)
        x_gradient, weight_gradient, sums = conv_norm_backward.run_native(
            *source, x_kind, shape, weight, *geometry, gradient, *norm, of_x
        )
        return x_gradient if of_x else None, weight_gradient, sums[1], sums[0], *[None] * 6


def _whole_gradient(y: Tensor, whole: Tensor | None = None, *halves: Tensor | None) -> Tensor:
    """Add up the placeholders' gradients, as rows."""
    if whole is not None and all(half is None for half in halves):
        return as_rows(whole)
    rows = torch.zeros_like(y) if whole is None else as_rows(whole).clone()
    for part, half in zip(halves_of(y.shape[1]), halves, strict=False):
        if half is not None:
            rows[:, part] += as_rows(half)
    return rows
