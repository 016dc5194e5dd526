"""The official yolov4-tiny in int8, beside our float32 and peers that their own tools quantised.

    pip install onnx onnxruntime openvino nncf
    python -m benchmarks --data FOLDER int8

All are calibrated on the same 100 images of coco-mini, without labels, and scored on all of it.
Then each is timed from a photo's pixels to its boxes.
"""

from __future__ import annotations

import argparse
import importlib.util
import json
import multiprocessing
import os
import random
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from benchmarks.cpu import boxes
from benchmarks.cpu.detection import write_official_model
from benchmarks.harness import data, runs
from benchmarks.harness.turns import contender, take_turns
from benchmarks.inference import OURS, add_timing_options
from benchmarks.peers import quantisers, runtimes
from darknetpy.api.calibration import SAMPLES
from darknetpy.data.media.images import read_image
from darknetpy.data.sets.dataset import DetectionSet, load_validation_set
from darknetpy.evaluation.average_precision import MapTally
from darknetpy.evaluation.detector import MAP_THRESHOLD
from darknetpy.infer.graph import BOXES
from darknetpy.infer.plan import compile
from darknetpy.infer.predict import NMS_LIMIT, Predictor, detections_by_image
from darknetpy.model.loading import load_model
from darknetpy.ops.support import tuned_library

Result = TypeVar("Result")

FLOAT32 = "darknetpy in float32"
LEAST_SHARE, MOST_LOSS = 0.97, 0.01  # of the multiplications in int8, and of mAP
SPEEDUP, SPEEDUP_WITH_VNNI, LEAD = 1.55, 2.0, 1.25  # over our float32, and over the fastest peer


class Peer(NamedTuple):
    module: str  # that it needs
    quantise: Callable[[Path, Path], None]
    file: str
    make: Callable[..., runtimes.Forward]


PEERS = {
    "OpenVINO": Peer("nncf", quantisers.nncf, "nncf.xml", runtimes.openvino),
    **{
        f"ONNX Runtime, {form}": Peer(
            "onnxruntime", quantisers.onnx_runtime, f"net.{form}.onnx", runtimes.onnx_runtime
        )
        for form in ("QDQ", "QOperator")
    },
}


def in_own_process(work: Callable[..., Result], *arguments: object) -> Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(work, *arguments).result()


def coco_mini() -> DetectionSet:
    """Its paths are relative, so this process moves to its folder."""
    os.chdir(data.find("coco-mini"))
    return load_validation_set(Path("valid.txt"), 80)


def calibrate_ours(folder: Path) -> None:
    """Write the model, the samples as the peers' tools take them, and our calibration."""
    import darknetpy

    write_official_model(folder)
    paths = random.Random(0).sample(coco_mini().images, SAMPLES)
    predictor = Predictor(load_model(folder / "net.cfg", folder / "net.weights"))
    resized = (predictor.fit(read_image(path, 3)).pixels for path in paths)
    np.save(folder / "samples.npy", [np.rint(255 * pixels).astype(np.uint8) for pixels in resized])
    (folder / "samples.txt").write_text("".join(f"{path.absolute()}\n" for path in paths))
    (folder / "samples.data").write_text(f"train = {folder / 'samples.txt'}\n")
    report = darknetpy.calibrate(
        folder / "samples.data", folder / "net.cfg", folder / "net.weights"
    )
    (folder / "share.json").write_text(json.dumps(report.int8_share))


def mean_average_precision(
    make: Callable[..., runtimes.Forward], folder: Path, *rest: object
) -> float:
    """Of a runtime's forward pass, with Darknet's resize, decoding and NMS around it."""
    forward, model = make(folder, *rest), load_model(folder / "net.cfg", folder / "net.weights")
    predictor, dataset, tally = Predictor(model), coco_mini(), MapTally(model.spec.classes)
    to_boxes = compile(model, [BOXES], inputs=model.spec.outputs)
    for index, path in enumerate(dataset.images):
        pixels = np.asarray(predictor.fit(read_image(path, 3)).pixels)
        outputs = forward(np.ascontiguousarray(pixels.transpose(2, 0, 1)[None]))
        (table,) = to_boxes(*outputs, threshold=MAP_THRESHOLD, nms=NMS_LIMIT)
        tally.add(detections_by_image(np.asarray(table), 1)[0], dataset.truths(index))
    return tally.result(0).map


def measure(folder: Path, options: argparse.Namespace) -> tuple[dict[str, float], dict[str, float]]:
    """Return each contender's mAP, and its seconds. What the folder holds already is kept."""
    if not (folder / "share.json").exists():
        in_own_process(calibrate_ours, folder)
    ours = {OURS: "int8", FLOAT32: "fp32"}
    jobs = {name: (runtimes.ours_on_arrays, precision) for name, precision in ours.items()}
    for name in options.peers:
        if not (folder / PEERS[name].file).exists():
            in_own_process(PEERS[name].quantise, folder, folder / PEERS[name].file)
        jobs[name] = PEERS[name].make, PEERS[name].file
    scores = {
        name: in_own_process(mean_average_precision, make, folder, options.threads, which)
        for name, (make, which) in jobs.items()
    }
    with ExitStack() as running:
        found, timers = {}, {}
        for name, (make, which) in jobs.items():
            detect = (boxes.ours,) if name in ours else (boxes.around, make)
            job = contender(*detect, folder, options.threads, which)
            found[name], timers[name] = running.enter_context(job)
        if wrong := [name for name in jobs if not boxes.agree(found[name], found[FLOAT32])]:
            raise SystemExit(f"{wrong[0]} finds other boxes than float32:\n{found[wrong[0]]}")
        return scores, take_turns(timers, options.rounds, options.seconds)


def main() -> int:
    installed = [name for name, peer in PEERS.items() if importlib.util.find_spec(peer.module)]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=installed)
    parser.add_argument("--models", type=Path, help="a folder that keeps the quantised models")
    add_timing_options(parser)
    options, library = parser.parse_args(), tuned_library()
    if not (kernels := library and library.int8_kernels()):
        raise SystemExit("This CPU has no int8 kernels.")
    with tempfile.TemporaryDirectory() as scratch:
        (folder := (options.models or Path(scratch)).resolve()).mkdir(parents=True, exist_ok=True)
        scores, seconds = measure(folder, options)
        share = json.loads((folder / "share.json").read_text())
    print(f"yolov4-tiny on {kernels}")
    for name in scores:
        print(f"  {name:24} {1000 * seconds[name]:7.2f} ms, mAP@0.50 {scores[name]:.4f}")
    loss = scores[FLOAT32] - scores[OURS]
    verdicts = {
        f"{share:.1%} of the multiplications in int8; target {LEAST_SHARE:.0%}": share
        >= LEAST_SHARE,
        f"loses {loss:.4f} of mAP; target {MOST_LOSS}": loss <= MOST_LOSS,
    }
    rivals = {FLOAT32: SPEEDUP_WITH_VNNI if "VNNI" in kernels else SPEEDUP}
    if options.peers:
        rivals[min(options.peers, key=seconds.__getitem__)] = LEAD
    for name, target in rivals.items():
        ratio = seconds[name] / seconds[OURS]
        verdicts[f"{ratio:.2f} times {name}; target {target}"] = ratio >= target
    for finding, met in verdicts.items():
        print(f"  {finding}: {runs.verdict(met)}")
    return int(not all(verdicts.values()))
