"""Times a model's forward pass."""

from __future__ import annotations

import time

import numpy as np

from darknetpy.infer.backends.stages import to_host
from darknetpy.infer.plan import compile
from darknetpy.model.model import Model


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
