"""Writes an ONNX file, but only once ONNX Runtime has got our own results from it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from torch import Tensor

from darknetpy.export.check import FailedCheck, Probe, Results
from darknetpy.export.onnx_int8 import use_int8
from darknetpy.export.onnx_model import (
    THRESHOLD,
    NmsOptions,
    add_nms,
    describe,
    onnx_model,
    use_yolov8_layout,
)
from darknetpy.formats.atomic import atomic_write
from darknetpy.formats.files import StrPath
from darknetpy.layers.head import PLAIN_NMS
from darknetpy.model.model import Model
from darknetpy.model.module import Network
from darknetpy.ops.nms import nms

_CANDIDATES = 300  # scores that enter the check of NMS


def export(
    network: Network,
    path: StrPath,
    names: Sequence[str] | None = None,
    half: bool = False,
    nms_options: NmsOptions | None = None,
    yolov8: bool = False,
    calibrated: Model | None = None,
) -> tuple[onnx.ModelProto, float]:
    """Return the model, and the relative difference that its check found.

    With `calibrated`, the same network with its ranges, the model is in int8.
    """
    with atomic_write(path) as file:  # first, so that a wrong path costs no work
        probe = Probe(network)
        model = onnx_model(network, probe.images[:1], half)
        if yolov8:
            use_yolov8_layout(model)
        difference = probe.compare(run_model(model, probe.images), half)
        if calibrated:
            use_int8(model, calibrated)
            difference = probe.compare_int8(run_model(model, probe.images), calibrated)
        if nms_options:
            add_nms(model, nms_options)
            _check_nms(model, probe.images, probe.expected["scores"], nms_options.iou_limit)
            del model.graph.output[:2]
        describe(model, network, names)
        file.write(model.SerializeToString())
    return model, difference


def run_model(model: onnx.ModelProto, images: Tensor) -> Results:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
    try:
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, ["CPUExecutionProvider"]
        )
        results = session.run(None, {"images": images.contiguous().numpy()})
    except Exception as error:  # its exceptions have no common base of their own
        raise FailedCheck(f"ONNX Runtime cannot run it ({error})") from error
    return {output.name: one for output, one in zip(model.graph.output, results, strict=True)}


def _check_nms(
    model: onnx.ModelProto, images: Tensor, scores: NDArray[np.float32], limit: float
) -> None:
    """Compare the graph's NMS with ours, at a threshold low enough for pictures of nothing."""
    trial = onnx.ModelProto()
    trial.CopyFrom(model)
    threshold = np.sort(scores, None)[-_CANDIDATES:][:1]
    constant = next(one for one in trial.graph.initializer if one.name == THRESHOLD)
    constant.CopyFrom(onnx.numpy_helper.from_array(threshold, THRESHOLD))
    boxes, scores, theirs = run_model(trial, images).values()
    rows = np.dstack([boxes, np.ones_like(boxes[..., :1]), scores * (scores > threshold)])
    kept = nms(torch.from_numpy(rows), limit, PLAIN_NMS).numpy()
    image, box, class_id = kept.nonzero()
    ours = np.column_stack([image, boxes[image, box], kept[image, box, class_id], class_id])
    # An IoU at the very limit may round either way.
    differing = set(map(tuple, ours.tolist())) ^ set(map(tuple, theirs.tolist()))
    if len(differing) > 0.02 * len(ours):
        raise FailedCheck(f"its NMS differs in {len(differing)} of {len(ours)} boxes")
