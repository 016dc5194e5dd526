"""Batch norm fused with its activation. Only its input is kept for the backward pass.

The kernels see activations as matrices with one row a pixel, and are cut in four where replicas
that share a mini-batch must add up their sums.
"""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from darknetpy.ops.activations import FUSED_ACTIVATIONS, activate, fused_slope
from darknetpy.ops.runtime.registry import Op

EPSILON = 1e-5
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

    def add_up(self, tensor: Tensor) -> Tensor:
        """The sum over all the processes."""


def _moments_twin(x: Tensor) -> Tensor:
    variance, mean = torch.var_mean(x.float(), dim=0, correction=0)
    return torch.stack([mean, variance])


def _unit(x: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
    return (x.float() - mean) * torch.rsqrt(variance + EPSILON)


def _forward_twin(
    x: Tensor, mean: Tensor, variance: Tensor, scale: Tensor, bias: Tensor, activation: int
) -> Tensor:
    y = activate(_unit(x, mean, variance) * scale + bias, FUSED_ACTIVATIONS[activation])
    return y.to(x.dtype).contiguous()


def _sums_twin(gradient: Tensor, x: Tensor, *norm: Any) -> Tensor:
    mean, variance, scale, bias, activation = norm
    unit = _unit(x, mean, variance)
    inner = gradient * fused_slope(unit * scale + bias, FUSED_ACTIVATIONS[activation])
    return torch.stack([inner.sum(0), (inner * unit).sum(0)])


def _input_gradient_twin(gradient: Tensor, x: Tensor, *rest: Any) -> Tensor:
    mean, variance, scale, bias, activation, sums, share = rest
    unit = _unit(x, mean, variance)
    inner = gradient * fused_slope(unit * scale + bias, FUSED_ACTIVATIONS[activation])
    centred = inner - share * (sums[0] + unit * sums[1])
    return (centred * (scale * torch.rsqrt(variance + EPSILON))).to(x.dtype).contiguous()


def _two_rows(x: Tensor, *_: Any) -> Tensor:
    return x.new_empty((2, x.shape[1]), dtype=torch.float32)


def _same_shape(x: Tensor, *_: Any) -> Tensor:
    return x.new_empty(x.shape)


_NORM = "Tensor x, Tensor mean, Tensor variance, Tensor scale, Tensor bias, int activation"

channel_moments = Op("channel_moments(Tensor x) -> Tensor", _two_rows, _moments_twin)
normalise_activate = Op(f"normalise_activate({_NORM}) -> Tensor", _same_shape, _forward_twin)
normalise_backward_sums = Op(
    f"normalise_backward_sums(Tensor gradient, {_NORM}) -> Tensor", _two_rows, _sums_twin
)
normalise_backward_input = Op(
    f"normalise_backward_input(Tensor gradient, {_NORM}, Tensor sums, float share) -> Tensor",
    _same_shape,
    _input_gradient_twin,
)


def as_rows(x: Tensor) -> Tensor:
    """(pixels, channels): a view of a channels-last tensor or of a slice of one, else a copy."""
    rows = x.permute(0, 2, 3, 1).reshape(-1, x.shape[1])
    return rows if rows.stride(1) == 1 else rows.contiguous()


def from_rows(rows: Tensor, shape: torch.Size) -> Tensor:
    images, channels, height, width = shape
    return rows.view(images, height, width, channels).permute(0, 3, 1, 2)


class _NormaliseActivate(torch.autograd.Function):
    """`share` is 1 / the pixels behind the mean and variance, or 0 if those are constants."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        mean: Tensor,
        variance: Tensor,
        scale: Tensor,
        bias: Tensor,
        activation: int,
        share: float,
        shared: SharedBatch | None,
    ) -> Tensor:
        ctx.save_for_backward(x, mean, variance, scale, bias)
        ctx.activation, ctx.share, ctx.shared = activation, share, shared
        y = normalise_activate(as_rows(x), mean, variance, scale, bias, activation)
        return from_rows(y, x.shape)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        x, *norm = ctx.saved_tensors
        arguments = (as_rows(gradient), as_rows(x), *norm, ctx.activation)
        sums = normalise_backward_sums(*arguments)
        totals = ctx.shared.add_up(sums) if ctx.shared else sums
        x_gradient = normalise_backward_input(*arguments, totals, ctx.share)
        return from_rows(x_gradient, x.shape), None, None, sums[1], sums[0], None, None, None


def batch_norm_activate(
    x: Tensor, norm: Norm, activation: str, training: bool, shared: SharedBatch | None = None
) -> Tensor:
    """Normalise an NCHW tensor and activate it. Training also moves the rolling statistics."""
    if activation not in FUSED_ACTIVATIONS:
        return activate(batch_norm_activate(x, norm, "linear", training, shared), activation)
    if x.dtype != torch.float32 and (x.is_cpu or x.dtype == torch.float64):
        return batch_norm_activate(x.float(), norm, activation, training, shared).to(x.dtype)
    if training:
        mean, variance, pixels = _batch_statistics(x.detach(), norm, shared)
        share = 1 / pixels
    else:
        mean, variance = norm.rolling_mean.float(), norm.rolling_variance.float()
        share, shared = 0.0, None
    kind = FUSED_ACTIVATIONS.index(activation)
    scale, bias = norm.scale.float(), norm.bias.float()
    y = _NormaliseActivate.apply(x, mean, variance, scale, bias, kind, share, shared)
    if training and y.requires_grad and not torch.compiler.is_compiling():
        made_from = [tensor.detach() for tensor in (x, mean, variance, scale, bias)]
        y.darknetpy_recipe = made_from, kind, y._version
    return y


def keep_for_backward(y: Tensor) -> tuple[list[Tensor], int | None]:
    """What to save in place of `y`. A batch norm's result is cheap to make again from tensors
    that are saved anyway, which nearly halves the memory of a training step."""
    if torch.compiler.is_compiling() or not hasattr(y, "darknetpy_recipe"):
        return [y], None
    made_from, activation, version = y.darknetpy_recipe
    return (made_from, activation) if version == y._version else ([y], None)


def restore(kept: list[Tensor], activation: int | None) -> Tensor:
    x, *norm = kept
    if activation is None:
        return x
    return from_rows(normalise_activate(as_rows(x), *norm, activation), x.shape)


def _batch_statistics(
    x: Tensor, norm: Norm, shared: SharedBatch | None
) -> tuple[Tensor, Tensor, int]:
    mean, variance = channel_moments(as_rows(x))
    images, _, height, width = x.shape
    if shared:
        mean = mean.double()
        moments = torch.stack([mean, variance + mean * mean]) * (images / shared.images)
        mean, squares = shared.add_up(moments)
        mean, variance = mean.float(), (squares - mean * mean).clamp_(min=0).float()
        images = shared.images
    pixels = images * height * width
    unbiased = variance * (pixels / max(pixels - 1, 1))
    norm.rolling_mean.lerp_(mean.to(norm.rolling_mean.dtype), ROLLING_RATE)
    norm.rolling_variance.lerp_(unbiased.to(norm.rolling_variance.dtype), ROLLING_RATE)
    return mean, variance, pixels
