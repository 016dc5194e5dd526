"""mAP@0.5 of `_final` after training through the command line, as the mean of three seeds.

    python -m benchmarks.accuracy                      the setups that have a target
    python -m benchmarks.accuracy --setups all         the tables of docs/accuracy.md
    python -m benchmarks.accuracy --setups cards-fast-1 --seeds 4

On BCCD, four runs of Darknet's GPU code scored 0.835, 0.836, 0.847 and 0.849.
"""

from __future__ import annotations

import argparse
import re
import statistics
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness import runs
from darknetpy.paths import shipped

FASTEST = runs.SHARED / "data/weights/yolo-fastest/yolo-fastest-1.1"
FAST = "-recipe fast"


@dataclass(frozen=True)
class Setup:
    data: str
    flags: str = ""
    replicas: int = 1
    iterations: int = 1200
    target: float | None = None
    rival: str | None = None  # a setup that this one must not fall below
    coco_cfg: Path | None = None  # refitted to the data, in place of the data's own small cfg
    side: int = 0
    weights: Path | None = None
    seeds: tuple[int, ...] = (1, 2, 3)


def _both_recipes(name: str, data: str, **fields: object) -> dict[str, Setup]:
    common: dict = {"seeds": (1,), **fields}
    return {name: Setup(data, **common), f"{name}-fast": Setup(data, FAST, rival=name, **common)}


_DEPTHWISE = Path(f"{FASTEST}.cfg")
SETUPS = {
    "bccd-1": Setup("bccd", target=0.83),
    "bccd-2": Setup("bccd", replicas=2, target=0.83),
    "bccd-4": Setup("bccd", replicas=4, target=0.82),
    "bccd-fast-400": Setup("bccd", FAST, iterations=400, target=0.84),
    "bccd-fast-240": Setup("bccd", FAST, iterations=240),
    "cards-darknet": Setup("cards", "-objectness_bias 0", seeds=(1,)),
    "cards-fast-1": Setup("cards", FAST, target=0.90),
    "cards-fast-2": Setup("cards", FAST, replicas=2, target=0.87),
    "cards-fast-240": Setup("cards", FAST, iterations=240),
    **_both_recipes("depthwise", "bccd", coco_cfg=_DEPTHWISE, side=160, iterations=200),
    **_both_recipes(
        "v4-tiny", "bccd", coco_cfg=shipped("cfg") / "yolov4-tiny.cfg", side=128, iterations=200
    ),
    **_both_recipes(
        "fine-tune", "cards", coco_cfg=_DEPTHWISE, side=192, iterations=200,
        weights=Path(f"{FASTEST}.weights"),
    ),
}  # fmt: skip


def cfg_text(setup: Setup, classes: int) -> tuple[str, dict[str, object]]:
    """Return the cfg, and the keys that fit its schedule to the setup's length."""
    end = setup.iterations
    keys: dict[str, object] = {
        "max_batches": end, "burn_in": end // 12, "steps": f"{end * 8 // 10},{end * 9 // 10}",
    }  # fmt: skip
    if not setup.coco_cfg:
        return (runs.SHARED / f"recipes/{setup.data}-mini.cfg").read_text(), keys
    text = re.sub(r"classes\s*=\s*80", f"classes={classes}", setup.coco_cfg.read_text())
    text = re.sub(r"filters\s*=\s*255", f"filters={3 * (classes + 5)}", text)
    keys |= {"batch": 16, "subdivisions": 1, "width": setup.side, "height": setup.side}
    keys |= {"scales": ".1,.1", "random": 0, "flip": int(setup.data != "cards")}
    return text, keys


def final_map(setup: Setup, seed: int) -> float | None:
    """Return None if the run diverged."""
    with runs.scratch_copy(runs.SHARED / "data" / setup.data) as folder:
        text, keys = cfg_text(setup, len((folder / "obj.names").read_text().splitlines()))
        (folder / "net.cfg").write_text(text)
        sets = [f"-set={key}={value}" for key, value in keys.items()]
        files = ["obj.data", "net.cfg", *filter(None, [setup.weights])]
        flags = "-gpus", ",".join(["cpu"] * setup.replicas), "-seed", seed, *setup.flags.split()
        try:
            runs.output_of(folder, "detector", "train", *files, *flags, *sets)
        except SystemExit as failure:
            if "error: training diverged" in str(failure):
                return None
            raise
        files = ["obj.data", "net.cfg", "backup/net_final.weights"]
        report = runs.output_of(folder, "detector", "map", *files, "-nogpu", *sets)
    return float(re.findall(r"\(mAP@0.50\) = ([\d.]+)", report)[0])


def main() -> int:
    judged = [name for name, setup in SETUPS.items() if setup.target]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--setups", nargs="+", default=judged, choices=[*SETUPS, "all"])
    parser.add_argument("--seeds", nargs="+", type=int)
    options = parser.parse_args()
    means: dict[str | None, float] = {}
    missed = False
    for name in SETUPS if "all" in options.setups else options.setups:
        setup, began = SETUPS[name], time.monotonic()
        scores = [final_map(setup, seed) for seed in options.seeds or setup.seeds]
        mean = means[name] = statistics.mean(score or 0.0 for score in scores)
        each = " ".join("diverged" if score is None else f"{score:.3f}" for score in scores)
        seconds = (time.monotonic() - began) / len(scores)
        line = f"{name:16s} {each:17s}  mean {mean:.3f}  {seconds:4.0f} s a run"
        if (target := setup.target or means.get(setup.rival)) is not None:
            met = mean >= target and None not in scores
            line += f"  target {target:.3f}: {runs.verdict(met)}"
            missed |= not met
        print(line, flush=True)
    return int(missed)


if __name__ == "__main__":
    raise SystemExit(main())
