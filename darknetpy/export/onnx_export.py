"""Writes an ONNX file, but only once ONNX Runtime has got our own results from it."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence

import cv2
import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from torch import Tensor

from darknetpy.errors import DarknetError
from darknetpy.export.onnx_model import (
    THRESHOLD,
    Suppression,
    add_suppression,
    describe,
    onnx_model,
)
from darknetpy.formats.atomic import atomic_write
from darknetpy.formats.files import StrPath
from darknetpy.infer.predict import Fitted, Predictor
from darknetpy.layers.head import PLAIN_NMS
from darknetpy.model.network import Network
from darknetpy.ops.suppress import suppress

Results = dict[str, NDArray[np.float32]]

# A value may be off by this share of itself, or of the floor if it is smaller than that.
_TOLERANCE = {False: 0.002, True: 0.2}  # by `half`
_FLOOR = {"boxes": 0.1, "scores": 0.01}
_CANDIDATES = 300  # scores that enter the check of NMS


def export(
    network: Network,
    path: StrPath,
    names: Sequence[str] | None = None,
    half: bool = False,
    nms: Suppression | None = None,
) -> tuple[onnx.ModelProto, float]:
    """The model, and the largest relative difference that its check found."""
    with atomic_write(path) as file:  # first, so that a wrong path costs no work
        images = probe_images(*network.spec.net.shape)
        expected = own_results(network, images)
        if not all(np.isfinite(values).all() for values in expected.values()):
            raise DarknetError(
                "these weights give infinite or NaN results, so no export can be checked: "
                "export a checkpoint that has been trained further"
            )
        model = onnx_model(network, images[:1], half)
        difference = _check(model, images, expected, half)
        if nms:
            add_suppression(model, nms)
            _check_suppression(model, images, expected["scores"], nms.iou_limit)
            del model.graph.output[:2]
        describe(model, network, names)
        file.write(model.SerializeToString())
    return model, difference


def probe_images(channels: int, height: int, width: int) -> Tensor:
    """Two pictures with detail at every scale. Plain noise would excite a network little."""
    rng = np.random.default_rng(0)
    planes = [
        sum(cv2.resize(rng.normal(0, 0.15, (n, n)), (width, height)) for n in (3, 7, 17, 41, 99))
        for _ in range(2 * channels)
    ]
    return torch.tensor(0.5 + np.array(planes)).clamp(0, 1).float().view(2, channels, height, width)


def own_results(network: Network, images: Tensor) -> Results:
    """What the commands compute, on the native kernels."""
    if not network.spec.heads:
        return {"scores": network.for_inference()(images)[0].flatten(1).numpy()}
    predictor, whole = Predictor(network), [Fitted(x, (0, 0, 1, 1)) for x in images]
    rows = predictor.decode(predictor.plan(images), whole, -math.inf).numpy()
    return {"boxes": rows[..., :4], "scores": rows[..., 5:]}


def run_model(model: onnx.ModelProto, images: Tensor) -> Results:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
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
        raise _failure(f"ONNX Runtime cannot run it ({error})") from error
    return {output.name: one for output, one in zip(model.graph.output, results, strict=True)}


def _check(model: onnx.ModelProto, images: Tensor, expected: Results, half: bool) -> float:
    largest = 0.0
    for key, theirs in run_model(model, images).items():
        if theirs.shape != (ours := expected[key]).shape:
            raise _failure(f"`{key}` has the shape {theirs.shape}, not {ours.shape}")
        difference = float((abs(theirs - ours) / np.maximum(abs(ours), _FLOOR[key])).max())
        if not difference <= _TOLERANCE[half]:
            remedy = ". This network needs more precision: leave out -fp16" if half else ""
            raise _failure(f"`{key}` is off by up to {difference:.1%}{remedy}")
        largest = max(largest, difference)
    return largest


def _check_suppression(
    model: onnx.ModelProto, images: Tensor, scores: NDArray[np.float32], limit: float
) -> None:
    """At a threshold that some scores pass, although the pictures show nothing."""
    trial = onnx.ModelProto()
    trial.CopyFrom(model)
    threshold = np.sort(scores, None)[-_CANDIDATES:][:1]
    constant = next(one for one in trial.graph.initializer if one.name == THRESHOLD)
    constant.CopyFrom(onnx.numpy_helper.from_array(threshold, THRESHOLD))
    boxes, scores, theirs = run_model(trial, images).values()
    rows = np.dstack([boxes, np.ones_like(boxes[..., :1]), scores * (scores > threshold)])
    kept = suppress(torch.from_numpy(rows), limit, PLAIN_NMS).numpy()
    image, box, class_id = kept.nonzero()
    ours = np.column_stack([image, boxes[image, box], kept[image, box, class_id], class_id])
    # An IoU at the very limit may round either way.
    differing = set(map(tuple, ours.tolist())) ^ set(map(tuple, theirs.tolist()))
    if len(differing) > 0.02 * len(ours):
        raise _failure(f"its NMS differs in {len(differing)} of {len(ours)} boxes")


def _failure(finding: str) -> DarknetError:
    return DarknetError(f"the ONNX model failed its check, and was not written: {finding}")
