"""mAP of `-tile` on large pictures, beside that of the photos in them one by one.

    python -m benchmarks --data FOLDER tiles [--weights F]

The cards' validation photos are pasted on grey, at random offsets, so that seams fall anywhere.
Without --weights a model is trained first, which takes minutes.
"""

from __future__ import annotations

import argparse
import math
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

import darknetpy
from benchmarks.harness import data, runs, small_yolo
from darknetpy.data.media.images import read_image, write_image
from darknetpy.data.sets.dataset import load_validation_set
from darknetpy.model.spec import read_spec

TARGET = 0.9
LAYOUTS = 3  # each photo is pasted this many times, among other neighbours
SPACING = 1.15  # of the photos, in their own sides


class Labelled(NamedTuple):
    pixels: np.ndarray
    truths: np.ndarray  # x, y, w, h as fractions, and the class


def pasted(photos: Sequence[Labelled], rng: np.random.Generator) -> Labelled:
    """Return one picture of 4:3 with all the photos, which have one size, in a shuffled grid."""
    size = np.array(photos[0].pixels.shape[1::-1])
    columns, cell = math.ceil(math.sqrt(len(photos) * 4 / 3)), (size * SPACING).astype(int)
    whole = cell * (columns, math.ceil(len(photos) / columns))
    picture, truths = np.full((*whole[::-1], 3), 128, np.uint8), []
    for place, photo in zip(rng.permutation(len(photos)), photos, strict=True):
        left, top = cell * (place % columns, place // columns) + rng.integers(cell - size + 1)
        picture[top : top + size[1], left : left + size[0]] = photo.pixels
        truths.append(photo.truths * (*size, *size, 1) + (left, top, 0, 0, 0))
    return Labelled(picture, np.vstack(truths) / (*whole, *whole, 1))


def saved(folder: Path, images: Iterable[Labelled], names: Path) -> Path:
    """Write a validation set, and return its .data file."""
    folder.mkdir()
    paths = []
    for number, (pixels, truths) in enumerate(images):
        paths.append(folder / f"{number}.png")
        write_image(paths[-1], pixels)
        np.savetxt(paths[-1].with_suffix(".txt"), truths[:, [4, 0, 1, 2, 3]], "%d" + " %.6f" * 4)
    (folder / "valid.list").write_text("".join(f"{path}\n" for path in paths))
    (folder / "obj.data").write_text(f"valid={folder / 'valid.list'}\nnames={names}\n")
    return folder / "obj.data"


def scaled_photos(cards: Path, classes: int, size: tuple[int, int]) -> Iterator[Labelled]:
    photos = load_validation_set(cards / "valid.txt", classes)
    for index, path in enumerate(photos.images):
        pixels = cv2.resize(read_image(path), size, interpolation=cv2.INTER_AREA)
        yield Labelled(pixels, photos.truths(index))


def ratio_at(scale: float, cards: Path, cfg: Path, weights: Path, scratch: Path) -> float:
    """Print and return the ratio of the mAPs, for photos of `scale` times the network's size."""
    spec, names = read_spec(cfg), cards / "obj.names"
    size = round(scale * spec.net.shape.width), round(scale * spec.net.shape.height)
    photos = list(scaled_photos(cards, spec.last_head.classes, size))
    pictures = [pasted(photos, np.random.default_rng(seed)) for seed in range(LAYOUTS)]
    small = saved(scratch / f"photos_{scale}", photos, names)
    large = saved(scratch / f"pictures_{scale}", pictures, names)
    alone, whole = (darknetpy.evaluate(obj, cfg, weights, device="cpu") for obj in (small, large))
    tiled = darknetpy.evaluate(large, cfg, weights, device="cpu", tile=True)
    detector, began = darknetpy.Detector(cfg, weights, device="cpu", tile=True), time.process_time()
    detector.detect(pictures[0].pixels[..., ::-1])
    height, width, _ = pictures[0].pixels.shape
    print(
        f"Photos of {size[0]}x{size[1]} in {width}x{height}: mAP {alone.map:.3f} one by one, "
        f"{whole.map:.3f} without tiles, {tiled.map:.3f} with them: {tiled.map / alone.map:.2f}. "
        f"A picture takes {time.process_time() - began:.1f} s of CPU time."
    )
    return tiled.map / alone.map


def trained(cards: Path, cfg: Path, scratch: Path) -> Path:
    with runs.scratch_copy(cards) as folder:
        runs.output_of(folder, "detector", "train", "obj.data", cfg, "-seed", 1, "-dont_show")
        return Path(shutil.copy(folder / f"backup/{cfg.stem}_final.weights", scratch))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--weights", type=Path)
    options = parser.parse_args()
    cards = data.find("cards")
    with tempfile.TemporaryDirectory() as name:
        cfg = small_yolo.write("cards", Path(name))
        weights = options.weights or trained(cards, cfg, Path(name))
        ratio = ratio_at(1, cards, cfg, weights, Path(name))
        ratio_at(2, cards, cfg, weights, Path(name))  # where most cards are larger than a tile
    print(f"At the network's scale: {ratio:.2f}; the target is {TARGET}.")
    return int(ratio < TARGET)
