"""The training loader's speed: per core against Darknet's, by threads, and inside a whole run.

    python -m benchmarks --data FOLDER loader [--darknet PATH/TO/libdarknet.so]

Both loaders augment BCCD's photos to 416 pixels as yolov4-tiny and yolov4 do. A core's rate counts
the processor time of all threads. Darknet should be built with OpenCV. The whole run is `detector
train` with mosaic and a network of next to no arithmetic, against one core that only decodes and
resizes the photos.
"""

from __future__ import annotations

import argparse
import ctypes
import itertools
import os
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import cv2
import numpy as np

from benchmarks import shapes
from benchmarks.harness import data, runs
from benchmarks.harness.turns import take_turns, time_calls
from benchmarks.peers.darknet_loader import darknet_loads, darknet_samples
from benchmarks.training import whole_iterations
from darknetpy.data.augment.detection_samples import DetectionSamples
from darknetpy.data.sets.dataset import DetectionSet, load_training_set
from darknetpy.data.stream import BatchRequest, stream_batches
from darknetpy.machine import usable_cores
from darknetpy.model.spec import NetworkSpec, read_spec
from darknetpy.paths import shipped

PER_CORE_TARGETS = {"cached": 4.0, "not cached": 2.0}
RUN_TARGET = 2.5
SIZE, BATCH = (416, 416), 64
TURNS = 3


def rates(loads: Iterator[object], each: int, seconds: float) -> tuple[float, float]:
    """Return the images a second of the clock, and of processor time."""
    next(loads)
    began, busy, count = time.perf_counter(), time.process_time(), 0
    while time.perf_counter() < began + seconds:
        next(loads)
        count += each
    return count / (time.perf_counter() - began), count / (time.process_time() - busy)


@contextmanager
def batches(samples: DetectionSamples, threads: int) -> Iterator[Iterator[object]]:
    """Give a running stream. At its end, wait for the loads that it had begun."""
    firsts = itertools.count(0, BATCH)
    requests = (BatchRequest(range(first, first + BATCH), SIZE) for first in firsts)
    stream = stream_batches(samples, requests, channels=3, threads=threads)
    with closing(stream):
        next(stream)
        yield stream
    for thread in threading.enumerate():
        if thread.name.startswith("loader"):
            thread.join()


def require_alike(ours: DetectionSamples, theirs: Iterator[tuple[np.ndarray, np.ndarray]]) -> None:
    """Compare the two roughly; the benchmark `augmentation` does so closely."""
    drawn = (ours.sample(11 * index, SIZE) for index in range(60)), itertools.islice(theirs, 60)
    own, other = (np.mean([(x.mean(), len(boxes)) for x, boxes in side], 0) for side in drawn)
    if not np.allclose(own, other, rtol=0.25):
        raise SystemExit(f"brightness and boxes differ: {own} against Darknet's {other}")


def compare(spec: NetworkSpec, dataset: DetectionSet, library: Path | None, seconds: float) -> bool:
    loaders = {name: DetectionSamples(dataset, spec, 0) for name in PER_CORE_TARGETS}
    loaders["cached"].sources.cache_bytes = 1 << 40
    for samples, image in itertools.product(loaders.values(), range(len(dataset))):
        samples.sources.read(image)
    counts = [1 << power for power in range(usable_cores().bit_length())]
    ours: dict[tuple[str, int], list[tuple[float, float]]] = {
        key: [] for key in itertools.product(loaders, counts)
    }
    theirs, met = [], True
    if library:
        require_alike(loaders["cached"], darknet_samples(library, spec, dataset.images, [], 0))
    for turn in range(TURNS):
        for (name, threads), own in ours.items():
            with batches(loaders[name], threads) as stream:
                own.append(rates(stream, BATCH, seconds))
        if library:
            loads = darknet_loads(library, spec, dataset.images, [], turn)
            theirs.append(rates(loads, 1, seconds)[1])
    for name, target in PER_CORE_TARGETS.items():
        medians = {threads: np.median(ours[name, threads], 0) for threads in counts}
        by_threads = ", ".join(f"{own[0]:.0f} on {threads}" for threads, own in medians.items())
        print(f"  {name}: images/s by threads: {by_threads}")
        if library:
            own, other = medians[1][1], np.median(theirs)
            met &= (within := own >= target * other)
            print(f"    per core {own:.0f} against Darknet's {other:.0f}:", end=" ")
            print(f"{own / other:.1f} times; target {target:g}: {runs.verdict(within)}")
    return met


def whole_run(project: Path, dataset: DetectionSet, seconds: float) -> bool:
    photos = itertools.cycle(dataset.images)

    def decode_batch() -> None:
        for photo in itertools.islice(photos, BATCH):
            cv2.resize(cv2.imread(os.fspath(photo)), SIZE)

    head = shapes.HEAD.replace("jitter=.1", "jitter=.3\nresize=1.5")
    net = {"width": SIZE[0], "height": SIZE[1], "batch": BATCH, "max_batches": 10**6}
    text = shapes.cfg_text(shapes.convolution(8, 1, 32) + head, mosaic=1, learning_rate=1e-4, **net)
    with runs.scratch_copy(project) as folder:
        (cfg := folder / "loading.cfg").write_text(text)
        with whole_iterations(folder, cfg) as training:
            timers = {"decoding": lambda span: time_calls(decode_batch, span), "training": training}
            decoding, trained = (BATCH / s for s in take_turns(timers, TURNS, 2 * seconds).values())
    met = trained >= RUN_TARGET * decoding
    print(f"detector train {trained:.0f} images/s, one core's decoding {decoding:.0f}:", end=" ")
    print(f"{trained / decoding:.2f} times; target {RUN_TARGET:g}: {runs.verdict(met)}")
    return met


def keep_pages() -> None:
    """Set glibc's allocator as a training process has it, for Darknet's loader too."""
    mallopt, trim_threshold, mmap_max = ctypes.CDLL(None).mallopt, -1, -4
    mallopt(trim_threshold, 2**31 - 1)
    mallopt(mmap_max, 0)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--darknet", type=Path, help="the library; without it, only ours is timed")
    parser.add_argument("--seconds", type=float, default=1.0, help="of each turn")
    parser.add_argument("--only", choices=["loader", "run"], help="one of the two parts")
    options = parser.parse_args()
    library = options.darknet and options.darknet.absolute()
    dataset = load_training_set(data.find("bccd") / "train.txt", 80, 200, report=False)
    dataset.images[:] = [image.absolute() for image in dataset.images]
    keys = {"width": SIZE[0], "height": SIZE[1], "batch": BATCH, "subdivisions": 1}
    cv2.setNumThreads(0)
    keep_pages()
    met = options.only == "loader" or whole_run(data.find("bccd"), dataset, options.seconds)
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)  # Darknet writes its lists of faults there
        for model in () if options.only == "run" else ("yolov4-tiny", "yolov4"):
            spec = read_spec(shipped("cfg") / f"{model}.cfg", {k: str(v) for k, v in keys.items()})
            print(model, "(mosaic)" if spec.net.augmentation.mosaic else "")
            met &= compare(spec, dataset, library, options.seconds)
    return int(not met)
