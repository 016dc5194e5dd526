"""mAP@0.5 and COCO's AP of `_final` after training through the command line, over seeds.

    python -m benchmarks accuracy                      the setups that have a target
    python -m benchmarks accuracy --setups all         the tables of docs/accuracy.md
    python -m benchmarks accuracy --setups cards-fast-400 --seeds 4

On BCCD, four runs of Darknet's GPU code scored 0.835, 0.836, 0.847 and 0.849.
"""

from __future__ import annotations

import argparse
import json
import re
import shutil
import statistics
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.harness import data, runs, small_yolo
from darknetpy.paths import shipped

FASTEST = "weights/yolo-fastest/yolo-fastest-1.1"
FAST = "-recipe fast"


@dataclass(frozen=True)
class Setup:
    data: str
    flags: str = ""
    replicas: int = 1
    iterations: int = 1200
    target: float | None = None
    target_ap: float = 0
    rival: str | None = None  # a setup that this one must not fall below
    coco_cfg: str | None = None  # refitted to the data, in place of the data's own small cfg
    side: int = 0
    from_init: bool = False  # `init` makes the project, for yolov4-tiny
    weights: str | None = None
    seconds: int | None = None  # `-time`, which the run must keep to within a tenth
    seeds: tuple[int, ...] = (1, 2, 3)


class Result(NamedTuple):
    map: float
    ap: float
    f1: float  # at the usual threshold of 0.25
    best_f1: float
    seconds: float  # of the training command


def _both_recipes(name: str, setup: Setup) -> dict[str, Setup]:
    setup = replace(setup, iterations=200, seeds=(1,))
    return {name: setup, f"{name}-fast": replace(setup, flags=FAST, rival=name)}


_AQUARIUM = Setup(
    "aquarium", FAST, side=416, from_init=True, weights="weights/yolov4-tiny/yolov4-tiny.weights",
    seeds=(1,),
)  # fmt: skip
SETUPS = {
    "bccd-1": Setup("bccd", target=0.83),
    "bccd-2": Setup("bccd", replicas=2, target=0.83),
    "bccd-4": Setup("bccd", replicas=4, target=0.82),
    "bccd-fast-400": Setup("bccd", FAST, iterations=400, target=0.84),
    "bccd-fast-400-2": Setup("bccd", FAST, replicas=2, iterations=400, target=0.84),
    "bccd-fast-60s": Setup("bccd", FAST, seconds=60, target=0.80),
    "cards-darknet": Setup("cards", "-objectness_bias 0", seeds=(1,)),
    "cards-fast-400": Setup("cards", FAST, iterations=400, target=0.85, target_ap=0.54),
    "cards-fast-1": Setup("cards", FAST, target=0.90),
    "cards-fast-2": Setup("cards", FAST, replicas=2, target=0.87),
    "thermal-tiles": Setup("thermal", f"{FAST} -tile", iterations=400, target=0.45),
    "aquarium": replace(_AQUARIUM, iterations=300, target=0.62, target_ap=0.26),
    "aquarium-long": replace(_AQUARIUM, iterations=600),
    **_both_recipes("depthwise", Setup("bccd", coco_cfg=f"{FASTEST}.cfg", side=160)),
    **_both_recipes("v4-tiny", Setup("bccd", coco_cfg="yolov4-tiny.cfg", side=128)),
    **_both_recipes(
        "fine-tune",
        Setup("cards", coco_cfg=f"{FASTEST}.cfg", side=192, weights=f"{FASTEST}.weights"),
    ),
}


def make_project(setup: Setup, folder: Path) -> tuple[Path, Path, dict[str, object]]:
    """Return the .data file, the cfg, and the keys that fit it to the setup."""
    end = setup.iterations
    keys: dict[str, object] = {
        "max_batches": end, "burn_in": end // 12, "steps": f"{end * 8 // 10},{end * 9 // 10}",
    }  # fmt: skip
    if not setup.side:
        return folder / "obj.data", small_yolo.write(setup.data, folder), keys
    keys |= {"batch": 16, "subdivisions": 1}
    if setup.from_init:
        options = "-weights", data.find(setup.weights or ""), "-keep_split"
        size = "-width", setup.side, "-height", setup.side
        runs.output_of(folder, "init", data.find(setup.data), "project", *options, *size)
        (data_file,), (cfg,) = (folder.glob(f"project/*.{kind}") for kind in ("data", "cfg"))
        return data_file, cfg, keys
    name = setup.coco_cfg or ""
    text = (data.find(name) if "/" in name else shipped("cfg") / name).read_text()
    classes = len((folder / "obj.names").read_text().splitlines())
    text = re.sub(r"classes\s*=\s*80", f"classes={classes}", text)
    (cfg := folder / "net.cfg").write_text(
        re.sub(r"filters\s*=\s*255", f"filters={3 * (classes + 5)}", text)
    )
    keys |= {"width": setup.side, "height": setup.side, "scales": ".1,.1", "random": 0}
    return folder / "obj.data", cfg, keys | {"flip": int(setup.data != "cards")}


def train_and_score(setup: Setup, seed: int, keep: Path | None) -> Result | None:
    """Return None if the run diverged. `keep` gets a copy of the folder that has the weights."""
    with runs.scratch_copy(data.find(setup.data)) as folder:
        data_file, cfg, keys = make_project(setup, folder)
        sets = [f"-set={key}={value}" for key, value in keys.items()]
        files = [data_file, cfg, *([data.find(setup.weights)] if setup.weights else [])]
        flags = ["-gpus", ",".join(["cpu"] * setup.replicas), "-seed", seed, *setup.flags.split()]
        flags += ["-time", f"{setup.seconds}s"] if setup.seconds else []
        began = time.monotonic()
        try:
            runs.output_of(cfg.parent, "detector", "train", *files, *flags, *sets)
        except SystemExit as failure:
            if "error: training diverged" in str(failure):
                return None
            raise
        seconds = time.monotonic() - began
        (final,) = folder.rglob("*_final.weights")
        if keep:
            shutil.copytree(cfg.parent, keep, symlinks=True)
        scoring = "-nogpu", "-coco", "-out", folder / "report.json", *sets

        def score(*split: str) -> dict[str, Any]:
            runs.output_of(cfg.parent, "detector", "map", data_file, cfg, final, *scoring, *split)
            return json.loads((folder / "report.json").read_text())

        if setup.from_init:  # no constant was chosen by this list
            test = score("-split", "test")
            print(f"  test list: {test['map']:.3f}/{test['coco']['AP']:.3f}", flush=True)
        report = score()
    return Result(report["map"], report["coco"]["AP"], report["f1"], report["best_f1"], seconds)


def main() -> int:
    judged = [name for name, setup in SETUPS.items() if setup.target]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--setups", nargs="+", default=judged, choices=[*SETUPS, "all"])
    parser.add_argument("--seeds", nargs="+", type=int)
    parser.add_argument("--keep", type=Path, help="a new folder for each run's files")
    options = parser.parse_args()
    means: dict[str | None, float] = {}
    missed = False
    for name in SETUPS if "all" in options.setups else options.setups:
        setup = SETUPS[name]
        results = [
            train_and_score(setup, seed, options.keep and options.keep / f"{name}-{seed}")
            for seed in options.seeds or setup.seeds
        ]
        columns = zip(*(result or Result(0, 0, 0, 0, 0) for result in results), strict=True)
        mean = Result(*map(statistics.mean, columns))
        means[name] = mean.map
        each = "  ".join(f"{run.map:.3f}/{run.ap:.3f}" if run else "diverged" for run in results)
        line = f"{name:16s} {each}  mean {mean.map:.3f}, AP {mean.ap:.3f}, F1 {mean.f1:.2f} "
        line += f"(at best {mean.best_f1:.2f})  {mean.seconds:.0f} s a run"
        if (target := setup.target or means.get(setup.rival)) is not None:
            met = mean.map >= target and mean.ap >= setup.target_ap and None not in results
            met &= not setup.seconds or abs(mean.seconds / setup.seconds - 1) <= 0.1
            line += f"  target {target:.3f}, AP {setup.target_ap:.2f}: {runs.verdict(met)}"
            missed |= not met
        print(line, flush=True)
    return int(missed)
