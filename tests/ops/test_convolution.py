"""The CPU's training convolutions and pools against their references and torch's autograd."""

from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st
from torch.nn.grad import conv2d_weight

from darknetpy.ops.batch_norm import Norm
from darknetpy.ops.conv_norm_cpu import conv_norm_backward
from darknetpy.ops.convolution import Geometry, conv_bias_activate, conv_norm_activate
from darknetpy.ops.convolution_cpu import (
    convolve,
    convolve_input_gradient,
    convolve_weight_gradient,
)
from darknetpy.ops.deferred import materialize
from darknetpy.ops.normalise import batch_norm_activate
from darknetpy.ops.pixels import scale_pixels
from darknetpy.ops.pool import max_pool, pool_gradient, pool_with_winners
from darknetpy.ops.runtime import native
from support import TUNED_SETS

with_fixtures = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
strides = st.tuples(st.integers(1, 3), st.integers(1, 3))
needs_tuned = pytest.mark.skipif("not native.library().active_isa()", reason="no tuned kernels")
# The portable build has no convolutions, so there a test would compare torch with itself.
each_tuned = pytest.mark.parametrize("instruction_set", TUNED_SETS, indirect=True)


def random(*shape):
    return torch.randn(shape).contiguous(memory_format=torch.channels_last)


def with_gradients(function, *inputs):
    """The result and each input's gradient, given a slice of a wider one as routes give."""
    inputs = [x.detach().requires_grad_() for x in inputs]
    y = function(*inputs)
    torch.manual_seed(1)
    incoming = random(y.shape[0], y.shape[1] + 3, *y.shape[2:])[:, 3:]
    return [y.detach(), *torch.autograd.grad(y, inputs, incoming)]


def assert_near(found, expected, tolerance):
    for ours, theirs in zip(found, expected, strict=True):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=tolerance * theirs.abs().max().item())


def check(function, *inputs, tolerance=1e-5):
    found = with_gradients(function, *inputs)
    with native.references_only():
        assert_near(found, with_gradients(function, *inputs), tolerance)


def runs_ours(function, x, weight, bias):
    return function(x, weight.detach().requires_grad_(), bias).grad_fn.name() == "ConvolveBackward"


def check_ours(function, *inputs, tolerance=1e-5):
    """Fails too if torch's convolution runs in place of ours."""
    assert runs_ours(function, *inputs)
    check(function, *inputs, tolerance=tolerance)


def has_gradient_kernel(size, stride, dilation):
    return max(stride) <= (size if dilation == 1 else 1) or size == 1


def convolution(stride=(1, 1), padding=1, dilation=1, groups=1):
    geometry = Geometry(stride, padding, dilation, groups)
    return lambda x, weight, bias: conv_bias_activate(x, weight, geometry, bias, "linear")


def operands(images, channels, filters, size, sides, groups=1):
    torch.manual_seed(0)
    x = random(images, channels + 2, *sides)[:, 2:]
    return x, random(filters, channels // groups, size, size), torch.randn(filters)


@each_tuned
@with_fixtures
@given(
    channels=st.sampled_from([1, 3, 8, 21, 64]),
    filters=st.sampled_from([2, 8, 24, 35, 140]),
    size=st.integers(1, 5),
    stride=strides,
    padding=st.integers(0, 3),
    dilation=st.integers(1, 2),
    sides=st.tuples(st.integers(9, 21), st.integers(9, 21)),
)
def test_any_convolution(
    instruction_set, channels, filters, size, stride, padding, dilation, sides
):
    assume(has_gradient_kernel(size, stride, dilation))
    check_ours(convolution(stride, padding, dilation), *operands(2, channels, filters, size, sides))


@each_tuned
@with_fixtures
@given(
    # The groups, and the channels and filters of each.
    shape=st.sampled_from(
        [
            (2, 1, 1),
            (8, 1, 1),
            (21, 1, 1),
            (136, 1, 1),
            (6, 1, 2),
            (7, 3, 2),
            (8, 4, 4),
            (2, 20, 35),
        ]
    ),
    size=st.integers(1, 7),
    stride=strides,
    padding=st.integers(0, 7),
    dilation=st.integers(1, 2),
    sides=st.tuples(st.integers(13, 37), st.integers(13, 37)),
    sliced=st.booleans(),
)
def test_any_grouped_convolution(
    instruction_set, shape, size, stride, padding, dilation, sides, sliced
):
    groups, channels, filters = shape
    assume(channels == filters == 1 or has_gradient_kernel(size, stride, dilation))
    x, *others = operands(2, groups * channels, groups * filters, size, sides, groups)
    x = x if sliced else x.contiguous(memory_format=torch.channels_last)
    check_ours(convolution(stride, padding, dilation, groups), x, *others, tolerance=5e-5)


def normalised(geometry):
    """A batch norm, which stays unwritten, and then a convolution with its own."""

    def norm(scale):
        return Norm(scale, scale.roll(1), torch.zeros_like(scale), torch.ones_like(scale))

    def layers(x, weight, scale):
        first = batch_norm_activate(x, norm(torch.linspace(0.5, 2, x.shape[1])), "swish", True)
        return materialize(conv_norm_activate(first, weight, geometry, norm(scale), "swish", True))

    return layers


@each_tuned
@with_fixtures
@given(
    # The channels, filters and groups. The last 1x1 layer has too many weights for one pass.
    shape=st.sampled_from(
        [(4, 24, 1), (8, 4, 1), (70, 37, 1), (136, 130, 1), (8, 8, 8), (27, 27, 27), (96, 96, 96)]
    ),
    size=st.sampled_from([2, 3, 5]),
    stride=strides,
    padding=st.integers(0, 3),
    sides=st.tuples(st.integers(9, 45), st.integers(9, 45)),
)
def test_a_1x1_or_depthwise_layer_with_batch_norm(
    instruction_set, shape, size, stride, padding, sides
):
    channels, filters, groups = shape
    if groups == 1:
        size, stride, padding = 1, (1, 1), 0
    layers = normalised(Geometry(stride, padding, 1, groups))
    inputs = operands(3, channels, filters, size, sides, groups)
    with mock.patch.object(conv_norm_backward, "_kernel", wraps=conv_norm_backward._kernel) as ours:
        check(layers, *inputs, tolerance=1e-4)
    assert ours.call_count == 1


def test_torch_convolves_where_we_have_no_kernel(instruction_set):
    inputs = operands(1, 8, 8, 3, (9, 9))
    assert runs_ours(convolution(), *inputs) == (instruction_set != "portable")
    assert not runs_ours(convolution(stride=(2, 2), dilation=2), *inputs)


@needs_tuned
@pytest.mark.parametrize("groups", [4, 16])
def test_grouped_convolutions_are_ours(groups):
    x, weight, bias = operands(1, 16, 16, 3, (1, 1), groups)
    y = convolution(groups=groups)(x, weight.requires_grad_(), bias)
    assert y.grad_fn.name() == "ConvolveBackward"
    check(convolution((2, 2), groups=groups), x, weight, bias)


@pytest.mark.parametrize("channels", [2, 4, 7, 12])
@pytest.mark.parametrize(("stride", "padding"), [((2, 2), 0), ((1, 3), 0), ((2, 2), 1)])
def test_a_strided_1x1_convolution_on_few_channels(kernels, channels, stride, padding):
    """Torch's own float32 kernel for its weights' gradient would end the process."""
    x, weight, bias = operands(2, channels, 32, 1, (64, 63))
    x = x.contiguous(memory_format=torch.channels_last)
    in_doubles = with_gradients(
        lambda *inputs: F.conv2d(*(one.double() for one in inputs), stride, padding).float(),
        *(x, weight, bias),
    )
    assert_near(with_gradients(convolution(stride, padding), x, weight, bias), in_doubles, 1e-5)
    y, *_ = in_doubles
    window = list(stride), padding, 1, 1
    found = convolve_weight_gradient(y.contiguous(memory_format=torch.channels_last), x, 1, *window)
    wanted = conv2d_weight(x.double(), weight.shape, y.double(), *window)
    assert_near([found], [wanted.float()], 1e-5)


@pytest.mark.parametrize("count", [0, 37, 4_500_001])
def test_scaled_pixels_equal_torchs(instruction_set, count):
    pixels = torch.arange(count, dtype=torch.int32).mul_(7).byte()
    assert torch.equal(scale_pixels(pixels), pixels / 255)


@each_tuned
@pytest.mark.parametrize(
    ("channels", "filters", "sides", "stride", "padding"),
    [
        (32, 48, (45, 38), 1, 1),
        (48, 32, (26, 26), 1, 0),
        (144, 272, (13, 13), 1, 1),
        (128, 128, (47, 52), 2, 1),
    ],
)
def test_winograd(instruction_set, channels, filters, sides, stride, padding):
    inputs = operands(3, channels, filters, 3, sides)
    check_ours(convolution((stride, stride), padding), *inputs, tolerance=5e-5)


@needs_tuned
@pytest.mark.parametrize(("size", "groups"), [(1, 1), (3, 1), (3, 16), (5, 64)])
def test_threads_change_no_bit(size, groups):
    inputs = operands(4, 64, 64, size, (30, 30), groups)
    before, results = torch.get_num_threads(), []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            found = with_gradients(convolution(groups=groups), *inputs)
            layers = normalised(Geometry((1, 1), size // 2, 1, groups))
            # Torch sums the bias's gradient, which is left out.
            results.append(found[:3] + with_gradients(layers, *inputs))
    finally:
        torch.set_num_threads(before)
    assert_near(*results, tolerance=0)


@with_fixtures
@given(
    st.sampled_from([1, 5, 80]),
    st.sampled_from([1, 2, 3, 5, 13]),
    strides,
    st.tuples(st.integers(1, 15), st.integers(1, 15)),
)
def test_any_pool(instruction_set, channels, size, stride, sides):
    x = operands(2, channels, 1, 1, sides)[0].mul_(2).round_()  # with many ties
    check(lambda x: max_pool(x, size, stride, size - 1), x)


@needs_tuned
def test_ops_equal_their_references_and_pass_opcheck():
    x, weight, bias = operands(2, 5, 6, 3, (8, 7))
    window, gradient = ([2, 1], 1, 1, 1), random(2, 6, 4, 7)
    pooled, winners = pool_with_winners(x, 2, [2, 1], 1)
    for op, *arguments in [
        (convolve, x, weight, bias, *window),
        (convolve_input_gradient, gradient, weight, [8, 7], *window),
        (convolve_weight_gradient, gradient, x, 3, *window),
        (pool_with_winners, x, 2, [2, 1], 1),
        (pool_gradient, pooled, winners, [8, 7], 2, [2, 1], 1),
    ]:
        torch.testing.assert_close(op(*arguments), op.reference(*arguments), rtol=0, atol=2e-5)
        torch.library.opcheck(
            op.overload, tuple(arguments), test_utils=("test_schema", "test_faketensor")
        )


@needs_tuned
def test_tensors_that_do_not_fit_are_refused():
    x, weight, _ = operands(1, 5, 6, 3, (8, 8))
    with pytest.raises(RuntimeError, match="do not suit"):
        convolve(x[:, 1:], weight, None, [1, 1], 1, 1, 1)
    with pytest.raises(RuntimeError, match="channels-last"):
        convolve(x.contiguous(), weight, None, [1, 1], 1, 1, 1)
