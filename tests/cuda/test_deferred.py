"""Batch norm results that are written late: into routes, by halves, pooled, and made again."""

import pytest
import torch
from torch.multiprocessing.reductions import StorageWeakRef

from benchmarks.peers.plain_torch import plain_forward
from benchmarks.shapes import HEAD, convolution
from darknetpy.layers.context import Context
from darknetpy.ops import convolution as convolutions
from darknetpy.ops import deferred
from darknetpy.ops.batch_norm import Norm
from darknetpy.ops.cuda import layout
from darknetpy.ops.normalise import batch_norm_activate
from darknetpy.ops.runtime import native
from small_networks import SIMPLE, gap, make_network

POOL = "[maxpool]\nsize=2\nstride=2\n"


def route(layers, group=None, groups=2):
    split = "" if group is None else f"groups={groups}\ngroup_id={group}\n"
    return f"[route]\nlayers={layers}\n{split}"


C8, C16 = convolution(8), convolution(16)
TINY_BLOCK = C16 + route(-1, 1) + C8 + C8 + route("-1,-2") + C16 + route("-6,-1") + POOL
# The layers before the head, and whether a pool is fused where the kernels are a GPU's.
WIRINGS = {
    "yolov4-tiny's block": (TINY_BLOCK, True),
    "both halves and the whole": (C16 + route(0, 0) + C8 + route(0, 1) + route("-1,-2,0"), False),
    "one half alone": (C16 + route(-1, 0), False),
    "a pooled half": (C16 + route(-1, 1) + POOL, False),
    "a half of a route": (C8 + C8 + route("-1,-2") + route(-1, 1), False),
    "halves of two layers": (C16 + C8 + route("-1,-2", 1), False),
    "thirds": (convolution(9) + route(-1, 1, groups=3), False),
    "one layer twice": (C8 + route("0,0") + POOL, True),
    "pooled and read whole": (C8 + POOL + "[upsample]\n" + route("-1,0"), True),
    "a route of a plain tensor, pooled": (C8 + "[maxpool]\nsize=3\n" + route("-1,0") + POOL, False),
    "mish, pooled": (C8.replace("leaky", "mish") + POOL, False),
    "odd sides, pooled": (convolution(8, stride=4) + POOL, False),
    "one channel": (convolution(1) + convolution(1) + route("-1,-2") + POOL, True),
}
IMAGES = torch.rand(2, 3, 12, 12, generator=torch.Generator().manual_seed(0))


def passes(forward, network):
    """The output, then every parameter's gradient."""
    (output,) = forward(network, IMAGES.to(network.device))
    gradients = torch.autograd.grad(output, list(network.parameters()), output.detach().sin())
    return [output.detach(), *gradients]


def assert_like_torch(layers, device, folder):
    ours, plain = (make_network(folder, layers + HEAD, one).train() for one in (device, "cpu"))
    with torch.no_grad():
        for network in (ours, plain):
            network.layers[0].scale[::2] = -0.7  # where the smallest input wins a pool
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        found = passes(type(ours).forward, ours)
    expected = passes(plain_forward, plain)
    for own, wanted in zip([*found, *ours.buffers()], [*expected, *plain.buffers()], strict=True):
        torch.testing.assert_close(
            own.cpu(), wanted, rtol=0, atol=1e-4 * max(wanted.float().norm().item(), 1)
        )


@pytest.mark.parametrize("wiring", WIRINGS)
def test_on_the_cpu_it_trains_like_plain_torch(wiring, kernels, tmp_path):
    assert_like_torch(WIRINGS[wiring][0], "cpu", tmp_path)


@pytest.mark.parametrize("wiring", WIRINGS)
def test_with_cuda_kernels_it_trains_like_plain_torch(
    wiring, gpu_with_kernels, tmp_path, monkeypatch
):
    layers, fused = WIRINGS[wiring]
    kernel, calls = deferred.normalise_pool, []
    monkeypatch.setattr(deferred, "normalise_pool", lambda *call: calls.append(kernel(*call)))
    assert_like_torch(layers, gpu_with_kernels, tmp_path)
    assert bool(calls) == fused


@pytest.mark.parametrize("whose", ["one op", "ours", "torch's", "torch's, planar"])
def test_a_convolution_keeps_no_batch_norms_result(whose, tmp_path, monkeypatch):
    network = make_network(tmp_path, convolution(32) * 4 + SIMPLE, "cpu").train()
    expected, results, write = passes(plain_forward, network), [], deferred.Deferred.write

    def noting(value):
        results.append(StorageWeakRef(write(value).untyped_storage()))
        return write(value)

    monkeypatch.setattr(deferred.Deferred, "write", noting)
    if whose == "ours":
        monkeypatch.setattr(convolutions, "_is_one_op", lambda *_: False)
    elif whose != "one op":
        monkeypatch.setattr(convolutions, "_is_ours", lambda *_: False)
        monkeypatch.setattr(convolutions, "_goes_planar", lambda *_: whose.endswith("planar"))
    (output,) = network(IMAGES)
    # One op normalises its input itself, so only the last batch norm's result is written.
    assert len(set(results)) == (1 if whose == "one op" else 6)
    assert all(storage.expired() for storage in results)
    found = passes(lambda *_: [output], network)
    assert max(map(gap, found, expected)) < 1e-4


def test_hooks_on_layers_still_get_tensors(tmp_path):
    network, seen = make_network(tmp_path, TINY_BLOCK + HEAD, "cpu").train(), []
    expected = passes(type(network).forward, network)
    network.layers[2].register_forward_hook(lambda _, inputs, y: seen.extend([*inputs, y]))
    assert max(map(gap, passes(type(network).forward, network), expected)) < 1e-5
    assert [tensor.shape for tensor in seen] == [(2, 8, 12, 12)] * 2


def test_the_backward_pass_may_run_twice(tmp_path):
    network = make_network(tmp_path, TINY_BLOCK + HEAD, "cpu").train()
    total = network(IMAGES)[0].square().sum()
    first = torch.autograd.grad(total, list(network.parameters()), retain_graph=True)
    assert all(map(torch.equal, first, torch.autograd.grad(total, list(network.parameters()))))


def test_a_single_pixel_is_normalised_without_kernels():
    norm = Norm(torch.ones(3), torch.full((3,), 0.5), torch.zeros(3), torch.ones(3))
    with native.references_only():
        y = batch_norm_activate(torch.ones(1, 3, 1, 1), norm, "leaky", True)
    assert y.flatten().tolist() == [0.5] * 3 and norm.rolling_variance.isfinite().all()


@pytest.mark.parametrize(("seconds", "planar"), [([2, 1], True), ([1, 2], False)])
def test_each_shape_is_timed_once_in_both_layouts(seconds, planar, gpu, monkeypatch):
    times = iter(seconds)
    monkeypatch.setattr(layout, "device_seconds", lambda work: work() or next(times))
    monkeypatch.setattr(layout, "_planar", {})
    x, weight = (torch.rand(4, 4, 3, 3, device=gpu, requires_grad=True) for _ in range(2))
    geometry = (2, 2), 1, 1, 1
    assert [layout.trains_planar(x, weight, geometry) for _ in range(2)] == [planar] * 2
    assert x.grad is None and weight.grad is None


@pytest.mark.skipif(not torch.version.cuda, reason="this torch was not built for CUDA")
def test_upsampling_under_autocast_stays_in_half_precision(tmp_path):
    from torch._subclasses import FakeTensorMode

    upsample = make_network(tmp_path, C8 + "[upsample]\n" + HEAD, "cpu").spec.layers[1]
    torch.set_autocast_enabled("cuda", True)  # the context manager declines without a GPU
    try:
        with FakeTensorMode():
            x = torch.empty(1, 8, 4, 4, dtype=torch.float16, device="cuda:0")
            assert upsample.forward(None, Context(), x).dtype == torch.float16
            assert torch.nn.functional.interpolate(x, (8, 8)).dtype == torch.float32
    finally:
        torch.set_autocast_enabled("cuda", False)
