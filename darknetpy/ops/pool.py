"""Darknet's max pooling, whose padding may be uneven and never wins."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from darknetpy.ops.convolution_cpu import adjacent_channels, empty_channels_last
from darknetpy.ops.runtime.registry import Op

_MAX_SIZE = 16  # whose pixels a byte can count


def max_pool(x: Tensor, size: int, stride: tuple[int, int], padding: int) -> Tensor:
    """`padding` is the total along an axis; its smaller half comes first."""
    if (
        (x.requires_grad and x.dtype == torch.float32 if x.is_cpu else x.dtype != torch.float64)
        and x.numel() > 0
        and max(size, *stride) <= _MAX_SIZE
        and padding <= 2 * (size - 1)
        and not torch.compiler.is_compiling()
        and pool_with_winners.is_native(x.device)
        and pool_gradient.is_native(x.device)
    ):
        return _MaxPool.apply(x, (size, stride, padding))
    before, after = padding // 2, _padding_after(x.shape[2:], size, stride, padding)
    if max(after) <= before <= size // 2:
        return F.max_pool2d(x, size, stride, before)
    return F.max_pool2d(_padded(x, size, stride, padding), size, stride)


def _output_sides(
    sides: Sequence[int], size: int, stride: Sequence[int], padding: int
) -> list[int]:
    return [(side + padding - size) // step + 1 for side, step in zip(sides, stride, strict=True)]


def _padding_after(
    sides: Sequence[int], size: int, stride: Sequence[int], padding: int
) -> list[int]:
    """Return the padding below and to the right, as far as a window reaches into it."""
    axes = zip(sides, stride, _output_sides(sides, size, stride, padding), strict=True)
    return [(count - 1) * step + size - side - padding // 2 for side, step, count in axes]


def _padded(x: Tensor, size: int, stride: Sequence[int], padding: int) -> Tensor:
    below, right = _padding_after(x.shape[2:], size, stride, padding)
    return F.pad(x, (padding // 2, right, padding // 2, below), value=float("-inf"))


def _results(x: Tensor, size: int, stride: Sequence[int], padding: int) -> tuple[Tensor, Tensor]:
    (images, channels), sides = x.shape[:2], _output_sides(x.shape[2:], size, stride, padding)
    winners = x.new_empty((images, *sides, channels), dtype=torch.uint8)
    return empty_channels_last(x, images, channels, *sides), winners


def _winners_reference(
    x: Tensor, size: int, stride: Sequence[int], padding: int
) -> tuple[Tensor, Tensor]:
    windows = (
        _padded(x, size, stride, padding).unfold(2, size, stride[0]).unfold(3, size, stride[1])
    )
    values, taps = windows.flatten(4).max(4)
    y, winners = _results(x, size, stride, padding)
    return y.copy_(values), winners.copy_(taps.permute(0, 2, 3, 1))


def _like_input(gradient: Tensor, _: Tensor, sides: Sequence[int], *__: object) -> Tensor:
    return empty_channels_last(gradient, *gradient.shape[:2], *sides)


def _gradient_reference(
    gradient: Tensor,
    winners: Tensor,
    sides: Sequence[int],
    size: int,
    stride: Sequence[int],
    padding: int,
) -> Tensor:
    taps = winners.permute(0, 3, 1, 2).long()
    down, across = (torch.arange(side, device=taps.device) for side in taps.shape[2:])
    rows = down[:, None] * stride[0] + taps // size - padding // 2
    columns = across * stride[1] + taps % size - padding // 2
    sums = gradient.new_zeros((*gradient.shape[:2], sides[0] * sides[1]), dtype=torch.float32)
    sums.scatter_add_(2, (rows * sides[1] + columns).flatten(2), gradient.flatten(2).float())
    return _like_input(gradient, winners, sides).copy_(sums.unflatten(2, sides))


_WINDOW = "int size, int[] stride, int padding"

# The winners, as (images, height, width, channels), count along the rows of their windows.
pool_with_winners = Op(
    f"pool_with_winners(Tensor x, {_WINDOW}) -> (Tensor, Tensor)",
    _results,
    _winners_reference,
)
pool_gradient = Op(
    f"pool_gradient(Tensor gradient, Tensor winners, int[] sides, {_WINDOW}) -> Tensor",
    _like_input,
    _gradient_reference,
)


class _MaxPool(torch.autograd.Function):
    """Keeps a byte for each output, where torch keeps eight and the whole input."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, window: tuple[int, tuple[int, int], int]) -> Tensor:
        y, winners = pool_with_winners(adjacent_channels(x), *window)
        ctx.save_for_backward(winners)
        ctx.arguments = (x.shape[2:], *window)
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        return pool_gradient(adjacent_channels(gradient), *ctx.saved_tensors, *ctx.arguments), None
