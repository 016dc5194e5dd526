"""Each runtime's own tool for int8, run on a folder of `inference_models`."""

from __future__ import annotations

import math
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np

_SAMPLES = 4


def _samples(folder: Path) -> list[Any]:
    """Pictures of noise like input.npy, as (1, channels, height, width) with 256 levels."""
    shape, rng = np.load(folder / "input.npy").shape, np.random.default_rng(0)
    return [rng.integers(0, 256, shape).astype(np.float32) / 255 for _ in range(_SAMPLES)]


def ours(folder: Path, target: Path) -> None:
    """With every layer in int8, as the peers' tools have by default."""
    from darknetpy.formats.calibration import Calibration, write_calibration
    from darknetpy.infer.calibrate import Calibrator
    from darknetpy.model.calibrated import model_digest
    from darknetpy.model.loading import load_model

    model = load_model(folder / "net.cfg", folder / "net.weights", "cpu")
    calibrator = Calibrator(model)
    for sample in _samples(folder):
        calibrator.observe(np.rint(sample[0].transpose(1, 2, 0) * 255).astype(np.uint8))
    ranges = calibrator.choose(math.inf, lambda *_: None).ranges
    with target.open("wb") as file:
        write_calibration(file, Calibration(model_digest(model), ranges))


def nncf(folder: Path, target: Path) -> None:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # so it cannot be imported
    os.environ["NNCF_CI"] = "1"  # which also turns its telemetry off
    import nncf
    import openvino

    model = openvino.Core().read_model(folder / "net.onnx")
    # Its remedy for saturation on AVX2, which by default only the first layer gets.
    safe = nncf.AdvancedQuantizationParameters(overflow_fix=nncf.OverflowFix.ENABLE)
    samples = nncf.Dataset(_samples(folder))
    model = nncf.quantize(model, samples, subset_size=_SAMPLES, advanced_parameters=safe)
    openvino.save_model(model, target, compress_to_fp16=False)


def onnx_runtime(folder: Path, target: Path) -> None:
    """In the format that the target's name ends with, QDQ or QOperator."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime
    from onnxruntime import quantization

    onnxruntime.disable_telemetry_events()
    feeds = ({"images": sample} for sample in _samples(folder))

    class Reader(quantization.CalibrationDataReader):
        def get_next(self) -> Any:
            return next(feeds, None)

    prepared = folder / "prepared.onnx"
    quantization.quant_pre_process(folder / "net.onnx", prepared, skip_symbolic_shape=True)
    quantization.quantize_static(
        prepared,
        target,
        Reader(),
        quantization.QuantFormat[target.stem.rpartition(".")[2]],
        per_channel=True,
        reduce_range=True,  # its remedy for saturation on AVX2
        activation_type=quantization.QuantType.QUInt8,
        weight_type=quantization.QuantType.QInt8,
    )
