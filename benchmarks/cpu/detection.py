"""From a photo's pixels to its boxes with the official yolov4-tiny, beside other runtimes.

    pip install onnx onnxruntime openvino ncnn
    python -m benchmarks --data FOLDER detection

Each runtime must find our boxes before it is timed.
"""

from __future__ import annotations

import argparse
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks.cpu import boxes
from benchmarks.harness import data, runs
from benchmarks.harness.turns import contender, take_turns
from benchmarks.inference import OURS, RUNTIMES, add_timing_options, installed_runtimes
from darknetpy.paths import shipped

TARGET = 1.8  # times the fastest peer's speed


def write_official_model(folder: Path) -> None:
    # Imported here, since the contenders' processes import this module and need no torch.
    from benchmarks.harness.inference_models import write_models

    weights = data.find("weights/yolov4-tiny/yolov4-tiny.weights")
    shutil.copyfile(data.find("images/dog.jpg"), folder / "photo.jpg")
    write_models(shipped("cfg") / "yolov4-tiny.cfg", 416, folder, weights)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--runtimes", nargs="+", choices=RUNTIMES, default=installed_runtimes())
    add_timing_options(parser)
    options = parser.parse_args()
    peers = [name for name in options.runtimes if name != OURS] or ["torch"]
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as running:
        write_official_model(folder := Path(scratch))
        expected, timer = running.enter_context(contender(boxes.ours, folder, options.threads))
        timers = {OURS: timer}
        for name in peers:
            job = contender(boxes.around, RUNTIMES[name][1], folder, options.threads)
            found, timers[name] = running.enter_context(job)
            if not boxes.agree(found, expected):
                raise SystemExit(f"{name} finds other boxes:\n{found}\nthan ours:\n{expected}")
        seconds = take_turns(timers, options.rounds, options.seconds)
    print("yolov4-tiny, ms:", ", ".join(f"{name} {1000 * s:.2f}" for name, s in seconds.items()))
    rival = min(peers, key=seconds.__getitem__)
    ratio = seconds[rival] / seconds[OURS]
    print(f"  {ratio:.2f} times {rival}; target {TARGET}: {runs.verdict(ratio >= TARGET)}")
    return int(ratio < TARGET)
