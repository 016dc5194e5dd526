"""Compares the distribution of our augmented samples with the original Darknet's.

    python -m benchmarks augmentation libdarknet.so obj.data [--samples 5000] [RECIPE ...]

The library is that of AlexeyAB's Darknet, built with OpenCV. The status is 1 if a mean or a spread
differs by more than 3%. Beside each gap stands its standard error, from chance alone.
"""

from __future__ import annotations

import argparse
import itertools
import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np

from benchmarks import shapes
from benchmarks.peers.darknet_loader import darknet_samples
from darknetpy.data.augment.class_samples import ClassSamples
from darknetpy.data.augment.detection_samples import DetectionSamples
from darknetpy.data.sets.class_set import ClassSet
from darknetpy.data.sets.dataset import DetectionSet, load_training_set
from darknetpy.data.stream import Samples
from darknetpy.formats.datafile import read_data
from darknetpy.model.spec import read_spec

LIMIT = 0.03
WIDTH, HEIGHT = 224, 160

# Keys of [net], besides the colour changes of the official cfgs.
RECIPES: dict[str, dict[str, object]] = {
    "plain": {},
    "mosaic": {"mosaic": 1},
    "mosaic_bound": {"mosaic": 1, "mosaic_bound": 1},
    "mixup": {"mixup": 1},
    "letter_box": {"letter_box": 1},
    "blur_noise": {"blur": 10, "gaussian_noise": 30},
    "classifier": {"min_crop": 160, "max_crop": 448, "angle": 7, "aspect": 0.75, "blur": 1},
    "classifier_mixed": {"mosaic": 1, "cutmix": 1, "label_smooth_eps": 0.1},
}


def moments(samples: Iterable[tuple[np.ndarray, np.ndarray]]) -> dict[str, np.ndarray]:
    """For each quantity a row a sample: its count of values, their sum and that of the squares."""
    rows: dict[str, list[tuple[float, float, float]]] = {}
    for image, truths in samples:
        pixels = np.ascontiguousarray(image, np.float32)
        means, spreads = (column.ravel() for column in cv2.meanStdDev(pixels))
        quantities: dict[str, object] = {}
        if truths.ndim == 2:
            quantities["boxes per image"] = len(truths)
            quantities["box width"], quantities["box height"] = truths[:, 2:4].T * [
                [WIDTH],
                [HEIGHT],
            ]
        else:
            quantities["largest target"] = truths.max()
        for colour, mean, spread in zip(("red", "green", "blue"), means, spreads, strict=True):
            rows.setdefault(f"{colour}, of pixels", []).append((1, mean, mean**2 + spread**2))
            quantities[f"{colour}, of images"] = mean
        for name, quantity in quantities.items():
            values = np.array(quantity, float, ndmin=1)
            rows.setdefault(name, []).append((len(values), values.sum(), values @ values))
    return {name: np.array(own) for name, own in sorted(rows.items())}


def mean_and_spread(rows: np.ndarray) -> np.ndarray:
    count, total, squares = rows.sum(0)
    return np.array([total / count, max(squares / count - (total / count) ** 2, 0) ** 0.5])


def standard_errors(rows: np.ndarray) -> np.ndarray:
    """By drawing whole samples again, since the boxes of one are not independent."""
    draws = np.random.default_rng(0).integers(len(rows), size=(100, len(rows)))
    return np.std([mean_and_spread(rows[draw]) for draw in draws], axis=0)


def compare(recipe: str, library: Path, dataset: DetectionSet, count: int, seed: int) -> float:
    """Prints a table, and returns its largest gap."""
    classes = int(dataset.boxes[:, 4].max()) + 1
    head = f"[conv]\nfilters={classes + 5}\n[yolo]\nclasses={classes}\njitter=.3\nresize=1.5\n"
    layers = "[softmax]\n" if recipe.startswith("classifier") else head
    # With a batch of six, we toss the coin for mixing for each sample, as Darknet does here.
    text = shapes.cfg_text(layers, width=WIDTH, height=HEIGHT, batch=6, **RECIPES[recipe])
    Path("net.cfg").write_text(text)
    spec = read_spec("net.cfg")
    images = [image.absolute() for image in dataset.images]
    labels = [image.name for image in images]  # for a classifier, each image is a class
    class_set = ClassSet(dataset.list_path, images, [(index,) for index in range(len(images))])
    samples: Samples = (
        DetectionSamples(dataset, spec, seed)
        if spec.heads
        else ClassSamples(class_set, spec, len(labels), seed)
    )
    ours = moments(samples.sample(index, (WIDTH, HEIGHT)) for index in range(count))
    theirs = moments(itertools.islice(darknet_samples(library, spec, images, labels, seed), count))

    print(
        f"\n{recipe:18s}"
        + "".join(f"{w:>9s}  Darknet      gap   error" for w in ("mean", "spread"))
    )
    worst = 0.0
    for name in ours:
        own, other = mean_and_spread(ours[name]), mean_and_spread(theirs[name])
        scale = np.maximum(other, 1e-6)
        errors = np.hypot(standard_errors(ours[name]), standard_errors(theirs[name])) / scale
        gaps = (own - other) / scale
        cells = zip(own, other, gaps, errors, strict=True)
        print(f"{name:18s}" + "".join("{:9.2f}{:9.2f}{:+9.1%}{:8.1%}".format(*c) for c in cells))
        worst = max(worst, *abs(gaps))
    return worst


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("library", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("recipes", nargs="*", help=f"of {', '.join(RECIPES)}; else the first two")
    parser.add_argument("--samples", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_intermixed_args()
    library, data = options.library.absolute(), read_data(options.data.absolute())
    dataset = load_training_set(data.file("train").absolute(), 10**4, 200, report=False)
    dataset.images[:] = [image.absolute() for image in dataset.images]
    cv2.setNumThreads(0)
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)  # Darknet writes its lists of faults there
        worst = max(
            compare(recipe, library, dataset, options.samples, options.seed)
            for recipe in options.recipes or ("plain", "mosaic")
        )
    print(f"\nThe largest gap is {worst:.1%}, and the limit {LIMIT:.0%}.")
    return int(worst > LIMIT)
