"""The forward pass beside one busy process for each core: the default threads, and one thread.

python -m benchmarks --data FOLDER shared-cores
"""

from __future__ import annotations

import argparse
import statistics
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from benchmarks.harness import runs
from benchmarks.harness.turns import Timer, contender, take_turns
from benchmarks.inference import NETWORKS, cfg_and_side
from benchmarks.peers.runtimes import ours_on_arrays
from darknetpy.machine import compute_threads, usable_cores

MOST_SLOWDOWN = 1.2


def by_mean(timer: Timer) -> Timer:
    """A median would leave out the very runs that other processes interrupt."""
    return lambda seconds: [statistics.mean(timer(seconds))]


def measure(folder: Path, options: argparse.Namespace) -> list[dict[str, float]]:
    """Return each contender's seconds on idle cores, and then on busy ones."""
    with ExitStack() as running:
        outputs, timers = {}, {}
        for name, threads in {"default": compute_threads(), "one": 1}.items():
            outputs[name], timer = running.enter_context(contender(ours_on_arrays, folder, threads))
            timers[name] = by_mean(timer)
        if not all(map(np.array_equal, *outputs.values())):
            raise SystemExit("the number of threads changes the outputs")
        idle = take_turns(timers, 3, options.seconds / 2)
        for _ in range(usable_cores()):
            running.enter_context(runs.started(folder, sys.executable, "-c", "while True: pass"))
        return [idle, take_turns(timers, options.rounds, options.seconds)]


def main() -> int:
    # Imported here, since the contenders' processes import this module and need no torch.
    from benchmarks.harness.inference_models import random_network

    parser = argparse.ArgumentParser(description=__doc__)
    networks = ["yolo-fastest", "yolov4-tiny"]
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=networks)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=0.5, help="the length of a turn")
    options, missed = parser.parse_args(), False
    for network in options.networks:
        with tempfile.TemporaryDirectory() as scratch:
            cfg, side = cfg_and_side(network)
            shape = random_network(cfg, side, Path(scratch)).spec.net.shape
            np.save(Path(scratch, "input.npy"), np.random.default_rng(0).random((1, *shape), "f"))
            idle, busy = measure(Path(scratch), options)
        for name, seconds in ("idle", idle), ("busy", busy):
            print(
                f"{network}, {name} cores: {1000 * seconds['default']:.2f} ms on "
                f"{compute_threads()} threads, {1000 * seconds['one']:.2f} ms on one"
            )
        ratio = busy["default"] / busy["one"]
        missed |= ratio > MOST_SLOWDOWN
        verdict = runs.verdict(ratio <= MOST_SLOWDOWN)
        print(
            f"  {ratio:.2f} times one thread's time; target {MOST_SLOWDOWN}: {verdict}", flush=True
        )
    return int(missed)
