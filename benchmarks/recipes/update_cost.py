"""The share of a yolov4-tiny iteration, at batch 64 and 416x416, that each recipe's update takes.

python -m benchmarks.recipes.update_cost
"""

from __future__ import annotations

import time

import torch

from benchmarks.harness import runs
from darknetpy.data.stream import Batch
from darknetpy.formats.training_state import Record
from darknetpy.model.module import Network
from darknetpy.model.spec import read_spec
from darknetpy.paths import shipped
from darknetpy.training.clock import Clock
from darknetpy.training.parallel.ranks import RankInfo
from darknetpy.training.parallel.replicas import Replicas
from darknetpy.training.parallel.sync import WeightAveraging
from darknetpy.training.step.flat import FlatWeights
from darknetpy.training.step.recipes import RECIPES
from darknetpy.training.step.step import Step

TARGET = 0.05


def main() -> int:
    spec = read_spec(shipped("cfg") / "yolov4-tiny.cfg", {"batch": "64", "subdivisions": "8"})
    network = Network(spec).train()
    flat = FlatWeights(network)
    optimisers = {
        name: kind(spec, Record(0), 1, None).optimiser(flat) for name, kind in RECIPES.items()
    }
    step = Step(network, optimisers["fast"], WeightAveraging(Replicas(RankInfo())), spec.net, 0)
    images = torch.randint(256, (64, 416, 416, 3), dtype=torch.uint8)
    batch = Batch(images, torch.tensor([0.5, 0.5, 0.2, 0.3, 1]).repeat(64, 1, 1))
    step.probe_memory(batch)  # warms up
    before, began = flat.values.clone(), time.perf_counter()
    step(batch, Clock(0, 64, 1), 0.01)
    iteration = time.perf_counter() - began
    if not flat.is_finite() or torch.equal(before[flat.learning], flat.values[flat.learning]):
        raise SystemExit("the step did not learn")
    print(f"An iteration with -recipe fast: {iteration:.2f} s")
    shares = {}
    for name, optimiser in optimisers.items():
        times = []
        for _ in range(3):
            flat.gradient.normal_()
            began = time.perf_counter()
            optimiser.update(1e-3, 1)
            times.append(time.perf_counter() - began)
        shares[name] = (seconds := sorted(times)[1]) / iteration
        print(f"{name:8s} {1000 * seconds:4.0f} ms, {shares[name]:.1%}")
    print(f"target for fast {TARGET:.0%}: {runs.verdict(shares['fast'] < TARGET)}")
    return int(shares["fast"] >= TARGET)


if __name__ == "__main__":
    raise SystemExit(main())
