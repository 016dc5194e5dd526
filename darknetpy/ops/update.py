"""Darknet's momentum update, in one pass over flat buffers."""

from __future__ import annotations

from torch import Tensor

from darknetpy.ops.runtime.registry import Op


def _reference(
    weights: Tensor, velocity: Tensor, gradient: Tensor, step: float, decay: float, momentum: float
) -> None:
    velocity.sub_(gradient.nan_to_num_(0, 0, 0)).sub_(weights, alpha=decay)
    weights.add_(velocity, alpha=step)
    velocity.mul_(momentum)
    gradient.zero_()


# `step` is rate / batch and `decay` is decay * batch. The gradient is consumed and left zero.
momentum_update = Op(
    "momentum_update(Tensor(a!) weights, Tensor(b!) velocity, Tensor(c!) gradient, "
    "float step, float decay, float momentum) -> ()",
    lambda *_: None,
    _reference,
)
