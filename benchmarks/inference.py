"""The forward pass at batch 1, in float32, beside every other runtime that is installed.

    pip install onnx onnxruntime openvino ncnn
    pip install --no-deps --target cv4 "opencv-python-headless<5"
    python -m benchmarks --data FOLDER inference --opencv4 cv4 --darknet PATH/TO/darknet

Each runtime's outputs must equal plain torch's before it is timed.
"""

from __future__ import annotations

import argparse
import importlib.util
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import data, runs
from benchmarks.harness.turns import contender, take_turns
from benchmarks.peers import runtimes as peers
from darknetpy.paths import shipped

OURS = "darknetpy"
# The input's side, and how many times the fastest peer's speed we must reach.
NETWORKS = {
    "yolov4-tiny": (416, 1.5),
    "yolov7-tiny": (416, 1.4),
    "yolov4": (416, 1.4),
    "yolo-fastest": (320, 1.3),
}
RUNTIMES = {  # with the module that each needs
    OURS: ("darknetpy", peers.ours),
    "torch": ("torch", peers.plain_torch),
    "OpenCV": ("cv2", peers.opencv),
    "ONNX Runtime": ("onnxruntime", peers.onnx_runtime),
    "OpenVINO": ("openvino", peers.openvino),
    "ncnn": ("ncnn", peers.ncnn),
}
TOLERANCE = 1e-4  # of an output's largest value
OPENCV_TOLERANCE = 1e-3  # its Darknet importer adds 1e-6 to a variance, not 1e-5


def cfg_and_side(network: str) -> tuple[Path, int]:
    if network == "yolo-fastest":
        return data.find("weights/yolo-fastest/yolo-fastest-1.1.cfg"), NETWORKS[network][0]
    return shipped("cfg") / f"{network}.cfg", NETWORKS[network][0]


def installed_runtimes() -> list[str]:
    return [name for name, (module, _) in RUNTIMES.items() if importlib.util.find_spec(module)]


def add_timing_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--seconds", type=float, default=0.2, help="the length of a turn")


def measure(network: str, options: argparse.Namespace) -> dict[str, float]:
    # Imported here, since the contenders' processes import this module and need no torch.
    from benchmarks.harness.inference_models import write_models

    with tempfile.TemporaryDirectory() as scratch, ExitStack() as running:
        folder = Path(scratch)
        expected = write_models(*cfg_and_side(network), folder)
        jobs: dict[str, tuple[Any, ...]] = {
            name: (RUNTIMES[name][1], folder, options.threads) for name in options.runtimes
        }
        if options.opencv4:
            jobs["OpenCV 4"] = (peers.opencv, folder, options.threads, options.opencv4)
        timers = {}
        for name, job in jobs.items():
            outputs, timers[name] = running.enter_context(contender(*job))
            tolerance = OPENCV_TOLERANCE if job[0] is peers.opencv else TOLERANCE
            for found, wanted in zip(outputs, expected, strict=True):
                if not np.abs(found - wanted).max() <= tolerance * np.abs(wanted).max():
                    raise SystemExit(f"{name} gives other outputs for {network}")
        if options.darknet:
            darknet = peers.darknet(options.darknet, folder, options.threads)
            timers["Darknet"] = running.enter_context(darknet)
        return take_turns(timers, options.rounds, options.seconds)


def draw(results: dict[str, dict[str, float]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 2.6 * -(-len(results) // 2)), layout="constrained")
    for index, (network, seconds) in enumerate(results.items()):
        axes = figure.add_subplot(-(-len(results) // 2), 2, index + 1)
        names = sorted(seconds, key=seconds.__getitem__, reverse=True)
        colours = ["#d1495b" if name == OURS else "#8d99ae" for name in names]
        bars = axes.barh(names, [1 / seconds[name] for name in names], color=colours)
        axes.bar_label(bars, fmt=lambda rate: f"{rate:.{int(rate < 20)}f}", padding=3)
        axes.set(title=f"{network}, {NETWORKS[network][0]} pixels", xlabel="images a second")
        axes.margins(x=0.12)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--runtimes", nargs="+", choices=RUNTIMES, default=installed_runtimes())
    parser.add_argument("--opencv4", type=Path, help="a folder that holds OpenCV 4's cv2")
    parser.add_argument("--darknet", type=Path, help="its binary, built with AVX and OpenMP")
    add_timing_options(parser)
    parser.add_argument("--chart", type=Path, help="a picture to write")
    options = parser.parse_args()
    options.runtimes = list(dict.fromkeys([OURS, "torch", *options.runtimes]))
    if absent := [name for name in RUNTIMES if name not in options.runtimes]:
        print(f"Left out: {', '.join(absent)}")
    results, missed = {}, False
    for network in options.networks:
        _, target = NETWORKS[network]
        results[network] = seconds = measure(network, options)
        print(f"{network}, ms:", ", ".join(f"{n} {1000 * s:.2f}" for n, s in seconds.items()))
        rival = min((name for name in seconds if name != OURS), key=seconds.__getitem__)
        ratio = seconds[rival] / seconds[OURS]
        missed |= ratio < target
        print(
            f"  {ratio:.2f} times {rival}; target {target}: {runs.verdict(ratio >= target)}",
            flush=True,
        )
    if options.chart:
        draw(results, options.chart)
    return int(missed)
