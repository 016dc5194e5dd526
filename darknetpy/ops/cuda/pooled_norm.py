"""Batch norm, leaky and a 2x2 max pool of stride 2 in one pass each way, on a GPU.

`x` has a row for each pixel of maps that are `width` wide, with even sides. The pooled matrices
have a quarter of its rows. Of equal pixels the first wins.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from darknetpy.ops.activations import activate
from darknetpy.ops.batch_norm import (
    NORM_ARGUMENTS,
    normalise_activate,
    normalise_backward_input,
    normalise_backward_sums,
    two_rows,
)
from darknetpy.ops.runtime.registry import Op
from darknetpy.ops.support import FUSED_ACTIVATIONS

LINEAR, LEAKY = map(FUSED_ACTIVATIONS.index, ("linear", "leaky"))


def _best(x: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    """Each window's largest normalised value, and the row of `x` that it is in."""
    *norm, width = rest
    rows = torch.arange(len(x), device=x.device).view(-1, 2, width // 2, 2).transpose(1, 2)
    rows = rows.reshape(-1, 4)
    values, taps = normalise_activate.reference(x.float(), *norm, LINEAR)[rows].max(1)
    return values, rows.gather(1, taps)


def _pool_reference(*arguments: Any) -> None:
    *inputs, y = arguments
    y.copy_(activate(_best(*inputs)[0], "leaky"))


def _unpooled(pooled: Tensor, gradient: Tensor | None, x: Tensor, *rest: Any) -> tuple[Any, ...]:
    """The arguments of the backward kernels that have no pool."""
    spread = pooled.new_zeros(x.shape).scatter_(0, _best(x, *rest)[1], pooled).float()
    return spread if gradient is None else spread + gradient, x, *rest[:-1], LEAKY


def _sums_reference(*arguments: Any) -> Tensor:
    return normalise_backward_sums.reference(*_unpooled(*arguments))


def _input_gradient_reference(*arguments: Any) -> None:
    *inputs, sums, inverse_count, x_gradient = arguments
    normalise_backward_input.reference(*_unpooled(*inputs), sums, inverse_count, x_gradient)


_INPUTS = f"{NORM_ARGUMENTS}, int width"
# The gradient of the pool's result, and that from any other readers of the batch norm's.
_GRADIENTS = "Tensor pooled, Tensor? gradient"

normalise_pool = Op(
    f"normalise_pool({_INPUTS}, Tensor(a!) y) -> ()", lambda *_: None, _pool_reference, ("cuda",)
)
pooled_backward_sums = Op(
    f"pooled_backward_sums({_GRADIENTS}, {_INPUTS}) -> Tensor", two_rows, _sums_reference, ("cuda",)
)
pooled_backward_input = Op(
    f"pooled_backward_input({_GRADIENTS}, {_INPUTS}, Tensor sums, float inverse_count, "
    "Tensor(a!) x_gradient) -> ()",
    lambda *_: None,
    _input_gradient_reference,
    ("cuda",),
)
POOLED_OPS = (normalise_pool, pooled_backward_sums, pooled_backward_input)
