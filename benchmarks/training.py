"""Training at batch 8: our whole iteration against torch's bare network.

    python -m benchmarks --data FOLDER training [--model yolov4-tiny|yolo-fastest]

Ours is `detector train` on BCCD, with loading, loss and update, timed by its iteration lines.
Torch's is only a forward and a backward pass, channels last and with in-place activations. It runs
once as it comes and once with the allocator settings of our trainer; the faster one counts.
"""

from __future__ import annotations

import argparse
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor

import darknetpy
from benchmarks.harness import data, runs
from benchmarks.harness.turns import Timer, contender, take_turns
from benchmarks.peers.plain_torch import plain_forward
from darknetpy.model.module import NetworkModule
from darknetpy.ops.runtime import native
from darknetpy.paths import shipped

BATCH = 8
FASTEST = "weights/yolo-fastest/yolo-fastest-1.1"
SPEED_TARGETS = {"yolov4-tiny": 2.1, "yolo-fastest": 1.5}
MEMORY_TARGET = 0.7
TOLERANCE = 0.02  # of a gradient's norm: a few values fall on the other side of leaky's kink
# Torch's batch norm adds up channels-last pixels far less accurately than planar ones.
CHANNELS_LAST_TOLERANCE = 0.1
KEEP_PAGES = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)}


def in_torch(network: NetworkModule, images: Tensor) -> list[Tensor]:
    with native.references_only():  # or the pools would be ours
        return plain_forward(network, images)


def in_planar_torch(network: NetworkModule, images: Tensor) -> list[Tensor]:
    for weight in network.parameters():
        weight.data = weight.data.clone(memory_format=torch.contiguous_format)
    return in_torch(network, images.contiguous())


def require_near(name: str, found: list[Any], expected: list[Any], tolerance: float) -> None:
    # A bias ahead of another batch norm has no gradient but its rounding errors.
    least = np.median([np.linalg.norm(gradient) for gradient in expected]) / 100
    pairs = zip(found, expected, strict=True)
    gap = np.max([np.linalg.norm(a - b) / max(np.linalg.norm(b), least) for a, b in pairs])
    print(f"{name}: gradients within {gap:.2%} of planar torch's")
    if not gap <= tolerance:
        raise SystemExit(f"that is over {tolerance:.0%}, so nothing is timed")


def passes(cfg: Path, forward: Callable[..., list[Tensor]], threads: int) -> Callable[[], Any]:
    """A forward and a backward pass, which return the bytes kept between them and the gradients."""
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    # With random weights, Yolo-Fastest's 84 layers magnify rounding too much to compare gradients.
    backbone = data.find(f"{FASTEST}.conv.109") if cfg.stem == "yolo-fastest" else None
    network = darknetpy.load(cfg, backbone, device="cpu").train()
    images = torch.rand(BATCH, *network.spec.net.shape).to(memory_format=torch.channels_last)
    weights = list(network.parameters())
    kept: dict[int, int] = {}
    for block in network.blocks:  # the first pass is compared, so it must draw no random numbers
        block.train(not block.spec.draws_random_numbers)

    def note(tensor: Tensor) -> Tensor:
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    def both_ways() -> tuple[int, list[Any]]:
        kept.clear()
        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            outputs = forward(network, images)
        gradients = torch.autograd.grad(outputs, weights, [y.detach() for y in outputs])
        network.train()
        for weight in weights:
            kept.pop(weight.untyped_storage().data_ptr(), None)
        return sum(kept.values()), [gradient.numpy() for gradient in gradients]

    return both_ways


def compiled_passes(cfg: Path, threads: int) -> Callable[[], Any]:
    return passes(cfg, torch.compile(plain_forward), threads)


@contextmanager
def whole_iterations(folder: Path, cfg: Path) -> Iterator[Timer]:
    """The run is suspended between its turns, so that it cannot load ahead for free."""
    command = ["detector", "train", "obj.data", cfg, "-gpus", "cpu", "-dont_show"]
    with runs.started(folder, *runs.DARKNETPY, *command) as launcher:
        lines = runs.steps(launcher)
        if next(lines, None) is None:
            raise SystemExit("darknetpy stopped early")
        processes = [launcher, *launcher.children(recursive=True)]

        def timer(seconds: float) -> list[float]:
            for process in processes:
                process.resume()
            next(lines)
            began, count = time.perf_counter(), 0
            while (elapsed := time.perf_counter() - began) < seconds:
                next(lines)
                count += 1
            for process in processes:
                process.suspend()
            return [elapsed / count]

        timer(1)
        try:
            yield timer
        finally:
            for process in processes:
                process.kill()


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--model", choices=SPEED_TARGETS, default="yolov4-tiny")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    options = parser.parse_args()
    threads = torch.get_num_threads()
    speed_target = SPEED_TARGETS[options.model]
    if options.model == "yolo-fastest":
        text = data.find(f"{FASTEST}.cfg").read_text()
    else:
        text = (shipped("cfg") / f"{options.model}.cfg").read_text()
    text = text.replace("classes=80", "classes=3").replace("filters=255", "filters=24")
    text = re.sub(r"(?m)^batch=.*\nsubdivisions=.*", f"batch={BATCH}\nsubdivisions=1", text)
    with runs.scratch_copy(data.find("bccd")) as folder, ExitStack() as running:
        (cfg := folder / f"{options.model}.cfg").write_text(text)
        _, expected = passes(cfg, in_planar_torch, threads)()
        our_bytes, found = passes(cfg, NetworkModule.__call__, threads)()
        require_near("darknetpy", found, expected, TOLERANCE)
        jobs: dict[str, Any] = {
            "torch": ({}, passes, cfg, in_torch),
            "torch, pages kept": (KEEP_PAGES, passes, cfg, in_torch),
        }
        if not options.no_compile:
            jobs["torch.compile, pages kept"] = KEEP_PAGES, compiled_passes, cfg
        timers, kept = {}, {}
        for name, (settings, *job) in jobs.items():
            with mock.patch.dict(os.environ, settings):
                (kept[name], found), timers[name] = running.enter_context(contender(*job, threads))
            require_near(name, found, expected, CHANNELS_LAST_TOLERANCE)
        timers["darknetpy"] = running.enter_context(whole_iterations(folder, cfg))
        seconds = take_turns(timers, options.rounds, 1.5)
    for name, each in seconds.items():
        print(f"{name:26s} {BATCH / each:5.1f} images/s")
    speed = min(seconds["torch"], seconds["torch, pages kept"]) / seconds["darknetpy"]
    memory = our_bytes / kept["torch"]
    print(f"Kept for backward: {our_bytes / 1e6:.0f} MB, and {kept['torch'] / 1e6:.0f} MB by torch")
    met = speed >= speed_target, memory <= MEMORY_TARGET
    print(f"{speed:.2f} times torch's speed; target {speed_target}: {runs.verdict(met[0])}")
    print(f"{memory:.2f} of torch's memory; target {MEMORY_TARGET}: {runs.verdict(met[1])}")
    return int(not all(met))
