"""Host memory of training and scoring on the CPU, from the system's count of resident pages.

python -m benchmarks memory [map] [map-small] [flat] [validation] [ranking]
"""

from __future__ import annotations

import argparse
import os
import re
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import shapes
from benchmarks.harness import runs
from darknetpy.paths import shipped

TRAIN = [*runs.DARKNETPY, "detector", "train", "obj.data", "net.cfg", "-gpus", "cpu", "-seed", 1]
MIB = 2**20
BYTES_A_DETECTION = 2**30 / 9_000_000  # nine million must fit in 1 GB


def peak_and_output(folder: Path, *command: object) -> tuple[float, str]:
    """The peak, in MiB, of the largest process of a command."""
    with runs.started(folder, *command) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"the run failed:\n{output[-2000:]}")
    return usage.ru_maxrss / 1024, output


def detections_in(output: str) -> int:
    return int(re.findall(r"detections_count = (\d+)", output)[-1])


def with_map(model: str, batch: int, subdivisions: int, folder: Path) -> tuple[str, bool]:
    cfg = (shipped("cfg") / f"{model}.cfg").read_text()
    shapes.make_project(
        folder, 64, 16, cfg.replace("classes=80", "classes=3").replace("=255", "=24")
    )
    keys = (
        f"batch={batch}",
        f"subdivisions={subdivisions}",
        "width=416",
        "height=416",
        "max_batches=2",
    )
    flags = [word for key in keys for word in ("-set", key)]
    without, _ = peak_and_output(folder, *TRAIN, *flags)
    scoring, output = peak_and_output(folder, *TRAIN, *flags, "-map_every", 1)
    if output.count("mean_average_precision") != 2:
        raise SystemExit("the run did not score")
    text = f"{model} peaks at {without:.0f} MiB, and at {scoring:.0f} MiB with -map"
    return f"{text}: {scoring / without:.3f} times, target 1.05", scoring <= 1.05 * without


def flat(folder: Path) -> tuple[str, bool]:
    layers = shapes.convolution(16, stride=2) * 3 + shapes.HEAD + "random=1\n"
    net = {"batch": 4, "width": 64, "height": 64, "mosaic": 1, "learning_rate": 0.001}
    shapes.make_project(folder, cfg=shapes.cfg_text(layers, **net, max_batches=5100))
    samples: dict[int, float] = {}
    with runs.started(folder, *TRAIN, "-map_every", 500) as process:
        for iteration, _ in runs.steps(process):
            if iteration % 50 == 0 and iteration <= 5000:
                family = process, *process.children()
                samples[iteration] = sum(member.memory_info().rss for member in family) / MIB
    early, late = (
        max(samples[i] for i in range(start, start + 1000, 50)) for start in (1050, 4050)
    )
    text = f"launcher and rank hold {early:.0f} MiB in iterations 1000 to 2000"
    return f"{text} and {late:.0f} MiB in 4000 to 5000, target 1.02 times", late <= 1.02 * early


def validation(folder: Path) -> tuple[str, bool]:
    # Behind a logistic layer, an untrained head reports every anchor. With few detections, the two
    # peaks would differ by no more than one does from run to run.
    body = (shapes.convolution(8, stride=2) * 3).replace("leaky", "logistic")
    cfg = shapes.cfg_text(body + shapes.HEAD, max_batches=2, batch=4)
    results = []
    for images in (300, 3000):
        shapes.make_project(folder, 50, images, cfg)
        peak, output = peak_and_output(folder, *TRAIN, "-map")
        results.append((peak, detections_in(output)))
    (small, few), (large, many) = results
    each = (large - small) * MIB / (many - few)
    text = f"{few:,} detections peak at {small:.0f} MiB and {many:,} at {large:.0f} MiB"
    return (
        f"{text}: {each:.0f} bytes each, target {BYTES_A_DETECTION:.0f}",
        each <= BYTES_A_DETECTION,
    )


def rank_nine_million() -> None:
    from darknetpy.evaluation.average_precision import MapTally
    from darknetpy.infer.predict import RawDetections

    rng, tally = np.random.default_rng(0), MapTally(180)
    boxes = rng.uniform(0.1, 0.9, (50, 4)).astype(np.float32)
    truths = np.column_stack([boxes, np.arange(50, dtype=np.float32)])
    for _ in range(1000):
        tally.add(
            RawDetections(boxes, boxes[:, 0], rng.uniform(0.01, 1, (50, 180)).astype(np.float32)),
            truths,
        )
    print(f"detections_count = {tally.result().detections}")


def ranking(folder: Path) -> tuple[str, bool]:
    script = "from benchmarks.memory import rank_nine_million; rank_nine_million()"
    peak, output = peak_and_output(Path(__file__).parents[1], sys.executable, "-c", script)
    text = f"{detections_in(output):,} detections of 180 classes peak at {peak:.0f} MiB"
    return f"{text}, torch included, target 1024", peak <= 1024


PARTS = {
    "map": partial(with_map, "yolov4-tiny-3l", 64, 2),
    "map-small": partial(with_map, "yolov4-tiny", 8, 1),
    "flat": flat,
    "validation": validation,
    "ranking": ranking,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), metavar="|".join(PARTS))
    missed = False
    for part in parser.parse_args().parts:
        with tempfile.TemporaryDirectory() as folder:
            text, met = PARTS[part](Path(folder))
        print(f"{part}: {text}: {runs.verdict(met)}", flush=True)
        missed |= not met
    return int(missed)
