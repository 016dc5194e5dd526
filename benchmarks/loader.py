"""Training images a second from our loader, by threads, and per core against Darknet's.

    python -m benchmarks.loader [--darknet PATH/TO/libdarknet.so]

Both decode BCCD's photos and augment them to 416 pixels as yolov4-tiny and yolov4 do. A core's
rate counts the processor time of all threads. Darknet should be built with OpenCV.
"""

from __future__ import annotations

import argparse
import itertools
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np

from benchmarks.harness import runs
from benchmarks.peers.darknet_loader import darknet_loads, darknet_samples
from darknetpy.data.augment.detection_samples import DetectionSamples
from darknetpy.data.sets.dataset import DetectionSet, load_training_set
from darknetpy.data.stream import BatchRequest, stream_batches
from darknetpy.model.spec import NetworkSpec, read_spec
from darknetpy.paths import shipped

GOAL = 2.0
SIZE, BATCH = (416, 416), 6  # six, as Darknet tosses mosaic's coin for each sample here
TURNS = 3


def rates(loads: Iterator[object], each: int, seconds: float) -> tuple[float, float]:
    """Images a second of the clock, and of processor time."""
    for _ in range(4):
        next(loads)
    began, busy, count = time.perf_counter(), time.process_time(), 0
    while time.perf_counter() < began + seconds:
        next(loads)
        count += each
    return count / (time.perf_counter() - began), count / (time.process_time() - busy)


def our_rates(samples: DetectionSamples, threads: int, seconds: float) -> tuple[float, float]:
    count = max(2 * threads, 16)
    requests = (
        BatchRequest(range(first, first + count), SIZE) for first in itertools.count(0, count)
    )
    stream = stream_batches(samples, requests, channels=3, batch_images=count, threads=threads)
    with closing(stream):
        return rates(stream, count, seconds)


def require_alike(ours: DetectionSamples, theirs: Iterator[tuple[np.ndarray, np.ndarray]]) -> None:
    """Roughly; `benchmarks.augmentation` compares the two closely."""
    drawn = (ours.sample(index, SIZE) for index in range(60)), itertools.islice(theirs, 60)
    own, other = (np.mean([(x.mean(), len(boxes)) for x, boxes in one], 0) for one in drawn)
    if not np.allclose(own, other, rtol=0.25):
        raise SystemExit(f"brightness and boxes differ: {own} against Darknet's {other}")


def compare(spec: NetworkSpec, dataset: DetectionSet, library: Path | None, seconds: float) -> bool:
    samples, cores = DetectionSamples(dataset, spec, 0), os.cpu_count() or 1
    counts = [1 << power for power in range(min(cores, 32).bit_length())]
    ours: dict[int, list[tuple[float, float]]] = {threads: [] for threads in counts}
    theirs = []
    if library:
        require_alike(samples, darknet_samples(library, spec, dataset.images, [], 0))
    for turn in range(TURNS):
        for threads in counts:
            ours[threads].append(our_rates(samples, threads, seconds))
        if library:
            loads = darknet_loads(library, spec, dataset.images, [], turn)
            theirs.append(rates(loads, 1, seconds)[1])
    alone, per_core = np.median(ours[1], 0)
    for threads in counts:
        rate = np.median(ours[threads], 0)[0]
        print(f"  {threads:2d} threads {rate:6.0f} images/s, {rate / alone:.2f} times one")
    if not library:
        return True
    ratio = per_core / np.median(theirs)
    print(f"  per core {per_core:.0f} images/s against Darknet's {np.median(theirs):.0f}:", end=" ")
    print(f"{ratio:.1f} times, goal {GOAL:g}: {runs.verdict(ratio >= GOAL)}")
    return ratio >= GOAL


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--darknet", type=Path, help="the library; without it, only ours is timed")
    parser.add_argument("--list", type=Path, default=runs.SHARED / "data/bccd/train.txt")
    parser.add_argument("--seconds", type=float, default=1.5, help="of each turn")
    options = parser.parse_args()
    library = options.darknet and options.darknet.absolute()
    dataset = load_training_set(options.list.absolute(), 80, 200, report=False)
    dataset.images[:] = [image.absolute() for image in dataset.images]
    keys = {"width": SIZE[0], "height": SIZE[1], "batch": BATCH, "subdivisions": 1}
    cv2.setNumThreads(0)
    met = True
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)  # Darknet writes its lists of faults there
        for model in ("yolov4-tiny", "yolov4"):
            spec = read_spec(shipped("cfg") / f"{model}.cfg", {k: str(v) for k, v in keys.items()})
            print(model, "(mosaic)" if spec.net.augmentation.mosaic else "")
            met &= compare(spec, dataset, library, options.seconds)
    return int(not met)


if __name__ == "__main__":
    raise SystemExit(main())
