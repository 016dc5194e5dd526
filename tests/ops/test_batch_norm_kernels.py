from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from darknetpy.ops.activations import activate
from darknetpy.ops.batch_norm import Norm, channel_moments, normalise_activate
from darknetpy.ops.convolution import Geometry, conv_norm_activate
from darknetpy.ops.deferred import materialize
from darknetpy.ops.normalise import batch_norm_activate
from darknetpy.ops.runtime import native
from darknetpy.ops.support import FUSED_ACTIVATIONS

shapes = st.tuples(st.integers(2, 3), st.integers(1, 35), st.integers(2, 20), st.integers(2, 20))


def make_norm(channels, dtype=torch.float32):
    generator = torch.Generator().manual_seed(1)
    scale, bias, mean, variance = torch.rand(4, channels, generator=generator).to(dtype) + 0.5
    return Norm((2 * scale).requires_grad_(), (bias - 1).requires_grad_(), mean - 1, variance + 0)


def torchs(x, norm, activation, training):
    rolling = norm.rolling_mean, norm.rolling_variance
    return activate(F.batch_norm(x, *rolling, norm.scale, norm.bias, training, 0.01), activation)


def as_one_replica(x, *rest):
    """A shared mini-batch is never left to torch, so without kernels the references run."""
    return batch_norm_activate(x, *rest, SimpleNamespace(images=len(x), all_reduce=torch.clone))


def results(function, x, activation, training):
    x, norm = x.detach().requires_grad_(), make_norm(x.shape[1], x.dtype)
    y = materialize(function(x, norm, activation, training))
    pull = torch.linspace(-1, 2, y.numel()).sin().view(y.shape).to(y.dtype)
    gradients = torch.autograd.grad(y, [x, norm.scale, norm.bias], pull)
    return [y.detach(), *gradients, norm.rolling_mean, norm.rolling_variance]


def assert_all_close(ours, wanted):
    for own, other in zip(ours, wanted, strict=True):
        tolerance = 2e-5 * max(float(other.abs().max()), 1)
        torch.testing.assert_close(own.double(), other.double(), rtol=0, atol=tolerance)


@pytest.mark.parametrize("activation", FUSED_ACTIVATIONS)
def test_native_and_reference_equal_torch_in_double(activation, instruction_set):
    @settings(max_examples=12)
    @given(shapes, st.booleans(), st.sampled_from(["planar", "channels last", "slice"]))
    def check(shape, training, layout):
        images, channels, height, width = shape
        generator = torch.Generator().manual_seed(sum(shape))
        wide = torch.randn(images, height, width, channels + 3, generator=generator)
        x = wide.permute(0, 3, 1, 2)[:, 2:-1]
        if layout != "slice":
            x = (
                x.contiguous()
                if layout == "planar"
                else x.contiguous(memory_format=torch.channels_last)
            )
        wanted = results(torchs, x.double(), activation, training)
        assert_all_close(results(batch_norm_activate, x, activation, training), wanted)
        with native.references_only():
            assert_all_close(results(batch_norm_activate, x, activation, training), wanted)
            assert_all_close(results(as_one_replica, x, activation, training), wanted)

    check()


@pytest.mark.parametrize("activation", FUSED_ACTIVATIONS)
def test_extreme_inputs_stay_finite_and_nan_stays_nan(activation, instruction_set):
    x = torch.tensor([[-1e4, -90, -20, 0, 20, 90, 1e4, torch.nan]])
    zeros, ones = torch.zeros(8), torch.ones(8)
    y = normalise_activate(x, zeros, ones - 1e-5, ones, zeros, FUSED_ACTIVATIONS.index(activation))
    torch.testing.assert_close(y, activate(x, activation), equal_nan=True)


def test_a_large_mean_does_not_swamp_the_variance(kernels):
    x = 1000 + torch.randn(5000, 3, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(
        channel_moments(x)[1], x.double().var(0, correction=0).float(), rtol=1e-4, atol=0
    )


def test_the_result_does_not_depend_on_the_number_of_threads():
    x, threads = torch.randn(3, 5, 31, 33), torch.get_num_threads()
    try:
        by_threads = [
            (torch.set_num_threads(count), results(batch_norm_activate, x, "mish", True))[1]
            for count in (1, 3)
        ]
    finally:
        torch.set_num_threads(threads)
    assert all(map(torch.equal, *by_threads))


def test_backward_keeps_no_activation_but_the_convolutions_output():
    x, weight = torch.randn(2, 3, 16, 16), torch.randn(32, 3, 3, 3, requires_grad=True)
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t) or t, lambda t: t):
        y = conv_norm_activate(x, weight, Geometry((1, 1), 1, 1, 1), make_norm(32), "mish", True)
    assert len({t.data_ptr() for t in kept if t.numel() >= materialize(y).numel()}) == 1


def test_a_wrong_shape_is_refused_before_any_kernel_runs():
    three = torch.ones(3)
    with pytest.raises(RuntimeError, match="wrong shape"):
        normalise_activate(torch.ones(2, 4), three, three, three, three, 0)
