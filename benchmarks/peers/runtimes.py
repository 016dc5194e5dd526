"""Each runtime, set up for its fastest forward pass on a folder of `inference_models`."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness.turns import Timer

Forward = Callable[..., list[np.ndarray]]  # of NCHW images, by default the folder's input.npy


def _network(folder: Path, threads: int) -> tuple[Any, Any]:
    import torch

    import darknetpy

    torch.set_num_threads(threads)
    network = darknetpy.load(folder / "net.cfg", folder / "net.weights", "cpu")
    return network, torch.from_numpy(np.load(folder / "input.npy"))


def ours(folder: Path, threads: int) -> Forward:
    network, images = _network(folder, threads)
    plan = network.for_inference()
    return lambda images=images: [output.numpy() for output in plan(images)]


def ours_on_arrays(folder: Path, threads: int, precision: str = "fp32") -> Forward:
    """As the commands run it, without torch."""
    os.environ["OMP_NUM_THREADS"] = str(threads)
    from darknetpy.infer.plan import compile
    from darknetpy.model.loading import load_model

    plan = compile(load_model(folder / "net.cfg", folder / "net.weights", "cpu", precision))
    images = np.load(folder / "input.npy")
    return lambda images=images: plan(images)


def plain_torch(folder: Path, threads: int) -> Forward:
    """Channels last, with batch norm folded."""
    from darknetpy.infer.backends.plain_torch import TensorPlan
    from darknetpy.infer.graph import lower
    from darknetpy.infer.passes import optimise
    from darknetpy.ops.runtime import native

    network, images = _network(folder, threads)
    plan = native.references_only()(TensorPlan(optimise(lower(network.to_model()))))
    return lambda images=images: [output.numpy() for output in plan(images)]


def opencv(folder: Path, threads: int, version_4: Path | None = None) -> Forward:
    """OpenCV 4 reads Darknet's own files; 5 reads only the ONNX one."""
    if version_4:
        sys.path.insert(0, str(version_4))
    import cv2

    cv2.setNumThreads(threads)
    heads = np.load(folder / "heads.npy")
    if hasattr(cv2.dnn, "readNetFromDarknet"):
        net = cv2.dnn.readNetFromDarknet(str(folder / "net.cfg"), str(folder / "net.weights"))
        layers = net.getLayerNames()
        names = [layers[layers.index(f"permute_{head}") - 1] for head in heads]
    else:
        net = cv2.dnn.readNetFromONNX(str(folder / "net.onnx"))
        names = net.getUnconnectedOutLayersNames()
    images = np.load(folder / "input.npy")

    def forward(images: np.ndarray = images) -> list[np.ndarray]:
        net.setInput(images)
        return list(net.forward(names))

    return forward


def onnx_runtime(folder: Path, threads: int, file: str = "net.onnx") -> Forward:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(folder / file, options, ["CPUExecutionProvider"])
    images = np.load(folder / "input.npy")
    return lambda images=images: session.run(None, {"images": images})


def openvino(folder: Path, threads: int, file: str = "net.onnx") -> Forward:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # so it cannot be imported
    import openvino

    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",  # it prefers bfloat16 where the CPU has that
        "PERFORMANCE_HINT": "LATENCY",
    }
    model = openvino.Core().compile_model(folder / file, "CPU", settings)
    request, images = model.create_infer_request(), np.load(folder / "input.npy")
    shared = {"share_inputs": True, "share_outputs": True}
    return lambda images=images: list(request.infer([images], **shared).values())


def ncnn(folder: Path, threads: int) -> Forward:
    import ncnn

    net = ncnn.Net()
    net.opt.num_threads = threads
    for narrow in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage"):
        setattr(net.opt, f"use_{narrow}", False)
    net.load_param(str(folder / "net.param"))
    net.load_model(str(folder / "net.bin"))
    images, names = np.load(folder / "input.npy"), net.output_names()

    def forward(images: np.ndarray = images) -> list[np.ndarray]:
        with net.create_extractor() as extractor:
            extractor.input("images", ncnn.Mat(images[0]))
            return [np.array(extractor.extract(name)[1])[None] for name in names]

    return forward


@contextmanager
def darknet(binary: Path, folder: Path, threads: int) -> Iterator[Timer]:
    """`detector test`, by the forward times that it prints. It does not show its raw outputs."""
    files = ["net.data", "net.cfg", "net.weights"]
    with subprocess.Popen(
        [binary.resolve(), "detector", "test", *files, "-dont_show", "-thresh", "1"],
        cwd=folder,
        env=os.environ | {"OMP_NUM_THREADS": str(threads)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    ) as process:
        assert process.stdin and process.stdout

        def timer(seconds: float) -> list[float]:
            times: list[float] = []
            while sum(times) < seconds:
                print("input.png", file=process.stdin, flush=True)
                found = (re.search(r"Predicted in (\S+) milli", line) for line in process.stdout)
                times.append(float(next(filter(None, found))[1]) / 1000)
            return times

        yield timer
