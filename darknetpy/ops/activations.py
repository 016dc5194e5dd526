"""Darknet's activations in plain torch."""

from __future__ import annotations

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

LEAKY_SLOPE = 0.1

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "linear": lambda x: x,
    "leaky": lambda x: F.leaky_relu(x, LEAKY_SLOPE),
    "relu": F.relu,
    "relu6": F.relu6,
    "logistic": torch.sigmoid,
    "mish": F.mish,
    "swish": F.silu,
}

# Those that kernels fuse, in the order of Activation in csrc/math/activation.h.
FUSED_ACTIVATIONS = ("linear", "leaky", "relu", "relu6", "logistic", "mish", "swish")


def activate(x: Tensor, activation: str) -> Tensor:
    return ACTIVATIONS[activation](x)


def fused_slope(x: Tensor, activation: str) -> Tensor:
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
    squashed = torch.tanh(F.softplus(x))
    return squashed + x * (1 - squashed * squashed) * gate
