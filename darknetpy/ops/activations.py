"""Darknet's activations in plain torch."""

from __future__ import annotations

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

LEAKY_SLOPE = 0.1
_NORMALISING_EPSILON = 1e-4


def _leaky_clamp(x: Tensor, low: float, high: float, inside: float, outside: float) -> Tensor:
    """A line through 0 with one slope between `low` and `high`, and another beyond."""
    held = x.clamp(low, high)
    return inside * held + outside * (x - held)


def _stair(x: Tensor) -> Tensor:
    whole = x.floor()
    return (x / 2).floor() + (x - whole) * (whole % 2)


def shares(x: Tensor, axis: int) -> Tensor:
    """Each value as a share of the sum along an axis, with Darknet's epsilon."""
    return x / (x.sum(axis, keepdim=True) + _NORMALISING_EPSILON)


def softmax_shares(x: Tensor, axis: int) -> Tensor:
    return shares((x - x.amax(axis, keepdim=True)).exp(), axis)


def _unshifted_softmax(x: Tensor) -> Tensor:
    """`shares(x.exp(), 1)`, in a form that cannot overflow."""
    return F.pad(x, (0, 0, 0, 0, 0, 1), value=math.log(_NORMALISING_EPSILON)).softmax(1)[:, :-1]


ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "linear": lambda x: x,
    "leaky": lambda x: F.leaky_relu(x, LEAKY_SLOPE),
    "relu": F.relu,
    "relu6": F.relu6,
    "logistic": torch.sigmoid,
    "mish": F.mish,
    "swish": F.silu,
    "elu": F.elu,
    "gelu": lambda x: F.gelu(x, approximate="tanh"),
    "hard_mish": lambda x: x * (x / 2 + 1).clamp(0, 1),
    "hardtan": F.hardtanh,
    "lhtan": lambda x: _leaky_clamp(x, 0, 1, 1, 0.001),
    "loggy": lambda x: torch.tanh(x / 2),
    "plse": lambda x: _leaky_clamp(x, -4, 4, 0.125, 0.01) + 0.5,
    "ramp": lambda x: F.relu(x) + 0.1 * x,
    "relie": lambda x: F.leaky_relu(x, 0.01),
    "revleaky": lambda x: F.leaky_relu(x, LEAKY_SLOPE),
    "selu": lambda x: 1.0507 * F.elu(x, 1.6732),  # Darknet's constants are rounded
    "stair": _stair,
    "tanh": torch.tanh,
    "normalize_channels": lambda x: shares(F.relu(x), 1),
    "normalize_channels_softmax": _unshifted_softmax,
    "normalize_channels_softmax_maxval": lambda x: softmax_shares(x, 1),
}


def activate(x: Tensor, activation: str) -> Tensor:
    return ACTIVATIONS[activation](x)


def derivative(x: Tensor, activation: str) -> Tensor:
    """The derivative of one of FUSED_ACTIVATIONS at its input."""
    if activation == "linear":
        return torch.ones_like(x)
    if activation == "leaky":
        return torch.where(x > 0, 1.0, LEAKY_SLOPE)
    if activation == "relu":
        return (x > 0).to(x.dtype)
    if activation == "relu6":
        return ((x > 0) & (x < 6)).to(x.dtype)
    gate = torch.sigmoid(x)
    if activation == "logistic":
        return gate * (1 - gate)
    if activation == "swish":
        return gate * (1 + x * (1 - gate))
    if activation == "mish":
        squashed = torch.tanh(F.softplus(x))
        return squashed + x * (1 - squashed * squashed) * gate
    raise NotImplementedError(f"the derivative of {activation} is missing")
