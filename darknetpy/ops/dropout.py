"""Dropout on a CPU, where torch draws its random numbers one by one on a single thread."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from darknetpy.ops.runtime.registry import Op

_LOW_BITS = 2**32 - 1


def _mix(x: Tensor) -> Tensor:
    x = (x ^ (x >> 16)) * 0x21F0AAAD & _LOW_BITS
    x = (x ^ (x >> 15)) * 0x735A2D97 & _LOW_BITS
    return x ^ (x >> 15)


def _reference(x: Tensor, keys: Tensor, probability: float) -> Tensor:
    first, key = (keys.long() & _LOW_BITS)[..., None].unbind(1)
    places = first + torch.arange(x.shape[1]) & _LOW_BITS
    kept = _mix(_mix(places) ^ key) >> 8 >= int(probability * 2**24)
    return x * (kept * (1 / (1 - probability)))


# `x` is (images, values). `keys` is int32 (images, 2), and alone decides what is dropped.
drop_out = Op(
    "drop_out(Tensor x, Tensor keys, float probability) -> Tensor",
    lambda x, *_: x.new_empty(x.shape),
    _reference,
    devices=("cpu",),
)


class DropOut(torch.autograd.Function):
    """Drops values of an NCHW tensor, given (images, 2) random numbers from 0 to 1."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, chances: Tensor, probability: float) -> Tensor:
        ctx.arguments = chances, probability
        pixels, keys = x.permute(0, 2, 3, 1), (chances * 2**31).int()
        rows: Tensor = drop_out(pixels.contiguous().flatten(1), keys, probability)
        return rows.view(pixels.shape).permute(0, 3, 1, 2)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        return DropOut.apply(gradient, *ctx.arguments), None, None
