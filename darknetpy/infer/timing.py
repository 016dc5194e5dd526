"""Times a model's forward pass, or whole calls beside each other."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence

import numpy as np

from darknetpy.infer.backends.stages import to_host
from darknetpy.infer.plan import compile
from darknetpy.model.model import Model

_SECONDS, _FEWEST_ROUNDS, _MOST_ROUNDS = 2.0, 4, 30


def forward_seconds(model: Model, passes: int) -> float:
    """Return the seconds that so many forward passes of one image take, after a warm-up."""
    plan, (channels, height, width) = compile(model), model.spec.net.shape
    image = plan.stack([np.zeros((height, width, channels), np.float32)])

    def seconds_for(count: int) -> float:
        began = time.perf_counter()
        for _ in range(count):
            outputs = plan(image)
        to_host(outputs[0][0, 0, 0])  # which waits for a GPU
        return time.perf_counter() - began

    seconds_for(3)  # the first passes choose algorithms and allocate
    return seconds_for(passes)


def least_seconds(calls: Sequence[Callable[[], object]]) -> list[float]:
    """Return the least time of each call. They take turns, so a busy spell slows them all."""
    least = [math.inf] * len(calls)
    deadline = time.perf_counter() + _SECONDS
    for done in range(_MOST_ROUNDS):
        if done >= _FEWEST_ROUNDS and time.perf_counter() > deadline:
            break
        for index, call in enumerate(calls):
            began = time.perf_counter()
            call()
            least[index] = min(least[index], time.perf_counter() - began)
    return least
