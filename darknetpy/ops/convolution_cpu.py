"""The CPU's own convolution for training: Winograd's where that is less work, both ways."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.grad import conv2d_input, conv2d_weight

from darknetpy.ops.runtime.registry import Op
from darknetpy.ops.support import Geometry


def empty_channels_last(like: Tensor, *shape: int) -> Tensor:
    return torch.empty(
        shape, dtype=like.dtype, device=like.device, memory_format=torch.channels_last
    )


def adjacent_channels(x: Tensor) -> Tensor:
    """`x` if it is channels-last or a slice of such a tensor, else a copy that is."""
    return x if x.stride(1) == 1 else _channels_last(x)


def _channels_last(x: Tensor) -> Tensor:
    return empty_channels_last(x, *x.shape).copy_(x)


def pixels_read(x: Tensor, stride: Sequence[int], padding: int) -> Tensor:
    """Return the pixels that a 1x1 convolution reads, so that it needs no stride.

    With a stride and fewer channels than a vector holds, the weights' gradient of torch's own
    (oneDNN's, in torch 2.13) writes outside its memory.
    """
    padded = F.pad(x, [padding] * 4) if padding else x
    # Torch pads a slice's gradient into a contiguous tensor, which in this order is channels-last.
    return padded.permute(0, 2, 3, 1)[:, :: stride[0], :: stride[1]].permute(0, 3, 1, 2)


def output_sides(
    sides: Sequence[int], size: int, stride: Sequence[int], padding: int, dilation: int
) -> tuple[int, int]:
    slack = 2 * padding - dilation * (size - 1) - 1
    return (sides[0] + slack) // stride[0] + 1, (sides[1] + slack) // stride[1] + 1


def _output(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: int,
    dilation: int,
    groups: int,
) -> Tensor:
    sides = output_sides(x.shape[2:], weight.shape[2], stride, padding, dilation)
    return empty_channels_last(x, x.shape[0], weight.shape[0], *sides)


def _like_input(
    gradient: Tensor,
    weight: Tensor,
    sides: Sequence[int],
    stride: Sequence[int],
    padding: int,
    dilation: int,
    groups: int,
) -> Tensor:
    return empty_channels_last(gradient, gradient.shape[0], weight.shape[1] * groups, *sides)


def _like_weight(
    gradient: Tensor,
    x: Tensor,
    size: int,
    stride: Sequence[int],
    padding: int,
    dilation: int,
    groups: int,
) -> Tensor:
    return empty_channels_last(x, gradient.shape[1], x.shape[1] // groups, size, size)


def _input_gradient_reference(
    gradient: Tensor,
    weight: Tensor,
    sides: Sequence[int],
    stride: Sequence[int],
    padding: int,
    dilation: int,
    groups: int,
) -> Tensor:
    window = stride, padding, dilation, groups
    x_gradient = _like_input(gradient, weight, sides, *window)
    return x_gradient.copy_(conv2d_input(x_gradient.shape, weight, gradient, *window))


def _weight_gradient_reference(
    gradient: Tensor,
    x: Tensor,
    size: int,
    stride: Sequence[int],
    padding: int,
    dilation: int,
    groups: int,
) -> Tensor:
    result = _like_weight(gradient, x, size, stride, padding, dilation, groups)
    if size == 1:
        x, stride, padding = pixels_read(x, stride, padding), (1, 1), 0
    return result.copy_(conv2d_weight(x, result.shape, gradient, stride, padding, dilation, groups))


WINDOW = "int[] stride, int padding, int dilation, int groups"

convolve = Op(
    f"convolve(Tensor x, Tensor weight, Tensor? bias, {WINDOW}) -> Tensor",
    _output,
    lambda *arguments: _channels_last(F.conv2d(*arguments)),
    devices=("cpu",),
)
convolve_input_gradient = Op(
    f"convolve_input_gradient(Tensor gradient, Tensor weight, int[] sides, {WINDOW}) -> Tensor",
    _like_input,
    _input_gradient_reference,
    devices=("cpu",),
)
convolve_weight_gradient = Op(
    f"convolve_weight_gradient(Tensor gradient, Tensor x, int size, {WINDOW}) -> Tensor",
    _like_weight,
    _weight_gradient_reference,
    devices=("cpu",),
)


class Convolve(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, window: Geometry
    ) -> Tensor:
        ctx.save_for_backward(weight, x if ctx.needs_input_grad[1] else None)
        ctx.window, ctx.sides = window, x.shape[2:]
        return convolve(adjacent_channels(x), weight, bias, *window)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        weight, x = ctx.saved_tensors
        gradient = adjacent_channels(gradient)
        of_x = of_weight = of_bias = None
        if ctx.needs_input_grad[1]:
            x = adjacent_channels(x)
            of_weight = convolve_weight_gradient(gradient, x, weight.shape[2], *ctx.window)
            del x  # before its gradient needs as much room
        if ctx.needs_input_grad[0]:
            of_x = convolve_input_gradient(gradient, weight, ctx.sides, *ctx.window)
        if ctx.needs_input_grad[2]:
            of_bias = gradient.sum((0, 2, 3))
        return of_x, of_weight, of_bias, None
