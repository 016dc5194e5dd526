"""Layers against values worked out by hand or in plain loops."""

import copy
import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from nets import network_of
from torch.testing import assert_close

from darknetpy.layers.class_tree import IGNORED
from darknetpy.layers.context import Context
from darknetpy.ops.activations import activate

POINTS = (-5, -1.5, -0.5, 0.25, 1.5, 7)
FORMULAS = {
    "elu": lambda x: x if x >= 0 else math.exp(x) - 1,
    "gelu": lambda x: 0.5 * x * (1 + math.tanh(0.797885 * x + 0.035677 * x**3)),
    "hard_mish": lambda x: x if x > 0 else x * x / 2 + x if x > -2 else 0,
    "hardtan": lambda x: min(max(x, -1), 1),
    "lhtan": lambda x: 0.001 * x if x < 0 else 0.001 * (x - 1) + 1 if x > 1 else x,
    "loggy": lambda x: 2 / (1 + math.exp(-x)) - 1,
    "plse": lambda x: 0.01 * (x + 4) if x < -4 else 0.01 * (x - 4) + 1 if x > 4 else x / 8 + 0.5,
    "ramp": lambda x: 1.1 * x if x > 0 else 0.1 * x,
    "relie": lambda x: max(x, 0.01 * x),
    "revleaky": lambda x: max(x, 0.1 * x),
    "selu": lambda x: 1.0507 * (x if x >= 0 else 1.6732 * (math.exp(x) - 1)),
    "stair": lambda x: x // 2 + (x % 1 if x % 2 >= 1 else 0),
    "normalize_channels": lambda x: max(x, 0) / (8.75 + 1e-4),
    "normalize_channels_softmax": lambda x: math.exp(x) / (sum(map(math.exp, POINTS)) + 1e-4),
    "normalize_channels_softmax_maxval": lambda x: (
        math.exp(x - 7) / (sum(math.exp(y - 7) for y in POINTS) + 1e-4)
    ),
}


@pytest.fixture
def block_of(tmp_path):
    return lambda *layer, **options: network_of(tmp_path, *layer, **options).blocks[-1]


def plane(*rows):
    return torch.tensor(rows, dtype=torch.float32)[None, None]


@pytest.mark.parametrize("name", FORMULAS)
def test_activation(name):
    ours = activate(torch.tensor(POINTS).view(1, -1, 1, 1), name).flatten().tolist()
    assert ours == pytest.approx([FORMULAS[name](x) for x in POINTS], abs=2e-6)


def test_pools_ignore_their_padding_whose_smaller_half_comes_first(block_of):
    x = -plane([1, 2, 3], [4, 5, 9])
    assert_close(block_of("maxpool size=2", (1, 2, 3))(x), x)
    assert_close(block_of("local_avgpool size=2", (1, 2, 3))(x), -plane([3, 4.75, 6], [4.5, 7, 9]))


def test_maxpool_along_the_channels_and_of_peaks_alone(block_of):
    x = torch.tensor([1.0, 9, 4, 2, 7]).view(1, 5, 1, 1)
    assert block_of("maxpool maxpool_depth=1 out_channels=2", (5, 1, 1))(x).flatten().tolist() == [
        7,
        9,
    ]
    peaks = block_of("maxpool size=3 maxpool_zero_nonmax=1", (1, 1, 5))(x.view(1, 1, 1, 5))
    assert_close(peaks, plane([0, 9, 0, 0, 7]))


@pytest.mark.parametrize(("kind", "taps", "padding"), [(1, [1, 2, 1], 1), (2, [2, 2], 0)])
def test_antialiasing_blurs_with_the_stride(block_of, kind, taps, padding):
    x, taps = torch.rand(1, 1, 7, 8), torch.tensor(taps) / 4
    blurred = F.conv2d(x, torch.outer(taps, taps)[None, None], stride=2, padding=padding)
    assert_close(block_of(f"maxpool size=1 stride=2 antialiasing={kind}", (1, 7, 8))(x), blurred)


def test_xnor_uses_signs_and_learns_through_them(block_of):
    block = block_of("conv filters=1 size=2 xnor=1 activation=linear", (1, 2, 2))
    block.load({"weight": plane([3, -1], [0, 4]).numpy(), "bias": [0.0]})
    x = plane([0, -0.5], [2, 0.1]).requires_grad_()
    (y := block(x)).backward()
    assert y.item() == 2 * (1 + 1 - 1 + 1)
    assert_close(block.weight.grad, plane([1, -1], [1, 1]))
    assert_close(x.grad, plane([2, -2], [0, 2]))


def test_flipped_weights_are_inputs_by_filters(block_of):
    block, x = block_of("conv filters=2 flipped=1 activation=linear"), torch.rand(1, 3, 6, 8)
    assert_close(block(x)[0, :, 4, 5], x[0, :, 4, 5] @ block.weight + block.bias)


def test_coordinates_replace_three_channels(block_of):
    y = block_of("conv filters=4 coordconv=1", (1, 2, 4))(torch.rand(1, 1, 2, 4))
    assert y[0, :3, 0, 3].tolist() == pytest.approx([0.5, -1, math.hypot(0.5, 1)])


def test_a_shared_convolution_follows_its_owner_into_copies(tmp_path):
    layers = "conv filters=3 batch_normalize=1 | conv filters=3 batch_normalize=1 share_index=0"
    network = copy.deepcopy(network_of(tmp_path, layers))
    owner, x = network.blocks[0], torch.rand(2, 3, 6, 8)
    owner.weight.data.mul_(3)
    assert network.spec.stored_values() == [21, 0] and len(network.state_dict()) == 5
    assert_close(network(x)[0], owner(owner(x)))


def test_local_has_weights_for_each_position(block_of):
    block = block_of("local filters=2 size=3 stride=2 pad=1 activation=linear")
    x = torch.rand(1, 3, 6, 8)
    y, padded = block(x), F.pad(x, (1, 1, 1, 1))
    for row, column in itertools.product(range(3), range(4)):
        window = padded[0, :, 2 * row : 2 * row + 3, 2 * column : 2 * column + 3].flatten()
        wanted = block.weight[4 * row + column] @ window + block.bias[:, row, column]
        assert_close(y[0, :, row, column], wanted)


def test_normalization_leaves_one_channel_out_of_every_sum(block_of):
    x = torch.tensor([1.0, 2, 3, 4])
    y = block_of("lrn size=3 alpha=1 beta=1 kappa=1", (4, 1, 1))(x.view(1, 4, 1, 1))
    assert_close(y.flatten(), x / (1 + torch.tensor([5, 14, 29, 25]) - 4))


def test_a_shortcut_between_sizes_skips_or_spreads_pixels(block_of):
    large, small = plane([1, 2, 3, 4], [5, 6, 7, 8]), plane([10, 20])
    block = block_of("empty | maxpool stride=2 | shortcut from=0", (1, 2, 4))
    assert_close(block(small, large), plane([11, 23]))
    assert_close(block(large, small), plane([11, 2, 23, 4], [5, 6, 7, 8]))
    assert not block.spec.is_plain


@pytest.mark.parametrize(
    ("normalization", "wanted"),
    [
        ("none", 2 - 10),
        ("relu", 2.01 / 2.0011),
        ("softmax", (1 + 10 * math.exp(-3)) / (1.0001 + math.exp(-3))),
    ],
)
def test_shortcut_weights(block_of, normalization, wanted):
    keys = f"from=0 weights_type=per_feature weights_normalization={normalization}"
    block = block_of(f"empty | shortcut {keys}", (1, 1, 1))
    block.load({"weight": [[2.0], [-1.0]]})
    assert block(plane([1]), plane([10])).item() == pytest.approx(wanted)


def test_reorg3d_orders_channels_by_row_then_column_and_reorg_undoes_it(block_of):
    x = plane([1, 2, 3, 4], [5, 6, 7, 8])
    deep = block_of("reorg3d stride=2", (1, 2, 4))(x)
    assert deep.flatten().tolist() == [1, 3, 2, 4, 5, 7, 6, 8]
    assert_close(block_of("reorg stride=2 reverse=1", (4, 1, 2))(deep), x)


def test_crop_takes_the_middle_and_in_training_any_window(block_of):
    block = block_of("crop crop_width=2 crop_height=1 flip=1", (1, 1, 5))
    x = plane([0, 0.25, 0.5, 0.75, 1])
    assert_close(block(x), plane([-0.25, 0.25]))
    left, right = block.train()(x.expand(500, -1, -1, -1)).flatten(1).T
    assert_close((left - right).abs(), torch.full_like(left, 0.5))
    assert 200 < (left > right).sum() < 300 and left.min() < -0.95 and left.max() > 0.95


def test_crop_varies_saturation_and_exposure_both_ways(block_of):
    keys = "crop_width=1 crop_height=1 noadjust=1 saturation=2 exposure=1.5"
    x = torch.tensor([0.5, 0.4, 0.3]).view(1, 3, 1, 1).expand(2000, -1, -1, -1)
    red, green, blue = block_of(f"crop {keys}", (3, 1, 1)).train()(x).flatten(1).T
    assert_close(green, (red + blue) / 2)  # the hue stays
    for factor, limit in ((red / 0.5, 1.5), ((1 - blue / red) / 0.4, 2)):
        assert [factor.min(), factor.max()] == pytest.approx([1 / limit, limit], rel=0.02)


def test_dropblock_clears_squares_that_grow_with_the_iterations(block_of):
    keys = "dropblock=1 dropblock_size_abs=4 probability=0.2"
    block = block_of(f"dropout {keys}", (400, 8, 8), "max_batches=100").train()
    x = torch.ones(2, 400, 8, 8)
    assert_close(block(x, context=Context(iteration=0)), x)
    for iteration, side in ((43, 2), (85, 4)):
        y = block(x, context=Context(iteration=iteration))
        cleared = (y == 0).sum((2, 3))
        assert cleared.unique().tolist() == [0, side**2]
        assert (y == 0).any(2).sum(2).max() == (y == 0).any(3).sum(2).max() == side
        chance = 1 - (1 - 0.2 * iteration / 85 / side**2) ** 64
        assert (cleared > 0).float().mean() == pytest.approx(chance, abs=0.06)
        assert_close(y.mean((1, 2, 3)), torch.ones(2))


def test_a_cost_after_a_softmax_doubles_its_delta(tmp_path):
    network = network_of(tmp_path, "softmax | cost", (3, 1, 1))
    p, truths = torch.tensor([[0.2, 0.3, 0.5]]), torch.tensor([[0.0, 1, 0]])
    head_losses = network.head_losses(p.log().view(1, 3, 1, 1), truths, Context())
    for head_loss in head_losses:
        assert_close(head_loss.x.flatten(1), p.log())
        assert_close(head_loss.delta.flatten(1), truths - p)
    costs = [
        one.cost(head_loss.statistics)
        for one, head_loss in zip(network.spec.objectives, head_losses, strict=True)
    ]
    assert costs == pytest.approx([-math.log(0.3), 0.04 + 0.49 + 0.25])


def test_a_smooth_cost_is_linear_beyond_one_and_skips_ignored_targets(block_of):
    block = block_of("cost type=smooth scale=2", (3, 1, 1))
    truths = torch.tensor([[0.5, -3, IGNORED]])
    delta, statistics = block.spec.loss(block, Context(), torch.zeros(1, 3, 1, 1), truths)
    assert delta.flatten().tolist() == [1, -2, 0] and block.spec.cost(statistics) == 0.25 + 5
