"""The CUDA inference plan against the network's own forward pass on the CPU."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest
import torch

from darknetpy.infer.backends import cuda_choice, cuda_nms
from darknetpy.infer.backends.cuda import CudaPlan
from darknetpy.infer.graph import BOXES, ROWS, STATISTICS, lower
from darknetpy.infer.passes import optimise
from darknetpy.infer.plan import compile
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

    def make(precision, *outputs):
        if precision != "fp32" and not has_tensor_cores(device, activation_type(precision)):
            pytest.skip(f"this card has no {precision}")
        graph = lower(make_network(tmp_path, VARIED, device).to_model(copy=False))
        graph = graph._replace(outputs=outputs or graph.outputs)
        return CudaPlan(optimise(graph), device, precision)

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
    timings = []
    plan(batches[0], timings=timings)
    if plan.device.type == "cpu":  # where the pretended times let each way win somewhere
        assert any(("NCHW" if precision == "fp32" else "mma") in step.method for step in timings)


def test_a_wrong_tensor_core_kernel_gives_way_to_cudnn(make_plan, expect, monkeypatch, caplog):
    plan, kernel = make_plan("fp16"), tensor_core_convolution.run_native

    def one_value_off(*arguments):
        kernel(*arguments)
        arguments[-1][-1, -1] += 1

    monkeypatch.setattr(tensor_core_convolution, "run_native", one_value_off)
    images = images_for(plan, 0)
    assert gap(plan(images)[0], expect(images)) < 3e-3
    (line,) = caplog.messages
    assert "failed its check" in line and not any(plan.backends[0].chooser.choices.values())


def test_tilings_are_timed_once(make_plan, monkeypatch):
    kept = {}
    memory = type("Memory", (), {"read": kept.copy, "add": kept.update})
    monkeypatch.setattr(cuda_choice, "_cache_of", lambda _: memory)
    first = make_plan("fp16")
    expected = first(images_for(first, 0))
    monkeypatch.setattr(cuda_choice, "device_seconds", None)
    second = make_plan("fp16")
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
    plan = make_plan("fp32", BOXES, STATISTICS)
    with native.references_only():
        reference = compile(make_network(tmp_path, VARIED, "cpu").to_model(), [BOXES, STATISTICS])
    random = np.random.default_rng(0)
    for call, threshold in enumerate([0.2] * 5 + [0.25]):
        image = random.integers(256, size=(20, 10 + 5 * call, 3), dtype=np.uint8)
        given = {
            "frames": np.array([[0.01 * call, 0, 0.9, 1]], np.float32),
            "truths": np.array([[[0.5, 0.5, 0.3, 0.1 + 0.1 * call, 0]] * (call + 1)], np.float32),
        }
        results = []
        for own, kernels in (plan, nullcontext), (reference, native.references_only):
            with kernels():
                images = own.stack([own.resize(image, 12, 20, [1, 0, 18, 12])])
                results.append(own(images, threshold=threshold, nms=0.45, **given))
        assert len(results[1][0])
        for found, expected in zip(*results, strict=True):
            np.testing.assert_allclose(found.cpu(), expected, 1e-4, 1e-4)
    assert (plan.graph_runner.graphs, plan.graph_runner.replays) == (1, 2) and not caplog.messages


@pytest.mark.parametrize("count", [0, 1, 6, 7, 20])
def test_survivors_are_whole_however_many_were_packed(count, gpu, tmp_path, monkeypatch):
    monkeypatch.setattr(cuda_nms, "PACKED_BOXES", 3)
    model = make_network(tmp_path, VARIED, "cpu").to_model()
    graph = optimise(lower(model)._replace(inputs=(ROWS,), outputs=(BOXES,)))
    plan, random = CudaPlan(graph, gpu, "fp32"), np.random.default_rng(count)
    rows = random.random((2, 10, 8), np.float32) * np.array([1] * 5 + [0] * 3, np.float32)
    rows.reshape(20, 8)[random.permutation(20)[:count], 5 + count % 3] = 0.5
    for _ in range(4):
        (found,) = plan(rows)
    assert len(found) == count and plan.graph_runner.replays == 1
    np.testing.assert_array_equal(found, compile(model, [BOXES], inputs=[ROWS])(rows)[0])
