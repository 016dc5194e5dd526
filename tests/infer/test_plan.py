"""The inference plan against the network's own forward pass on plain torch."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import darknetpy
from darknetpy.errors import DarknetError
from darknetpy.infer.graph import Add, MaxPool, lower
from darknetpy.infer.passes import optimise
from darknetpy.infer.plan import compile
from darknetpy.ops.runtime import native
from darknetpy.ops.support import FUSED_ACTIVATIONS

with_fixtures = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def conv(filters, size=1, activation="leaky", **keys):
    keys = {"batch_normalize": 1, "pad": 1, **keys}
    lines = "".join(f"{key}={value}\n" for key, value in keys.items())
    return f"[convolutional]\nfilters={filters}\nsize={size}\nactivation={activation}\n{lines}"


def route(*layers, groups=1, group_id=0):
    return f"[route]\nlayers={','.join(map(str, layers))}\ngroups={groups}\ngroup_id={group_id}\n"


def pool(size, stride=1):
    return f"[maxpool]\nsize={size}\nstride={stride}\n"


def shortcut(source, activation="linear"):
    return f"[shortcut]\nfrom={source}\nactivation={activation}\n"


HEAD = conv(6, activation="linear", batch_normalize=0) + "[yolo]\nclasses=1\nanchors=4,4\n"
DETECTOR = [
    *(conv(32, 3, stride=2), route(-1, groups=2, group_id=1), conv(16, 3), conv(16, 3, "mish")),
    *(shortcut(-2), route(-1, 0), pool(2, 2), pool(5), route(-2), pool(9), route(-1, -3, -4)),
    *(conv(24), conv(24, 3, groups=24), "[dropout]\n", HEAD),
    *(route(11), "[upsample]\n", route(-1, 4), HEAD),
]


@pytest.fixture
def build(tmp_path):
    def network_of(layers, channels=3, height=32, width=32):
        cfg = tmp_path / "net.cfg"
        cfg.write_text(
            f"[net]\nwidth={width}\nheight={height}\nchannels={channels}\n{''.join(layers)}"
        )
        torch.manual_seed(0)
        network = darknetpy.load(cfg, device="cpu").requires_grad_(False)
        for name, array in network.state_dict().items():
            if array.dim() == 1:
                array.uniform_(*((0.5, 1.5) if "variance" in name else (-1, 1)))
        return network

    return network_of


def images_for(network, count=2):
    return torch.rand(count, *network.spec.net.shape) - 0.3


def check(network, images, tolerance=1e-5):
    """Returns the methods that the plan used."""
    timings = []
    found = compile(network.to_model())(images.numpy(), timings=timings)
    with native.references_only():
        expected = network(images)
    for ours, theirs in zip(found, expected, strict=True):
        limit = tolerance * max(1, theirs.abs().max().item())
        torch.testing.assert_close(torch.tensor(ours), theirs, rtol=0, atol=limit)
    return [timing.method for timing in timings]


@with_fixtures
@given(
    channels=st.sampled_from([1, 3, 8, 13, 64]),
    filters=st.sampled_from([1, 4, 8, 9, 24, 33, 255]),
    size=st.integers(1, 5),
    strides=st.tuples(st.integers(1, 3), st.integers(1, 3)),
    padding=st.integers(0, 3),
    dilation=st.integers(1, 2),
    sides=st.tuples(st.integers(9, 30), st.integers(9, 30)),
    activation=st.sampled_from(FUSED_ACTIVATIONS),
    layout=st.sampled_from([torch.contiguous_format, torch.channels_last]),
)
def test_any_convolution(
    build,
    instruction_set,
    channels,
    filters,
    size,
    strides,
    padding,
    dilation,
    sides,
    activation,
    layout,
):
    keys = {
        "stride_y": strides[0],
        "stride_x": strides[1],
        "padding": padding,
        "dilation": dilation,
    }
    network = build([conv(filters, size, activation, pad=0, **keys)], channels, *sides)
    methods = check(network, images_for(network).contiguous(memory_format=layout))
    assert (methods == ["torch"]) == (instruction_set == "portable")


@pytest.mark.parametrize(
    ("channels", "filters", "height", "width", "stride", "pad", "method"),
    [
        (32, 48, 61, 50, 1, 1, "by tiles"),
        (32, 32, 42, 42, 1, 0, "by tiles"),
        (32, 64, 207, 210, 2, 1, "by tiles"),
        (208, 144, 13, 13, 1, 1, "by filters"),
        (128, 176, 50, 47, 1, 1, "by filters"),
    ],
)
def test_winograd(build, instruction_set, channels, filters, height, width, stride, pad, method):
    layers = [conv(filters, 3, stride=stride, pad=pad), route(0), conv(channels), route(-1)]
    layers += [conv(filters, 3, "swish"), shortcut(0, "leaky")]
    network = build(layers, channels, height, width)
    images = images_for(network).contiguous(memory_format=torch.channels_last)
    methods = check(network, images, tolerance=3e-5)  # the references allow 1e-4 of wide layers
    assert instruction_set == "portable" or methods[0] == f"winograd, {method}"


@with_fixtures
@given(
    channels=st.sampled_from([2, 8, 19, 40]),
    size=st.sampled_from([3, 5]),
    stride=st.integers(1, 2),
    pad=st.integers(0, 1),
    sides=st.tuples(st.integers(5, 23), st.integers(5, 23)),
    activation=st.sampled_from(["leaky", "relu6"]),
)
def test_depthwise(build, instruction_set, channels, size, stride, pad, sides, activation):
    layer = conv(channels, size, activation, groups=channels, stride=stride, pad=pad)
    network = build([layer], channels, *sides)
    methods = check(network, images_for(network))
    assert methods == ["torch" if instruction_set == "portable" else "depthwise"]


@with_fixtures
@given(st.data())
def test_any_wiring(build, instruction_set, data):
    """Routes, sums and layers in torch, in any order: no needed value is overwritten."""
    layers = [conv(6)]
    for index in range(1, data.draw(st.integers(2, 12))):
        earlier = st.integers(0, index - 1)
        layer = st.one_of(
            st.builds(conv, st.sampled_from([4, 6, 16, 20]), st.sampled_from([1, 3])),
            st.builds(conv, st.just(4), groups=st.just(2)),
            st.lists(earlier, min_size=1, max_size=3).map(lambda sources: route(*sources)),
            st.builds(shortcut, earlier, st.sampled_from(["linear", "leaky"])),
            st.builds(pool, st.integers(1, 5)),
            st.builds(route, st.just(0), groups=st.just(3), group_id=st.integers(0, 2)),
        )
        layers.append(data.draw(layer))
    layers.append(route(-1, *data.draw(st.lists(st.integers(0, len(layers) - 1), max_size=2))))
    network = build(layers, 3, 7, 9)
    check(network, images_for(network))


def test_one_plan_takes_any_size_and_batch(build, instruction_set):
    network = build(DETECTOR)
    plan = network.for_inference()
    for count, height, width in [(1, 32, 32), (3, 64, 48), (2, 4, 8), (1, 32, 32)]:
        images = torch.rand(count, 3, height, width)
        torch.testing.assert_close(plan(images), network(images))


def test_passes_fuse_the_shortcut_and_chain_the_pools(build):
    nodes = optimise(lower(build(DETECTOR).to_model())).nodes
    assert not any(isinstance(node, Add) for node in nodes)
    assert [node.size for node in nodes if isinstance(node, MaxPool)] == [2, 5, 5]


@pytest.mark.parametrize("sides", [(12, 16), (7, 9), (1, 1)])
@pytest.mark.parametrize("activation", ["leaky", "mish"])
def test_fused_pools_change_no_bit(build, instruction_set, activation, sides):
    layers = [conv(37, activation=activation), pool(2, 2), conv(8, 3), conv(40), route(-2, -1)]
    network = build([*layers, pool(2, 2), conv(4)], 3, *sides)
    methods, model = check(network, images := images_for(network)), network.to_model()
    if instruction_set != "portable":
        assert Counter(methods) == {"product and pool": 2, "pool": 1, "product": 1, "direct": 1}
        fused, unfused = (compile(model, outputs)(images.numpy()) for outputs in ([6], [6, 0, 3]))
        assert np.array_equal(fused[0], unfused[0])


@pytest.mark.parametrize("activation", FUSED_ACTIVATIONS)
def test_activations_at_their_extremes(build, instruction_set, activation):
    network = build([conv(17, activation=activation, batch_normalize=0)], 1, 1, 205)
    network.blocks[0].weight.fill_(1), network.blocks[0].bias.zero_()
    images = torch.tensor([*range(-100, 101), 1e30, -1e30, 1e-3, torch.nan]).view(1, 1, 1, -1)
    with native.references_only():
        expected = network(images)
    found = network.for_inference()(images)
    torch.testing.assert_close(found, expected, rtol=2e-6, atol=1e-7, equal_nan=True)


def test_layers_without_a_native_step_run_in_torch(build):
    network = build(
        [conv(8), "[reorg3d]\nstride=2\n", conv(8), "[upsample]\nscale=3\n", route(-1, 0)]
    )
    methods = check(network, images_for(network))
    assert methods.count("torch") == (2 if native.library().active_isa() else 5)


def test_a_plan_keeps_the_weights_that_it_was_made_with(build, kernels):
    network = build([conv(8, groups=1), conv(8, 3, groups=2, batch_normalize=0), conv(4)]).train()
    plan, images = network.for_inference(), images_for(network)
    assert network.training
    expected = network.eval()(images)
    for array in network.state_dict().values():
        array.add_(1)
    torch.testing.assert_close(plan(images), expected)


def test_results_depend_on_neither_threads_nor_batch(build):
    network = build(DETECTOR, 3, 96, 96)
    plan, images = network.for_inference(), images_for(network, 8)
    if not native.library().active_isa():
        pytest.skip("torch's convolutions make no such promise")
    expected = plan(images)

    def alone(index):
        torch.set_num_threads(1 + index % 3)
        return plan(images[index : index + 1])

    before = torch.get_num_threads()
    try:
        with ThreadPoolExecutor(4) as threads:
            results = list(threads.map(alone, range(len(images))))
        torch.set_num_threads(3)  # six images get a thread each, and two are shared
        torch.testing.assert_close(plan(images), expected, rtol=0, atol=0)
    finally:
        torch.set_num_threads(before)
    for head, whole in enumerate(expected):
        assert torch.equal(torch.cat([result[head] for result in results]), whole)


def test_wrong_images_are_refused(build):
    plan = build(DETECTOR).for_inference()
    with pytest.raises(DarknetError, match=r"\(images, 3, height, width\)"):
        plan(torch.rand(1, 32, 32, 3))
    if native.library().active_isa():
        with pytest.raises(DarknetError, match="different sizes"):
            plan(torch.rand(1, 3, 34, 34))


def test_a_step_outside_its_buffer_is_refused():
    program = native.library().Program(64, [64])
    with pytest.raises(ValueError, match="past its buffer"):
        program.upsample((0, 0, 4, 4, 4, 4, 1), (-1, 1, 4, 4, 4, 4, 1), 1)
