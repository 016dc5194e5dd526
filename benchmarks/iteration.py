"""A whole training iteration on BCCD, loading included, against Darknet's.

    python -m benchmarks --data FOLDER iteration PATH/TO/darknet [--fast 400]

Darknet should be built with AVX, OpenMP and OpenCV. The two take turns, and each is timed from
outside, by the moments at which its iteration lines arrive.
"""

from __future__ import annotations

import argparse
import re
import statistics
import time
from pathlib import Path

from benchmarks.harness import data, runs, small_yolo
from darknetpy.model.spec import read_spec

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


def time_to_darknets_map(iterations: int, darknets_iteration: float) -> None:
    """Darknet's CPU code does not learn rightly, so its run's time is extrapolated."""
    flags = "-gpus", "cpu", "-seed", 1, "-recipe", "fast", "-set", f"max_batches={iterations}"
    with runs.scratch_copy(data.find("bccd")) as folder:
        cfg = small_yolo.write("bccd", folder)
        end = read_spec(cfg).net.schedule.max_batches
        began = time.perf_counter()
        output = runs.output_of(
            folder, "detector", "train", "obj.data", cfg, *flags, "-map_every", iterations
        )
        ours = time.perf_counter() - began
    score = re.findall(r"\(mAP@0.50\) = ([\d.]+)", output)[-1]
    print(f"-recipe fast: mAP {float(score):.3f} after {ours:.0f} s, from the shell to the score")
    print(f"Darknet's {end} iterations: {end * darknets_iteration:.0f} s")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("darknet", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--iterations", type=int, default=30)
    parser.add_argument(
        "--fast", type=int, metavar="N", help="also time N iterations of -recipe fast"
    )
    options = parser.parse_args()
    train = ["detector", "train", "obj.data", "bccd-mini.cfg", "-dont_show"]
    commands = {
        "Darknet": [options.darknet.resolve(), *train],
        "darknetpy": [*runs.DARKNETPY, *train, "-gpus", "cpu", "-objectness_bias", 0],
    }
    seconds: dict[str, list[float]] = {name: [] for name in commands}
    with runs.scratch_copy(data.find("bccd")) as folder:
        small_yolo.write("bccd", folder)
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
    if options.fast:
        time_to_darknets_map(options.fast, statistics.median(seconds["Darknet"]))
    return int(ratio < TARGET)
