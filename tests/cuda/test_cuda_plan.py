"""The CUDA inference plan against the network's own forward pass on the CPU."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from darknetpy.infer import on_tensors
from darknetpy.infer.backends import cuda_choice
from darknetpy.infer.backends.cuda import CudaPlan
from darknetpy.infer.graph import lower
from darknetpy.infer.on_arrays import ArrayOps
from darknetpy.infer.on_tensors import TensorOps
from darknetpy.infer.passes import optimise
from darknetpy.infer.predict import Predictor
from darknetpy.ops.cuda.convolution import has_tensor_cores, tensor_core_convolution
from darknetpy.ops.runtime import native
from darknetpy.ops.runtime.precision import activation_type
from small_networks import VARIED, gap, make_network


@pytest.fixture
def expect(tmp_path):
    network = make_network(tmp_path, VARIED, "cpu").eval()

    @torch.no_grad()
    def forward(images):
        with native.references_only():
            return network(images.cpu())[0]

    return forward


@pytest.fixture
def make_plan(gpu_with_kernels, tmp_path, monkeypatch):
    device = gpu_with_kernels
    native.prepare(device)
    monkeypatch.setenv("DARKNETPY_CACHE", str(tmp_path))  # for choices that are this test's own

    def make(precision):
        if precision != "fp32" and not has_tensor_cores(device, activation_type(precision)):
            pytest.skip(f"this card has no {precision}")
        network = make_network(tmp_path, VARIED, device).eval()
        return CudaPlan(optimise(lower(network)), device, precision)

    return make


def images_for(plan, seed, count=1):
    random = torch.Generator().manual_seed(seed)
    return torch.rand(count, 3, 12, 20, generator=random).to(plan.device)


@pytest.mark.parametrize(
    ("precision", "rounding"), [("fp32", 1e-5), ("tf32", 3e-3), ("fp16", 3e-3), ("bf16", 3e-2)]
)
def test_plain_and_replayed_passes_are_right(precision, rounding, make_plan, expect, caplog):
    plan = make_plan(precision)
    batches = [images_for(plan, seed, count) for seed, count in enumerate([1, 1, 1, 1, 1, 2])]
    outputs = [plan(images)[0] for images in batches]  # all kept, so none may be overwritten
    for images, output in zip(batches, outputs, strict=True):
        assert output.dtype == torch.float32 and gap(output, expect(images)) < rounding
    assert plan.graph_runner.replays == 2 and not caplog.messages
    assert isinstance(plan.chooser, cuda_choice.LayoutChooser) == (precision == "fp32")
    if plan.device.type == "cpu":
        assert any(plan.chooser.choices.values())


def test_a_wrong_tensor_core_kernel_gives_way_to_cudnn(make_plan, expect, monkeypatch, caplog):
    plan, kernel = make_plan("fp16"), tensor_core_convolution.run_native

    def one_value_off(*arguments):
        kernel(*arguments)
        arguments[-1][-1, -1] += 1

    monkeypatch.setattr(tensor_core_convolution, "run_native", one_value_off)
    images = images_for(plan, 0)
    assert gap(plan(images)[0], expect(images)) < 3e-3
    (line,) = caplog.messages
    assert "failed its check" in line and not any(plan.chooser.choices.values())


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_choices_are_timed_once(precision, make_plan, monkeypatch):
    kept = {}
    memory = type("Memory", (), {"read": kept.copy, "add": kept.update})
    monkeypatch.setattr(cuda_choice, "_cache_of", lambda _: memory)
    first = make_plan(precision)
    expected = first(images_for(first, 0))
    monkeypatch.setattr(cuda_choice, "device_seconds", None)
    monkeypatch.setattr(cuda_choice, "planar_is_faster", None)
    second = make_plan(precision)
    assert kept and torch.equal(second(images_for(second, 0))[0], expected[0])


def test_threads_and_inference_mode_share_a_graph(make_plan, expect):
    plan = make_plan("fp32")
    with torch.inference_mode():
        for _ in range(3):
            plan(images_for(plan, 0))
    batches = [images_for(plan, seed) for seed in range(4)]
    with ThreadPoolExecutor(2) as pool:
        outputs = list(pool.map(plan, batches))
    assert plan.graph_runner.replays == 4
    assert all(gap(y[0], expect(x)) < 1e-5 for x, y in zip(batches, outputs, strict=True))


def test_a_whole_detection_is_one_graph_that_follows_its_arguments(make_plan, tmp_path, caplog):
    plan = make_plan("fp32")
    ours = Predictor(make_network(tmp_path, VARIED, plan.device).eval(), letter_box=True)
    ours.plan, ours.ops = plan, TensorOps(ours.model)
    with native.references_only():
        reference = Predictor(make_network(tmp_path, VARIED, "cpu").eval(), letter_box=True)
    random = np.random.default_rng(0)
    for call, threshold in enumerate([0.2] * 5 + [0.25]):
        image = random.integers(256, size=(20, 10 + 5 * call, 3), dtype=np.uint8)
        (found,) = ours([image], threshold)
        with native.references_only():
            (expected,) = reference([image], threshold)
        assert 0 < len(found.boxes) == len(expected.boxes)
        np.testing.assert_allclose(np.sort(found.boxes, 0), np.sort(expected.boxes, 0), 1e-4, 1e-4)
    assert (ours.ops.graph_runner.replays, plan.graph_runner.replays) == (
        2,
        0,
    ) and not caplog.messages


@pytest.mark.parametrize("count", [0, 1, 6, 7, 20])
def test_survivors_come_in_one_copy_while_they_fit(count, gpu, tmp_path, monkeypatch):
    monkeypatch.setattr(on_tensors, "_PACKED_BOXES", 3)
    model = make_network(tmp_path, VARIED, gpu).snapshot()
    ops, random = TensorOps(model), np.random.default_rng(count)
    rows, kept = random.random((2, 10, 8), np.float32), np.zeros((2, 10, 3), np.float32)
    kept.reshape(20, 3)[random.permutation(20)[:count], count % 3] = 0.5
    for _ in range(4):
        results = ops.replay(None, lambda *both: list(both), *map(ops.to_device, (rows, kept)))
    if count <= 6:
        monkeypatch.setattr(ops, "to_host", None)
    found, expected = ops.survivors(*results), ArrayOps(model).survivors(rows, kept)
    assert len(found[0]) == count and all(map(np.array_equal, found, expected))
    assert ops.graph_runner.replays == 1
