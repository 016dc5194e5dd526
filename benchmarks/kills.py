"""Kills a run of two replicas at random moments, resuming each time.

    python -m benchmarks kills [--kills 50]

It saves after every round, so that many kills fall inside a save. After each kill no process may
remain and every checkpoint must be whole, and the end must equal that of an undisturbed run.
"""

from __future__ import annotations

import argparse
import random
import shutil
import tempfile
import time
from pathlib import Path

from benchmarks import shapes
from benchmarks.harness import runs
from darknetpy.formats.training_state import read_state
from darknetpy.formats.weights import count_layers, read_weights
from darknetpy.model.spec import read_spec

TRAIN = ["detector", "train", "obj.data", "net.cfg"]
FLAGS = ["-gpus", "cpu,cpu", "-seed", 1, "-map_every", 12, "-resume"]
MOST_STEPS = 8  # between a start and its kill


def kill_once(folder: Path, rng: random.Random) -> float:
    """Returns the seconds until the last process was gone."""
    with runs.started(folder, *runs.DARKNETPY, *TRAIN, *FLAGS) as process:
        lines = runs.steps(process)
        for _ in range(rng.randint(1, MOST_STEPS)):
            next(lines)
        family = [process, *process.children()]
        time.sleep(rng.uniform(0, 0.02))
        rng.choice(family).kill()
        began = time.monotonic()
        while any(map(runs.is_running, family)):
            if time.monotonic() > began + 30:
                raise SystemExit("a process outlived the kill")
            time.sleep(0.01)
        return time.monotonic() - began


def check_checkpoints(folder: Path) -> None:
    sizes = read_spec(folder / "net.cfg").stored_values()
    for path in (folder / "backup").glob("*.weights"):
        count_layers(read_weights(path), sizes, "net.cfg", partial=False)
        if path.stem.endswith(("last", "best")) and not read_state(path):
            raise SystemExit(f"{path.name} has lost its state")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    kills, rng = parser.parse_args().kills, random.Random(0)
    with tempfile.TemporaryDirectory() as name:
        folder, backup = Path(name), Path(name, "backup")
        layers = shapes.convolution(8, stride=2) * 3 + shapes.HEAD
        end = 2 * kills * (MOST_STEPS + 2) + 100
        cfg = shapes.cfg_text(layers, batch=4, width=32, height=32, max_batches=end)
        shapes.make_project(folder, 20, 4, cfg)
        with (folder / "obj.data").open("a") as data:
            data.write("savelast = 4\nsaveweights = 40\n")
        runs.output_of(folder, *TRAIN, *FLAGS)
        wanted = {path.name: path.read_bytes() for path in backup.glob("*.weights")}
        shutil.rmtree(backup)

        slowest, inside_saves = 0.0, 0
        for _ in range(kills):
            slowest = max(slowest, kill_once(folder, rng))
            inside_saves += any([*backup.glob(".*.tmp*"), *backup.glob("*.new")])
            check_checkpoints(folder)
        runs.output_of(folder, *TRAIN, *FLAGS)
        (backup / "net_rescue.weights").unlink(missing_ok=True)
        found = {path.name: path.read_bytes() for path in backup.glob("*.weights")}
    differing = sorted(name for name in wanted | found if wanted.get(name) != found.get(name))
    print(f"{kills} kills, {inside_saves} of them inside a save; no checkpoint was damaged")
    print(f"the last process was gone within {slowest:.2f} s")
    print(f"of {len(wanted)} files, these differ from an undisturbed run's: {differing or 'none'}")
    return int(bool(differing))
