"""The shares of a yolov4-tiny iteration, at batch 64, that the updates and the fast loss take."""

from __future__ import annotations

import argparse
import time
import timeit
from collections.abc import Callable

import torch

from benchmarks.harness import runs
from darknetpy.data.stream import Batch
from darknetpy.formats.training_state import Record
from darknetpy.layers.context import Context
from darknetpy.model.module import NetworkModule
from darknetpy.model.spec import read_spec
from darknetpy.paths import shipped
from darknetpy.training.clock import Clock
from darknetpy.training.parallel.ranks import RankInfo
from darknetpy.training.parallel.replicas import Replicas
from darknetpy.training.parallel.sync import WeightAveraging
from darknetpy.training.step.flat import FlatWeights
from darknetpy.training.step.optimiser import Optimiser
from darknetpy.training.step.recipes import RECIPES
from darknetpy.training.step.step import Step

TARGETS = {"fast update": 0.05, "aligned loss": 0.03}
TRUTHS = 30  # an image; the loss's work grows with them


def median_seconds(work: Callable[[], object]) -> float:
    return sorted(timeit.repeat(work, timer=time.process_time, number=1, repeat=3))[1]


def main() -> int:
    argparse.ArgumentParser(description=__doc__).parse_args()
    spec = read_spec(shipped("cfg") / "yolov4-tiny.cfg", {"batch": "64", "subdivisions": "8"})
    network = NetworkModule(spec).train()
    network.aligned_loss = True
    flat = FlatWeights(network)
    optimisers = {
        name: kind(spec, Record(0), 1, None).optimiser(flat) for name, kind in RECIPES.items()
    }
    step = Step(network, optimisers["fast"], WeightAveraging(Replicas(RankInfo())), spec.net, 0)
    images = torch.randint(256, (64, 416, 416, 3), dtype=torch.uint8)
    batch = Batch(images, torch.rand(64, TRUTHS, 5) * torch.tensor([1, 1, 0.5, 0.5, 80]))
    step.probe_memory(batch)  # warms up
    before, began = flat.values.clone(), time.process_time()
    step(batch, Clock(0, 64, 1), 0.01)
    iteration = time.process_time() - began
    if not flat.is_finite() or torch.equal(before[flat.learning], flat.values[flat.learning]):
        raise SystemExit("the step did not learn")
    print(f"An iteration with -recipe fast: {iteration:.2f} s of CPU time")
    with torch.no_grad():
        inputs = [x.repeat(8, 1, 1, 1) for x in network(images[:8].permute(0, 3, 1, 2) / 255)]
    inputs = [x.contiguous(memory_format=torch.channels_last) for x in inputs]
    context = Context(input_size=(416, 416))
    seconds = {
        "aligned loss": median_seconds(
            lambda: network.aligned_losses(inputs, batch.truths, context)
        )
    }
    drawn = torch.randn_like(flat.gradient)
    for name, optimiser in optimisers.items():

        def update(optimiser: Optimiser = optimiser) -> None:
            flat.gradient.copy_(drawn)
            optimiser.update(1e-3, 1)

        seconds[f"{name} update"] = median_seconds(update)
    missed = False
    for name, own in seconds.items():
        line = f"{name:16s} {1000 * own:4.0f} ms, {own / iteration:.1%}"
        if target := TARGETS.get(name):
            line += f"  target {target:.0%}: {runs.verdict(own / iteration < target)}"
            missed |= own / iteration >= target
        print(line)
    return int(missed)
