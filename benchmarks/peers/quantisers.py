"""Each runtime's own tool for int8, run on a folder of `inference_models`."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np


def _samples(folder: Path) -> Iterator[np.ndarray]:
    """The images of samples.npy, each as (1, channels, height, width)."""
    for pixels in np.load(folder / "samples.npy"):
        yield np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32) / 255


def nncf(folder: Path, target: Path) -> None:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # so it cannot be imported
    os.environ["NNCF_CI"] = "1"  # which also turns its telemetry off
    import nncf
    import openvino

    model = openvino.Core().read_model(folder / "net.onnx")
    # Its remedy for saturation on AVX2, which by default only the first layer gets.
    safe = nncf.AdvancedQuantizationParameters(overflow_fix=nncf.OverflowFix.ENABLE)
    samples = list(_samples(folder))
    # Leaky activations need ranges that are not symmetric, which this preset gives them.
    settings = {"preset": nncf.QuantizationPreset.MIXED, "advanced_parameters": safe}
    model = nncf.quantize(model, nncf.Dataset(samples), subset_size=len(samples), **settings)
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
