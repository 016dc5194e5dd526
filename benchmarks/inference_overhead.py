"""What surrounds yolov4-tiny's forward pass, and what a second thread gives it.

    python -m benchmarks.inference_overhead [photo.jpg]

The weights are random, so the threshold is set to where 100 candidates pass it, as in a busy photo.
"""

from __future__ import annotations

import argparse
import functools
import tempfile
from pathlib import Path

import cv2
import torch

from benchmarks.harness import runs
from benchmarks.harness.inference_models import random_network
from benchmarks.harness.turns import take_turns, time_calls
from benchmarks.inference import NETWORKS
from darknetpy.data.media.images import read_image
from darknetpy.infer.plan import compile
from darknetpy.infer.predict import Predictor

OVERHEAD_TARGET, THREADS_TARGET = 1.25, 1.7
CANDIDATES = 100


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", nargs="?", type=Path, default=runs.SHARED / "data/images/dog.jpg")
    photo = parser.parse_args().photo
    with tempfile.TemporaryDirectory() as folder:
        predictor = Predictor(random_network(*NETWORKS["yolov4-tiny"][:2], Path(folder)).to_model())
    fitted = [predictor.fit(read_image(photo, 3))]
    plan = compile(predictor.model)
    images = plan.stack([fitted[0].pixels])
    scores = predictor.rows(fitted, 0)[0, :, 5:]
    threshold = float(sorted(scores.max(1))[-CANDIDATES - 1])

    def detect() -> int:
        return len(predictor([read_image(photo, 3)], threshold)[0].boxes)

    def forward(threads: int) -> None:
        torch.set_num_threads(threads)
        plan(images)

    if not 0 < detect() <= CANDIDATES:
        raise SystemExit(f"{detect()} boxes came of {CANDIDATES} candidates")
    work = {
        "forward, 1 thread": lambda: forward(1),
        "forward": lambda: forward(2),
        "JPEG decoding": lambda: cv2.imread(str(photo)),
        "file to boxes": detect,
    }
    timers = {name: functools.partial(time_calls, call) for name, call in work.items()}
    seconds = take_turns(timers, rounds=15, seconds=0.1)
    print(", ".join(f"{name} {1000 * each:.2f} ms" for name, each in seconds.items()))
    overhead = seconds["file to boxes"] / (seconds["JPEG decoding"] + seconds["forward"])
    scaling = seconds["forward, 1 thread"] / seconds["forward"]
    met = overhead <= OVERHEAD_TARGET, scaling >= THREADS_TARGET
    print(f"{overhead:.2f} of decoding + forward; target {OVERHEAD_TARGET}: {runs.verdict(met[0])}")
    print(f"Two threads: {scaling:.2f} times one; target {THREADS_TARGET}: {runs.verdict(met[1])}")
    return int(not all(met))


if __name__ == "__main__":
    raise SystemExit(main())
