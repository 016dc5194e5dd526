"""Writes an ONNX file, but only once ONNX Runtime has got our own results from it."""

from __future__ import annotations

import logging

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from torch import Tensor

from darknetpy.exporters.check import FailedCheck, Probe, Results
from darknetpy.exporters.frigate import frigate_settings
from darknetpy.exporters.onnx_int8 import use_int8
from darknetpy.exporters.onnx_model import (
    THRESHOLD,
    add_nms,
    declared_shapes,
    describe,
    fix_batch,
    onnx_model,
    use_yolov8_layout,
)
from darknetpy.exporters.options import ExportOptions, ExportResult
from darknetpy.formats.atomic import atomic_write
from darknetpy.formats.outputs import refuse_overwriting
from darknetpy.layers.head import PLAIN_NMS
from darknetpy.model.calibrated import with_calibration
from darknetpy.model.model import Model
from darknetpy.ops.nms import nms

logger = logging.getLogger(__name__)

_CANDIDATES = 300  # scores that enter the check of NMS


def export_onnx(model: Model, options: ExportOptions) -> ExportResult:
    refuse_overwriting(options.path, model.weights_path, kind="onnx")
    calibrated = with_calibration(model) if options.precision == "int8" else None
    if options.nms and model.spec.last_head.nms_exponent != PLAIN_NMS:
        logger.warning(
            "ONNX's NMS uses plain IoU, unlike nms_kind in the cfg: it keeps fewer boxes."
        )
    with atomic_write(options.path) as file:  # first, so that a wrong path costs no work
        probe = Probe(model)
        proto = onnx_model(model, probe.images[:1], options.half)
        if options.yolov8:
            use_yolov8_layout(proto)
        difference = probe.compare(run_model(proto, probe.images), options.half)
        if calibrated:
            use_int8(proto, calibrated)
            difference = probe.compare_int8(run_model(proto, probe.images), calibrated)
        if options.nms:
            add_nms(proto, options.nms)
            _check_nms(proto, probe.images, probe.expected["scores"], options.nms.iou_limit)
            del proto.graph.output[:2]
        if options.batch:
            fix_batch(proto, options.batch)
        describe(proto, model)
        file.write(proto.SerializeToString())
    return ExportResult(
        (options.path,),
        model.names,
        inputs=declared_shapes(proto.graph.input),
        outputs=declared_shapes(proto.graph.output),
        difference=difference,
        frigate=frigate_settings(model, options.path) if options.yolov8 else None,
    )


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
    return dict(zip(declared_shapes(model.graph.output), results, strict=True))


def _check_nms(
    model: onnx.ModelProto, images: Tensor, scores: NDArray[np.float32], limit: float
) -> None:
    """Compare the graph's NMS with ours, at a threshold low enough for pictures of nothing."""
    trial = onnx.ModelProto()
    trial.CopyFrom(model)
    threshold = np.sort(scores, None)[-_CANDIDATES:][:1]
    constant = next(tensor for tensor in trial.graph.initializer if tensor.name == THRESHOLD)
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
