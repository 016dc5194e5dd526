"""A convolution with its batch norm and activation, forward and backward."""

from __future__ import annotations

from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor

from darknetpy.ops.activations import activate
from darknetpy.ops.batch_norm import Norm, SharedBatch, batch_norm_activate


class Geometry(NamedTuple):
    stride: tuple[int, int]  # down, across
    padding: int
    dilation: int
    groups: int


def conv_norm_activate(
    x: Tensor,
    weight: Tensor,
    geometry: Geometry,
    norm: Norm,
    activation: str,
    training: bool,
    shared: SharedBatch | None = None,
) -> Tensor:
    convolved = F.conv2d(x, weight, None, *geometry)
    return batch_norm_activate(convolved, norm, activation, training, shared)


def conv_bias_activate(
    x: Tensor, weight: Tensor, geometry: Geometry, bias: Tensor, activation: str
) -> Tensor:
    return activate(F.conv2d(x, weight, bias, *geometry), activation)
