"""The speed that `shrink` gains, and the mAP that it loses."""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

import darknetpy
from benchmarks import accuracy
from benchmarks.harness import data, runs

MOST_LOST = 0.03
# The depthwise model is made first: Yolo-Fastest, fine-tuned on the cards at its own 320 pixels.
_DEPTHWISE = accuracy.Setup(
    "cards", accuracy.FAST, iterations=400, coco_cfg=f"{accuracy.FASTEST}.cfg", side=320,
    weights=f"{accuracy.FASTEST}.weights",
)  # fmt: skip
TIMES = {"aquarium": "15m", "depthwise": "9m"}


def model_for(name: str, scratch: Path) -> tuple[str, list[Path]]:
    """Return the data set's name, and the model's files."""
    if name == "aquarium":
        return name, [data.find(f"weights/aquarium/aquarium.{x}") for x in ("cfg", "weights")]
    accuracy.train_and_score(_DEPTHWISE, 1, keep=scratch / name)
    return _DEPTHWISE.data, list((scratch / name).rglob("*_final.weights"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=TIMES, default=list(TIMES))
    parser.add_argument("--speedup", type=float, default=2)
    parser.add_argument("--time", help=f"for training; by default {TIMES}")
    options = parser.parse_args()
    missed = False
    for name in options.models:
        with tempfile.TemporaryDirectory() as scratch:
            data_set, files = model_for(name, Path(scratch))
            with runs.scratch_copy(data.find(data_set)) as folder:
                report = darknetpy.shrink(
                    folder / "obj.data", *files, out=folder / "small", speedup=options.speedup,
                    time=options.time or TIMES[name], gpus="cpu", seed=1, quiet=True,
                )  # fmt: skip
        before, after = report.maps
        met = report.speedup >= options.speedup and after >= before - MOST_LOST
        sizes = " to ".join(f"{width}x{height}" for width, height in report.sizes)
        print(
            f"{name:10s}{sizes}: {report.speedup:.2f} times as fast, mAP {before:.3f} to "
            f"{after:.3f}: {runs.verdict(met)}",
            flush=True,
        )
        missed |= not met
    return int(missed)
