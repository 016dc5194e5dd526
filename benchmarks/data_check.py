"""Time and memory of the checks of a large training list.

    python -m benchmarks check [--images 100000] [--thorough]

The quick check, which `train` runs first, must take under 30 s for 100,000 images, and grow
linearly. Every image is a file of its own, with other bytes, and has a label file of 7 boxes.
"""

from __future__ import annotations

import argparse
import os
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

from benchmarks import shapes
from benchmarks.harness.runs import DARKNETPY, verdict

BOXES = 7  # COCO's mean
SECONDS_PER_100_000 = 30
QUICK = """
import sys
from darknetpy.data.sets.dataset import load_training_set
print(f"{len(load_training_set(sys.argv[1], 3, 200).boxes):,} boxes")
"""


def make_files(folder: Path, count: int) -> None:
    rng = np.random.default_rng(0)
    jpeg = cv2.imencode(".jpg", shapes.draw_scene(rng, 4)[0])[1].tobytes()
    row = "1 {:.6f} {:.6f} {:.6f} {:.6f}\n"
    for number in range(count):
        comment = b"\xff\xfe" + struct.pack(">HI", 6, number)
        (folder / f"{number}.jpg").write_bytes(jpeg[:2] + comment + jpeg[2:])
        values = rng.uniform(0.1, 0.6, 4 * BOXES)
        (folder / f"{number}.txt").write_text((row * BOXES).format(*values))
    (folder / "obj.names").write_text("\n".join(shapes.NAMES))
    (folder / "obj.data").write_text("train=train.list\nnames=obj.names\n")


def measure(folder: Path, command: list[str], count: int) -> tuple[float, float]:
    """Wall seconds and peak megabytes of a whole process, on the first `count` images."""
    (folder / "train.list").write_text("".join(f"{folder}/{n}.jpg\n" for n in range(count)))
    began = time.perf_counter()
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status or f"{count * BOXES:,} boxes" not in output:
        raise SystemExit(f"the check failed or miscounted:\n{output}")
    return time.perf_counter() - began, usage.ru_maxrss / 1024


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=100_000)
    parser.add_argument("--thorough", action="store_true", help="time `darknetpy check` instead")
    options = parser.parse_args()
    quick = [sys.executable, "-c", QUICK, "train.list"]
    command = [*DARKNETPY, "check", "obj.data"] if options.thorough else quick
    with tempfile.TemporaryDirectory() as name:
        make_files(Path(name), options.images)
        for count in (options.images // 100, options.images // 4, options.images):
            seconds, megabytes = measure(Path(name), command, count)
            print(f"{count:9,} images {seconds:6.1f} s {megabytes:6.0f} MB", flush=True)
    if options.thorough:
        return 0
    met = seconds < SECONDS_PER_100_000 * options.images / 100_000
    print(f"Under {SECONDS_PER_100_000} s for 100,000 images: {verdict(met)}")
    return 0 if met else 1
