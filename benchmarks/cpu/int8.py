"""The forward pass at batch 1 in int8, beside peers that their own tools have quantised.

    pip install onnx onnxruntime openvino nncf
    python -m benchmarks.cpu.int8 --models FOLDER

Each runtime's outputs must be near those of plain torch in float32 before it is timed.
"""

from __future__ import annotations

import argparse
import multiprocessing
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import runs
from benchmarks.harness.turns import contender, take_turns
from benchmarks.inference import NETWORKS
from benchmarks.peers import quantisers, runtimes

OURS, FLOAT32 = "darknetpy", "darknetpy in float32"
TARGETS = {"yolov4-tiny": 1.25, "yolov7-tiny": 1.25}  # times the fastest peer's speed
RUNTIMES: dict[str, tuple[Callable[..., None], str, Callable[..., Any]]] = {
    OURS: (quantisers.ours, "net.int8.json", runtimes.ours_on_arrays),
    "OpenVINO": (quantisers.nncf, "nncf.xml", runtimes.openvino),
    "ONNX Runtime, QDQ": (quantisers.onnx_runtime, "net.QDQ.onnx", runtimes.onnx_runtime),
    "ONNX Runtime, QOperator": (
        quantisers.onnx_runtime,
        "net.QOperator.onnx",
        runtimes.onnx_runtime,
    ),
}


def write_float32(network: str, folder: Path) -> None:
    from benchmarks.harness.inference_models import write_models

    cfg, side, _ = NETWORKS[network]
    folder.mkdir(parents=True, exist_ok=True)
    np.savez(folder / "expected.npz", *write_models(cfg, side, folder))


def prepare(network: str, folder: Path) -> None:
    """Write the models that the folder lacks, each in a process of its own."""
    jobs: list[tuple[Any, ...]] = [("expected.npz", write_float32, network, folder)]
    jobs += [(file, tool, folder, folder / file) for tool, file, _ in RUNTIMES.values()]
    for file, *job in jobs:
        if not (folder / file).exists():
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                process.submit(*job).result()


def measure(folder: Path, options: argparse.Namespace) -> dict[str, float]:
    expected = list(np.load(folder / "expected.npz").values())
    jobs: dict[str, tuple[Any, ...]] = {
        name: (make, folder, options.threads, "int8" if name == OURS else file)
        for name, (_, file, make) in RUNTIMES.items()
    }
    jobs[FLOAT32] = runtimes.ours_on_arrays, folder, options.threads
    with ExitStack() as running:
        timers, errors = {}, {}
        for name, job in jobs.items():
            outputs, timers[name] = running.enter_context(contender(*job))
            pairs = zip(outputs, expected, strict=True)
            errors[name] = np.max([np.sqrt(np.mean((a - b) ** 2)) / b.std() for a, b in pairs])
            if not errors[name] <= options.tolerance:
                raise SystemExit(f"{name} is off by {errors[name]:.1%} for {folder.name}")
        seconds = take_turns(timers, options.rounds, options.seconds)
    for name in jobs:
        print(f"  {name:24} {1000 * seconds[name]:7.2f} ms, off by {errors[name]:.1%}")
    return seconds


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=list(TARGETS))
    parser.add_argument("--models", type=Path, help="a folder that keeps the quantised models")
    parser.add_argument("--prepare", action="store_true", help="only write the models")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--seconds", type=float, default=0.2, help="the length of a turn")
    parser.add_argument(
        "--tolerance",
        type=float,
        default=0.05,
        help="the root mean square error allowed, as a share of the outputs' standard deviation",
    )
    options, missed = parser.parse_args(), False
    with tempfile.TemporaryDirectory() as scratch:
        for network in options.networks:
            prepare(network, folder := (options.models or Path(scratch)) / network)
            if options.prepare:
                continue
            print(network)
            seconds = measure(folder, options)
            rival = min(RUNTIMES.keys() - {OURS}, key=seconds.__getitem__)
            for name, target in (rival, TARGETS.get(network, 0)), (FLOAT32, 1):
                ratio = seconds[name] / seconds[OURS]
                missed |= ratio < target
                verdict = f"; target {target}: {runs.verdict(ratio >= target)}" if target else ""
                print(f"  {ratio:.2f} times {name}{verdict}", flush=True)
    return int(missed)


if __name__ == "__main__":
    raise SystemExit(main())
