"""Speed and balance of several replicas on BCCD, each with one core or one GPU.

python -m benchmarks --data FOLDER scaling [--devices cpu,cpu]
"""

from __future__ import annotations

import argparse
import os
import time
from pathlib import Path

from benchmarks.harness import data, runs, small_yolo

WARM_UP = 4  # steps


def measure(
    folder: Path, cfg: Path, devices: list[str], sync: str, steps: int
) -> tuple[float, str]:
    """Iterations a second, and each replica's processor time and memory."""
    train = "detector", "train", "obj.data", cfg, "-gpus", ",".join(devices), "-sync", sync
    with runs.started(folder, *runs.DARKNETPY, *train) as process:
        if devices == ["cpu"]:  # or its loader would have the second core
            process.cpu_affinity(process.cpu_affinity()[:1])
        marks = []
        for step, (iteration, _) in enumerate(runs.steps(process), 1):
            if step in (WARM_UP, WARM_UP + steps):
                ranks = process.children()
                busy = [sum(rank.cpu_times()[:2]) for rank in ranks]
                marks.append((time.perf_counter(), iteration, busy))
            if len(marks) == 2:
                memory = [rank.memory_info().rss / 2**20 for rank in ranks]
                break
        else:
            raise SystemExit("the run stopped early")
    (began, first, busy_before), (ended, last, busy) = marks
    each = zip(busy_before, busy, memory, strict=True)
    balance = "; ".join(f"{after - before:.1f} s, {held:.0f} MiB" for before, after, held in each)
    return (last - first) / (ended - began), balance


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", default="cpu,cpu")
    parser.add_argument("--steps", type=int, default=60)
    options = parser.parse_args()
    devices = options.devices.split(",")
    os.environ["OMP_NUM_THREADS"] = "1"
    with runs.scratch_copy(data.find("bccd")) as folder:
        cfg = small_yolo.write("bccd", folder)
        alone, balance = measure(folder, cfg, devices[:1], "weights", options.steps)
        print(f"one replica      {alone:5.1f} iterations/s              ({balance})")
        for sync in ("weights", "exact"):
            speed, balance = measure(folder, cfg, devices, sync, options.steps)
            print(
                f"-sync {sync:10s} {speed:5.1f} iterations/s, {speed / alone:.2f} times ({balance})"
            )
    return 0
