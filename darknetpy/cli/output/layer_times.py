"""`-benchmark_layers`: where the time of a forward pass goes."""

from __future__ import annotations

import statistics
import time
from collections import defaultdict

import numpy as np

from darknetpy.infer.backends.stages import Timing
from darknetpy.infer.plan import compile
from darknetpy.model.model import Model

_SECONDS, _MOST_PASSES = 1.0, 50


def print_layer_times(model: Model) -> None:
    """Print each layer's time, leaving out those that the plan fused or removed."""
    plan, random = compile(model), np.random.default_rng(0)
    image = plan.upload(random.random((1, *model.spec.net.shape), np.float32))
    plan(image)  # the first pass chooses algorithms and allocates
    passes: list[list[Timing]] = []
    deadline = time.perf_counter() + _SECONDS
    while len(passes) < 3 or (len(passes) < _MOST_PASSES and time.perf_counter() < deadline):
        passes.append([])
        plan(image, timings=passes[-1])
    seconds: dict[tuple[int, str], float] = defaultdict(float)
    for step in zip(*passes, strict=True):
        seconds[step[0].layer, step[0].method] += statistics.median(
            timing.seconds for timing in step
        )
    total = sum(seconds.values())
    print(f"\nThe forward pass by layer, as medians of {len(passes)} passes:")
    print(f"layer  {'kind':14s}{'output':18s}{'method':25s}{'ms':>9s}{'share':>7s}{'GFLOP/s':>9s}")
    for (index, method), own in seconds.items():
        layer = model.spec.layers[index]
        rate = f"{layer.flops() / own / 1e9:9.1f}" if layer.flops() else ""
        print(
            f"{index:5d}  {layer.section.name:14s}{layer.shape!s:18s}{method:25s}"
            f"{1000 * own:9.3f}{own / total:7.1%}{rate}"
        )
    print(f"Total {1000 * total:.3f} ms\n", flush=True)
