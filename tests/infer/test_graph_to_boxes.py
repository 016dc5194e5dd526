"""From pixels to boxes in one graph: where nodes are placed, and objectness first."""

import math
import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from nets import network_of

from darknetpy.formats.calibration import Calibration, Int8Layer
from darknetpy.infer.backends.cpu import CpuBackend
from darknetpy.infer.backends.cpu_objectness import SparseDecode, objectness_first
from darknetpy.infer.backends.plain_torch import TensorPlan
from darknetpy.infer.graph import BOXES, ROWS, STATISTICS, lower
from darknetpy.infer.passes import optimise
from darknetpy.infer.plan import compile
from darknetpy.infer.predict import Predictor
from darknetpy.ops.activations import derivative
from darknetpy.ops.support import FUSED_ACTIVATIONS
from darknetpy.paths import shipped

BODY = "conv filters=24 size=3 pad=1 stride=2 activation=leaky"
ANCHORS = "classes=3 num=3 anchors=3,4,9,6,12,12"
IMAGES = np.random.default_rng(0).random((3, 3, 16, 24), np.float32) * 2 - 1
IMAGES[1] = 0  # so that the images have different counts of boxes


def detector(folder, activation="linear", keys=""):
    conv = f"conv activation={activation} filters="
    layers = f"{BODY} | {BODY} | {conv}16 | yolo {ANCHORS} mask=1,2 {keys} | route layers=1"
    layers += f" | upsample | route layers=-1,0 | {conv}8 | yolo {ANCHORS} mask=0 {keys}"
    return network_of(folder, layers, IMAGES.shape[1:]).to_model()


def is_sparse(model, outputs):
    graph = optimise(lower(model)._replace(outputs=outputs))
    return any(
        isinstance(node, SparseDecode) for node in objectness_first(graph, CpuBackend()).nodes
    )


@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize(("activation", "keys"), [("linear", ""), ("logistic", "new_coords=1")])
def test_objectness_first_changes_no_bit(tmp_path, instruction_set, activation, keys, precision):
    model = detector(tmp_path, activation, keys)
    if precision == "int8":
        calibration = Calibration("", dict.fromkeys([2, 7], Int8Layer(-1, 6)))
        model = replace(model, precision="int8", calibration=calibration)
    assert is_sparse(model, (BOXES,)) == (instruction_set != "portable")
    sparse, dense = compile(model, [BOXES]), compile(model, [BOXES, ROWS])
    given = {"frames": np.array([[0.1, 0, 0.8, 1]] * 3, "f"), "units": np.full((3, 4), 9, "f")}
    objectness = np.sort(dense(IMAGES)[1][..., 4], None)
    counts = set()
    for threshold in -math.inf, 0, *objectness[[5, -300, -40, -2]] * 0.7, objectness[-1], 1, 2:
        for nms in 0, 0.4:
            (found,) = sparse(IMAGES, threshold=threshold, nms=nms, **given)
            expected, _ = dense(IMAGES, threshold=threshold, nms=nms, **given)
            np.testing.assert_array_equal(found, expected)
            counts.add(len(found))
    assert 0 in counts and len(counts) > 4


def test_heads_are_computed_whole_when_more_than_nms_reads_them(tmp_path):
    model = detector(tmp_path)
    assert not any(is_sparse(model, (BOXES, other)) for other in (ROWS, STATISTICS, 2, 3))


def test_a_head_without_a_kernel_falls_to_torch(tmp_path):
    layers = f"{BODY} | connected output=32 | detection classes=3 coords=4 side=2 num=1"
    model = network_of(tmp_path, layers, IMAGES.shape[1:]).to_model()
    graph = optimise(lower(model)._replace(outputs=(BOXES,)))
    (expected,) = TensorPlan(graph)(IMAGES, threshold=0.1, nms=0.4)
    (found,) = compile(model, [BOXES])(IMAGES, threshold=0.1, nms=0.4)
    assert len(found) and isinstance(found, np.ndarray)
    np.testing.assert_allclose(found, expected, 1e-4, 1e-5)


def test_a_predictor_finds_the_same_boxes_with_statistics_and_in_pixels(tmp_path):
    predictor = Predictor(detector(tmp_path), letter_box=True)
    images = [predictor.fit(np.random.default_rng(0).integers(256, size=(30, 20, 3), dtype="u1"))]
    truths = np.array([[[0.5, 0.5, 0.3, 0.3, 1]]], np.float32)
    (plain,) = predictor.detect(images, 0.3, 0)
    (scored,), statistics = predictor.detect_with_statistics(images, 0.3, 0, truths)
    (in_pixels,) = predictor.detect(images, 0.3, 0, [(20, 30)])
    assert len(plain.boxes) and all(map(np.array_equal, plain, scored)) and statistics[:, 0].sum()
    np.testing.assert_array_equal(in_pixels.boxes, plain.boxes * np.array([20, 30] * 2, "f"))


def test_every_fused_activation_is_known_alike_in_python_and_in_the_kernels():
    header = (shipped("csrc") / "math/activation.h").read_text()
    names = re.search(r"enum class Activation \{(.*?), count \}", header)[1]
    assert tuple(names.replace(",", " ").split()) == FUSED_ACTIVATIONS
    for name in FUSED_ACTIVATIONS:
        derivative(torch.zeros(1), name)
    with pytest.raises(NotImplementedError, match="elu"):
        derivative(torch.zeros(1), "elu")
