"""A whole training iteration on BCCD, loading included, against Darknet's.

    python -m benchmarks.iteration PATH/TO/darknet

Darknet should be built with AVX, OpenMP and OpenCV. The two take turns, and each is timed from
outside, by the moments at which its iteration lines arrive.
"""

from __future__ import annotations

import argparse
import statistics
import time
from pathlib import Path

from benchmarks.harness import runs

TARGET = 3.0
WARM_UP = 3  # iterations


def time_iterations(folder: Path, command: list[object], count: int) -> tuple[float, float]:
    """The mean seconds of an iteration, and the first loss."""
    with runs.started(folder, *command) as process:
        for iteration, loss in runs.steps(process):
            if iteration == 1:
                first_loss = loss
            elif iteration == WARM_UP:
                began = time.perf_counter()
            elif iteration == WARM_UP + count:
                return (time.perf_counter() - began) / count, first_loss
    raise SystemExit(f"{command[0]} stopped early")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("darknet", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--iterations", type=int, default=30)
    runs.add_bccd_arguments(parser)
    options = parser.parse_args()
    train = ["detector", "train", "obj.data", options.cfg.resolve(), "-dont_show"]
    commands = {
        "Darknet": [options.darknet.resolve(), *train],
        "darknetpy": [*runs.DARKNETPY, *train, "-gpus", "cpu"],
    }
    seconds: dict[str, list[float]] = {name: [] for name in commands}
    with runs.scratch_copy(options.bccd) as folder:
        for _ in range(options.rounds):
            losses = []
            for name, command in commands.items():
                each, loss = time_iterations(folder, command, options.iterations)
                seconds[name].append(each)
                losses.append(loss)
            # Both start from their own random weights, which moves the first loss by a tenth or so.
            if not 0.7 < losses[0] / losses[1] < 1.4:
                raise SystemExit(f"the first losses differ too much to compare: {losses}")
    for name, times in seconds.items():
        print(f"{name:10s} {1000 * statistics.median(times):6.1f} ms an iteration")
    ratio = statistics.median(seconds["Darknet"]) / statistics.median(seconds["darknetpy"])
    print(f"{ratio:.1f} times Darknet's speed; target {TARGET:g}: {runs.verdict(ratio >= TARGET)}")
    return int(ratio < TARGET)


if __name__ == "__main__":
    raise SystemExit(main())
