"""The fastest way that a network's device has to run it forward."""

from __future__ import annotations

import copy
from collections.abc import Callable

import torch
from torch import Tensor

from darknetpy.model.network import Network

Plan = Callable[[Tensor], list[Tensor]]


def make_plan(network: Network) -> Plan:
    return torch.no_grad()(copy.deepcopy(network).eval().forward)
