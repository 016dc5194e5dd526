"""A detection by the official yolov4-tiny with Windows' build under Wine, and with Linux's.

`make test-windows` sets Wine up first. Both must find the same boxes before they are compared.
"""

from __future__ import annotations

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.cpu import boxes
from benchmarks.harness import data, runs
from benchmarks.harness.turns import time_calls
from darknetpy.machine import compute_threads
from darknetpy.ops.runtime import native
from darknetpy.paths import shipped

TARGET = 1.3  # times Linux's time, at most
ROUNDS, SECONDS = 4, 2


def measure(threads: int) -> None:
    """Time the model in this folder, and write result.json there."""
    detect = boxes.ours(Path(), threads)
    result = {"boxes": detect().tolist(), "kernels": native.describe("cpu")}
    Path("result.json").write_text(json.dumps({**result, "times": time_calls(detect, SECONDS)}))


def main() -> int:
    from tests.windows import under_wine

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=compute_threads())
    words = "-m", __name__, str(parser.parse_args().threads)
    if not under_wine.READY.exists():
        raise SystemExit("Run `make test-windows` first.")
    times: dict[str, list[float]] = {"Linux": [], "Wine": []}
    with tempfile.TemporaryDirectory() as scratch:
        folder, results = Path(scratch), {}
        shutil.copyfile(shipped("cfg") / "yolov4-tiny.cfg", folder / "net.cfg")
        (folder / "net.weights").symlink_to(data.find("weights/yolov4-tiny/yolov4-tiny.weights"))
        shutil.copyfile(data.find("images/dog.jpg"), folder / "photo.jpg")
        root = under_wine.on_drive_z(under_wine.ROOT)
        for system in [*times] * ROUNDS:
            if system == "Wine":
                under_wine.python(*words, cwd=folder, PYTHONPATH=root)
            else:
                subprocess.run([sys.executable, *words], cwd=folder, check=True)
            results[system] = json.loads((folder / "result.json").read_text())
            times[system] += results[system]["times"]
    linux, wine = (np.array(results[system]["boxes"]) for system in times)
    if not len(linux) or linux.shape != wine.shape or abs(linux - wine).max() > 1e-4:
        raise SystemExit(f"Wine finds other boxes:\n{wine}\nthan Linux:\n{linux}")
    print(f"The same {len(linux)} boxes, to {abs(linux - wine).max():.0e}.")
    seconds = {system: statistics.median(own) for system, own in times.items()}
    for system, own in seconds.items():
        print(f"{system:6s}{1000 * own:6.1f} ms with {results[system]['kernels']}")
    ratio = seconds["Wine"] / seconds["Linux"]
    print(f"  {ratio:.2f} times Linux's time; target {TARGET}: {runs.verdict(ratio <= TARGET)}")
    return int(ratio > TARGET)


if __name__ == "__main__":
    measure(int(sys.argv[1]))
