"""Plants 20 faults in a validation set's labels, and counts those among the first 25 suspects.

    python -m benchmarks --data FOLDER planted-faults --weights cards.weights

Without --weights it first trains a small network on the cards. Each fault is in an image of its
own: five labels are removed, five get another class, five are moved by half their size, and five
are made up.
"""

from __future__ import annotations

import argparse
import json
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

from benchmarks.harness import data, runs, small_yolo
from darknetpy.data.sets.dataset import DetectionSet, load_validation_set
from darknetpy.evaluation.average_precision import without_class
from darknetpy.formats.datafile import read_data
from darknetpy.ops.match import match_truths

FAULTS, FIRST, TARGET = 20, 25, 16
KINDS = ("missing_label", "wrong_class", "misplaced_box", "no_object")


def with_fault(truths: np.ndarray, kind: str, classes: int, rng: np.random.Generator) -> np.ndarray:
    truths, chosen = truths.copy(), rng.integers(len(truths))
    box = truths[chosen]
    if kind == "missing_label":
        return np.delete(truths, chosen, 0)
    if kind == "wrong_class":
        box[4] = (box[4] + rng.integers(1, classes)) % classes
    elif kind == "misplaced_box":
        axis = rng.integers(2)
        box[axis] += box[2 + axis] / 2 * (1 if box[axis] < 0.5 else -1)
    else:
        tries = np.tile(box, (100, 1))
        tries[:, :2] = rng.uniform(box[2:4] / 2, 1 - box[2:4] / 2, (100, 2))
        overlaps = match_truths(without_class(tries), without_class(truths), 0)[1]
        return np.vstack([truths, tries[overlaps.argmin()]])
    return truths


def plant(valid: DetectionSet, classes: int, seed: int, folder: Path) -> dict[str, str]:
    """Write the set into the folder, and return the kind of each faulty image's fault."""
    rng = np.random.default_rng(seed)
    chosen = rng.choice(np.flatnonzero(np.diff(valid.offsets)), FAULTS, replace=False)
    kinds = {int(index): KINDS[number % len(KINDS)] for number, index in enumerate(chosen)}
    names = [f"{index}{image.suffix}" for index, image in enumerate(valid.images)]
    for index, name in enumerate(names):
        (folder / name).symlink_to(valid.images[index].resolve())
        truths = valid.truths(index)
        if index in kinds:
            truths = with_fault(truths, kinds[index], classes, rng)
        np.savetxt(folder / f"{index}.txt", np.roll(truths, 1, 1), "%d %f %f %f %f")
    (folder / "valid.list").write_text("\n".join(names))
    return {names[index]: kind for index, kind in kinds.items()}


def measure(data_path: Path, cfg: Path, weights: Path, seeds: int) -> bool:
    project = read_data(data_path)
    classes = project.integer("classes", 2)
    valid, met = load_validation_set(project.valid_list(), classes), True
    for seed in range(1, seeds + 1):
        with tempfile.TemporaryDirectory() as name:
            planted = plant(valid, classes, seed, folder := Path(name))
            names = project.file("names").resolve()
            (folder / "obj.data").write_text(f"valid=valid.list\nnames={names}\n")
            runs.output_of(folder, "detector", "map", "obj.data", cfg, weights, "-review", ".")
            suspects = json.loads((folder / "review.json").read_text())["suspects"]
        # An image may be suspect for another reason, so those of the right kind are counted too.
        hits = [
            kind
            for suspect in suspects[:FIRST]
            if (kind := planted.get(suspect["image"]))
            in [found["kind"] for found in suspect["findings"]]
        ]
        images = sum(suspect["image"] in planted for suspect in suspects[:FIRST])
        print(
            f"seed {seed}: of {FAULTS} faulty images, {images} are among the first {FIRST} of "
            f"{len(suspects)} suspects, {len(hits)} with the right kind {dict(Counter(hits))}; "
            f"target {TARGET} images: {runs.verdict(images >= TARGET)}",
            flush=True,
        )
        met &= images >= TARGET
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    data_file = data.find("cards/obj.data")
    with runs.scratch_copy(data_file.parent) as folder:
        cfg = small_yolo.write("cards", folder)
        weights = options.weights or folder / "backup" / f"{cfg.stem}_final.weights"
        if not options.weights:
            runs.output_of(
                folder, "detector", "train", data_file.name, cfg, "-recipe", "fast", "-seed", 1
            )
        return int(not measure(data_file, cfg, weights.resolve(), options.seeds))
