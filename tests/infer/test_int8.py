"""The int8 plan against integer arithmetic in NumPy, and against its reference in torch."""

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from nets import network_of

from darknetpy.formats.calibration import Calibration, Int8Layer
from darknetpy.infer.backends.cpu import CpuBackend
from darknetpy.infer.backends.plain_torch import TensorPlan
from darknetpy.infer.backends.stages import Plan
from darknetpy.infer.equalise import Channels, equalise
from darknetpy.infer.graph import lower
from darknetpy.infer.passes import optimise
from darknetpy.infer.quantise import quantise, store_as_bytes
from darknetpy.infer.rounding import could_saturate, round_to_nearest, round_with_feedback
from darknetpy.ops.runtime import native
from darknetpy.ops.support import FUSED_ACTIVATIONS

with_fixtures = settings(
    suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=50
)
x86 = pytest.mark.parametrize("instruction_set", ["avx2", "avx512"], indirect=True)


@pytest.fixture(autouse=True)
def needs_kernels():
    if not CpuBackend().has_int8:
        pytest.skip("there are no int8 kernels for this CPU")


def exact_sums(levels, zero, weights, stride, padding, dilation):
    """(height, width, filters) from (height, width, channels), in float64, where they are exact."""
    x = torch.from_numpy(levels.astype(float) - zero).permute(2, 0, 1)
    sums = torch.conv2d(x, torch.from_numpy(weights.astype(float)), None, stride, padding, dilation)
    return sums.permute(1, 2, 0).numpy()


def check_sums(levels, zero, weights, stride=(1, 1), padding=1, dilation=1):
    """With scales of 1 the results are the sums themselves. Returns the method."""
    library, filters = native.library(), len(weights)
    expected = exact_sums(levels, zero, weights, stride, padding, dilation)
    x, y = (levels.astype(np.float32) - zero)[None], np.empty((1, *expected.shape), np.float32)
    views = [(i, 0, a.shape[3], *a.shape[1:3], a.shape[3], 1) for i, a in enumerate((x, y))]
    axes = [(weights.shape[2], step, padding, dilation) for step in stride]
    packed = library.Int8Filters(weights, np.ones(filters, "f"), np.zeros(filters, "f"))
    program = library.Program(0, [x.size, y.size])
    program.convolve_int8(*views, *axes, packed, None, 0, 0, (1.0, zero), True, None)
    ((method, _),) = program.run([x, y], 2, True)
    np.testing.assert_array_equal(y[0], expected.astype(np.float32))
    return method


def random_operands(channels, filters, size, sides):
    rng = np.random.default_rng(0)
    weights, _ = round_to_nearest(rng.normal(size=(filters, channels, size, size)))
    return rng.integers(0, 256, (*sides, channels)), weights


@x86
@with_fixtures
@given(
    channels=st.sampled_from([1, 3, 4, 5, 12, 32, 67]),
    filters=st.sampled_from([1, 8, 19, 32, 255]),
    size=st.integers(1, 5),
    stride=st.tuples(st.integers(1, 3), st.integers(1, 3)),
    padding=st.integers(0, 3),
    dilation=st.integers(1, 2),
    sides=st.tuples(st.integers(9, 20), st.integers(9, 20)),
    zero=st.sampled_from([0, 23, 255]),
)
def test_any_convolution_is_exact(
    instruction_set, channels, filters, size, stride, padding, dilation, sides, zero
):
    levels, weights = random_operands(channels, filters, size, sides)
    check_sums(levels, zero, weights, stride, padding, dilation)


@x86
@pytest.mark.parametrize(
    ("channels", "filters", "sides", "padding"),
    [(128, 135, (50, 47), 1), (224, 192, (18, 22), 0), (256, 256, (16, 15), 1)],
)
def test_winograd_is_exact(instruction_set, channels, filters, sides, padding):
    levels, weights = random_operands(channels, filters, 3, sides)
    assert check_sums(levels, 31, weights, padding=padding) == "int8 winograd"


@x86
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("channels", "method"), [(448, "int8 winograd"), (480, "int8 direct")])
def test_the_largest_sums_neither_saturate_nor_wrap(instruction_set, channels, method, sign):
    """Winograd's integers hold sums below 2^25, so wider filters of one sign go the direct way."""
    weights = np.full((256, channels, 3, 3), 32 * sign, np.int8)
    levels = np.full((16, 16, channels), 255)
    levels[8:, ::2] = 0  # stripes make the transformed inputs large too
    assert check_sums(levels, 0, weights) == method


@pytest.mark.parametrize("channels", [3, 16])
def test_weights_that_could_saturate_are_refused(channels):
    weights, one = np.full((1, channels, 3, 3), 33, np.int8), np.ones(1, "f")
    with pytest.raises(ValueError, match="saturate"):
        native.library().Int8Filters(weights, one, one)


@pytest.mark.parametrize("shape", [(9, 1, 3, 3), (9, 3, 1, 1), (9, 13, 2, 2), (9, 64, 1, 1)])
def test_weights_use_the_levels_that_cannot_saturate(shape):
    weights = np.random.default_rng(0).normal(0.5, size=shape).astype(np.float32)
    weights[0] = 0
    integers, scales = round_to_nearest(weights)
    native.library().Int8Filters(integers, scales, scales)
    steps = scales[:, None, None, None]
    assert (abs(integers * steps - weights) <= 0.501 * steps).all()
    assert abs(integers[1:]).max((1, 2, 3)).min() >= 126 // 4


@pytest.mark.parametrize("shape", [(9, 3, 3, 3), (9, 13, 2, 2), (9, 64, 1, 1)])
def test_feedback_lessens_the_error_on_inputs_that_go_together_and_cannot_saturate(shape):
    rng = np.random.default_rng(0)
    weights = rng.normal(size=shape).astype(np.float32)
    weights[0], weights[1] = 0, 1 + 0.01 * weights[1]  # every four of these is at the limit
    x = rng.normal(size=(2000, 3)) @ rng.normal(size=(3, weights[0].size))
    x += 0.1 * rng.normal(size=x.shape)

    def error(integers, scales):
        native.library().Int8Filters(integers, scales, scales)
        assert not could_saturate(integers)
        return (x @ (integers * scales[:, None, None, None] - weights).reshape(9, -1).T).std()

    assert error(*round_with_feedback(weights, np.cov(x.T))) < 0.5 * error(
        *round_to_nearest(weights)
    )


def test_rescaling_channels_changes_no_result(tmp_path):
    conv = "conv batch_normalize=1 pad=1 size=3 filters={} activation={}".format
    layers = [
        conv(8, "leaky"),
        "route layers=-1 groups=2 group_id=1",
        conv(4, "relu") + " groups=4",
    ]
    layers += ["route layers=-1,0", "maxpool size=2 stride=2", conv(6, "mish"), conv(6, "leaky")]
    layers += ["shortcut from=-2", conv(5, "linear"), "upsample", conv(3, "leaky")]
    graph = lower(network_of(tmp_path, " | ".join(layers)).to_model())
    filters = Channels(graph).filters
    assert list(filters) == [0, 2, 8]  # not mish, nor what a shortcut or the user reads
    rng = np.random.default_rng(0)
    scales = {layer: rng.uniform(0.1, 9, own.stop - own.start) for layer, own in filters.items()}
    images = rng.random((2, 3, 6, 8), np.float32)
    plain, rescaled = (
        TensorPlan(own._replace(outputs=(0, 10)))(images)
        for own in (graph, equalise(graph, scales))
    )
    torch.testing.assert_close(
        rescaled[0], plain[0] * torch.tensor(scales[0]).float()[:, None, None]
    )
    torch.testing.assert_close(rescaled[1], plain[1], rtol=1e-4, atol=1e-4)


def test_corrected_biases_keep_each_filters_mean(tmp_path):
    graph = lower(network_of(tmp_path, "conv filters=16 activation=linear", (64, 1, 1)).to_model())
    means = np.arange(64, dtype=np.float32)  # which the levels hold exactly
    image = means.reshape(1, 64, 1, 1)
    (expected,) = Plan(graph, [CpuBackend()])(image)
    errors = []
    for layer in Int8Layer(0, 255), Int8Layer(0, 255, tuple(means)):
        (found,) = Plan(quantise(graph, Calibration("", {0: layer})), [CpuBackend()])(image)
        errors.append(abs(found - expected).max())
    assert errors[1] < 0.01 * errors[0]


def int8_graph(folder, layers, shape, ranges=None):
    graph = optimise(lower(network_of(folder, layers, shape).to_model()))
    ranges = ranges or dict.fromkeys(range(len(graph.spec.layers)), (-1.0, 5.0))
    return quantise(graph, Calibration("", {i: Int8Layer(*ends) for i, ends in ranges.items()}))


def check_against_reference(graph, planar=True):
    """Float32 sums may round a value to the next level, which shows in a few results."""
    images = torch.rand(3, *graph.spec.net.shape, generator=torch.manual_seed(1)) * 7 - 1.5
    images = images if planar else images.contiguous(memory_format=torch.channels_last)
    plan, timings = Plan(graph, [CpuBackend()]), []
    found = plan(images.numpy(), timings=timings)
    for ours, again, reference in zip(
        found, plan(images.numpy()), TensorPlan(graph)(images), strict=True
    ):
        np.testing.assert_array_equal(ours, again)  # untimed, threads take whole images
        errors = abs(ours - reference.numpy()) / reference.abs().max().item()
        assert np.median(errors) < 1e-6
        assert errors.max() < 0.01
    return [timing.method for timing in timings]


@x86
@pytest.mark.parametrize("activation", FUSED_ACTIVATIONS)
@pytest.mark.parametrize(("channels", "filters"), [(3, 24), (6, 37)])
def test_bytes_pass_between_layers(tmp_path, instruction_set, activation, channels, filters):
    layers = f"conv filters={filters} size=3 pad=1 activation={activation}"
    layers += f" | conv filters=40 size=1 activation={activation} | conv filters=7 size=3 stride=2"
    graph = int8_graph(tmp_path, layers, (channels, 13, 21))
    assert [node.type.dtype for node in store_as_bytes(graph).nodes] == ["uint8"] * 2 + ["float32"]
    check_against_reference(graph, planar=activation != "leaky")


@x86
def test_routes_pools_and_upsampling_work_on_bytes(tmp_path, instruction_set):
    conv = "conv activation=leaky pad=1 filters={} size={}".format
    layers = [conv(128, 3), "route layers=-1 groups=2 group_id=1", conv(85, 3), "route layers=-1,0"]
    layers += [
        "maxpool size=2 stride=2",
        "maxpool size=5 stride=1",
        "upsample",
        "route layers=-1,2",
    ]
    graph = int8_graph(tmp_path, " | ".join([*layers, conv(9, 1)]), (3, 32, 24))
    methods = check_against_reference(graph)
    assert {"int8 pool", "int8 copy", "int8 product"} < set(methods)
    assert all(method.startswith("int8") for method in methods)


@x86
def test_values_that_float_layers_touch_stay_floats(tmp_path, instruction_set):
    conv = "conv activation=leaky pad=1 filters=16 size=3"
    layers = [conv, conv, conv, "shortcut from=0", conv, f"{conv} groups=16", conv, conv, conv]
    ranges = dict.fromkeys([0, 1, 2, 4, 5, 6, 8], (-1.0, 5.0))
    graph = int8_graph(tmp_path, " | ".join(layers), (3, 12, 9), ranges)
    assert [n.result for n in store_as_bytes(graph).nodes if n.type.dtype == "uint8"] == [1, 3]
    in_int8 = [method.startswith("int8") for method in check_against_reference(graph)]
    assert in_int8 == [True] * 4 + [False, True, False, True]


def test_readers_that_want_other_levels_each_round_for_themselves(tmp_path):
    conv = "conv activation=leaky filters=16 size=1"
    layers = f"{conv} | {conv} | route layers=0 | {conv} | route layers=1,3"
    graph = int8_graph(tmp_path, layers, (8, 5, 5), {0: (0.0, 1.0), 1: (0.0, 2.0), 3: (-1.0, 4.0)})
    assert {node.type.dtype for node in store_as_bytes(graph).nodes} == {"float32"}
    check_against_reference(graph)
