"""mAP@0.5 of `_final` after training on BCCD from scratch, by devices and sync mode.

    python -m benchmarks.accuracy                 one device and two, against their targets
    python -m benchmarks.accuracy --setups all    the table of docs/several-devices.md

Four runs of Darknet's GPU code scored 0.835, 0.836, 0.847 and 0.849.
"""

from __future__ import annotations

import argparse
import re
import statistics

from benchmarks.harness import runs

TWO, FOUR = "-gpus cpu,cpu", "-gpus cpu,cpu,cpu,cpu"
SETUPS = {
    "1": "-gpus cpu",
    "2": TWO,
    "2-x1": f"{TWO} -lr_scale 1",
    "2-doubled": f"{TWO} -set max_batches=2400 -set steps=1920,2160 -set burn_in=200",
    "2-exact": f"{TWO} -sync exact",
    "4": FOUR,
    "4-x1": f"{FOUR} -lr_scale 1",
    "4-exact": f"{FOUR} -sync exact",
}
TARGETS = {"1": 0.83, "2": 0.80}


def final_map(options: argparse.Namespace, flags: str, seed: int) -> float | None:
    """None if the run diverged, which is a result at N times the rate."""
    cfg = options.cfg.resolve()
    train = "detector", "train", "obj.data", cfg, "-seed", seed, *flags.split()
    with runs.scratch_copy(options.bccd) as folder:
        try:
            runs.output_of(folder, *train)
        except SystemExit as failure:
            if "error: training diverged" in str(failure):
                return None
            raise
        weights = f"backup/{cfg.stem}_final.weights"
        report = runs.output_of(folder, "detector", "map", "obj.data", cfg, weights, "-nogpu")
    return float(re.findall(r"\(mAP@0.50\) = ([\d.]+)", report)[0])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--setups", nargs="+", default=list(TARGETS), choices=[*SETUPS, "all"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    runs.add_bccd_arguments(parser)
    options = parser.parse_args()
    missed = False
    for setup in SETUPS if "all" in options.setups else options.setups:
        scores = [final_map(options, SETUPS[setup], seed) for seed in options.seeds]
        mean = statistics.mean(score or 0.0 for score in scores)
        each = " ".join("diverged" if score is None else f"{score:.3f}" for score in scores)
        line = f"{SETUPS[setup]:36s} {each}  mean {mean:.3f}"
        if target := TARGETS.get(setup):
            line += f"  target {target}: {runs.verdict(mean >= target)}"
            missed |= mean < target
        print(line, flush=True)
    return int(missed)


if __name__ == "__main__":
    raise SystemExit(main())
