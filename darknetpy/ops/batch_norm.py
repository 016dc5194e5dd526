"""The kernels of batch norm fused with its activation.

They see activations as matrices with one row a pixel, and are cut in four where replicas
that share a mini-batch must add up their sums.
"""

from __future__ import annotations

from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from darknetpy.ops.activations import activate, derivative
from darknetpy.ops.runtime.registry import Op
from darknetpy.ops.support import FUSED_ACTIVATIONS, NORM_EPSILON

ROLLING_RATE = 0.01  # how far each mini-batch moves the rolling statistics


class Norm(NamedTuple):
    scale: Tensor
    bias: Tensor
    rolling_mean: Tensor
    rolling_variance: Tensor


class SharedBatch(Protocol):
    """A mini-batch of which this process holds some of the images."""

    @property
    def images(self) -> int:
        """How many there are in all."""

    def all_reduce(self, tensor: Tensor) -> Tensor:
        """The sum over all the processes."""


def roll_statistics(
    rolling_mean: Tensor,
    rolling_variance: Tensor,
    mean: Tensor,
    variance: Tensor,
    pixels: int,
    rate: float = ROLLING_RATE,
) -> None:
    """Move the rolling statistics towards the moments of a mini-batch of so many pixels."""
    unbiased = variance * (pixels / max(pixels - 1, 1))
    rolling_mean.lerp_(mean.to(rolling_mean.dtype), rate)
    rolling_variance.lerp_(unbiased.to(rolling_variance.dtype), rate)


def _moments_reference(x: Tensor) -> Tensor:
    variance, mean = torch.var_mean(x.float(), dim=0, correction=0)
    return torch.stack([mean, variance])


def _unit(x: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
    return (x.float() - mean) * torch.rsqrt(variance + NORM_EPSILON)


def _forward_reference(
    x: Tensor, mean: Tensor, variance: Tensor, scale: Tensor, bias: Tensor, activation: int
) -> Tensor:
    y = activate(_unit(x, mean, variance) * scale + bias, FUSED_ACTIVATIONS[activation])
    return y.to(x.dtype).contiguous()


def _into_reference(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    scale: Tensor,
    bias: Tensor,
    activation: int,
    y: Tensor,
) -> None:
    y.copy_(_forward_reference(x, mean, variance, scale, bias, activation))


def _sums_reference(
    gradient: Tensor,
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    scale: Tensor,
    bias: Tensor,
    activation: int,
) -> Tensor:
    unit = _unit(x, mean, variance)
    inner = gradient * derivative(unit * scale + bias, FUSED_ACTIVATIONS[activation])
    return torch.stack([inner.sum(0), (inner * unit).sum(0)])


def _input_gradient_reference(
    gradient: Tensor,
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    scale: Tensor,
    bias: Tensor,
    activation: int,
    sums: Tensor,
    inverse_count: float,
    x_gradient: Tensor,
) -> None:
    unit = _unit(x, mean, variance)
    inner = gradient * derivative(unit * scale + bias, FUSED_ACTIVATIONS[activation])
    centred = inner - inverse_count * (sums[0] + unit * sums[1])
    x_gradient.copy_(centred * (scale * torch.rsqrt(variance + NORM_EPSILON)))


def two_rows(x: Tensor, *_: object) -> Tensor:
    return x.new_empty((2, x.shape[1]), dtype=torch.float32)


def _same_shape(x: Tensor, *_: object) -> Tensor:
    return x.new_empty(x.shape)


NORM_ARGUMENTS = "Tensor x, Tensor mean, Tensor variance, Tensor scale, Tensor bias"
_NORM = f"{NORM_ARGUMENTS}, int activation"

channel_moments = Op("channel_moments(Tensor x) -> Tensor", two_rows, _moments_reference)
normalise_activate = Op(f"normalise_activate({_NORM}) -> Tensor", _same_shape, _forward_reference)
# The same, into `y`, which may be some of the columns of a route's matrix.
normalise_into = Op(
    f"normalise_into({_NORM}, Tensor(a!) y) -> ()", lambda *_: None, _into_reference
)
normalise_backward_sums = Op(
    f"normalise_backward_sums(Tensor gradient, {_NORM}) -> Tensor", two_rows, _sums_reference
)
normalise_backward_input = Op(
    f"normalise_backward_input(Tensor gradient, {_NORM}, Tensor sums, float inverse_count, "
    "Tensor(a!) x_gradient) -> ()",
    lambda *_: None,
    _input_gradient_reference,
)
TRAINING_OPS = (channel_moments, normalise_into, normalise_backward_sums, normalise_backward_input)


def as_rows(x: Tensor) -> Tensor:
    """(pixels, channels): a view of a channels-last tensor or of a slice of one, else a copy."""
    rows = x.permute(0, 2, 3, 1).reshape(-1, x.shape[1])
    return rows if rows.stride(1) == 1 else rows.contiguous()


def from_rows(rows: Tensor, shape: torch.Size) -> Tensor:
    images, channels, height, width = shape
    return rows.view(images, height, width, channels).permute(0, 3, 1, 2)
