"""A convolution and its batch norm as one op, and dropout: the CPU's shortcuts in training."""

import copy

import pytest
import torch
from nets import network_of

from darknetpy.layers.context import Context
from darknetpy.ops.dropout import DropOut, drop_out
from darknetpy.ops.runtime import native
from support import TUNED_SETS

SMOOTH = "batch_normalize=1 activation=swish pad=1"  # so that rounding decides no slope


def conv(keys):
    return f"convolutional {SMOOTH} {keys}"


NETWORKS = {
    "bottleneck": [
        *map(conv, ["filters=4 size=3", "filters=24", "filters=24 groups=24 size=3", "filters=4"]),
        "shortcut from=0",
        conv("filters=21"),
        conv("filters=21 groups=21 size=5 stride=2"),
    ],
    "wide": [*map(conv, ["filters=64 size=3", "filters=64 size=3", "filters=200", "filters=136"])],
    "groups and strides": [
        *map(conv, ["filters=12", "filters=18 groups=6", "filters=8 stride=2", "filters=8 size=3"])
    ],
    "a half and the whole": [
        conv("filters=16 size=3"),
        "route layers=0 groups=2 group_id=1",
        conv("filters=8 size=3"),
        "route layers=0,2",
        conv("filters=5"),
    ],
    "only a half": [conv("filters=16"), "route layers=0 groups=2 group_id=0", conv("filters=3")],
}


def one_pass(network, images):
    """The output, the gradients and the rolling statistics, and the kinds of autograd's nodes."""
    images = images.clone().requires_grad_()
    (y,) = network.train()(images)
    kinds, pending = set(), [y.grad_fn]
    while pending:
        kinds.add((node := pending.pop()).name())
        pending += [earlier for earlier, _ in node.next_functions if earlier]
    weights = torch.randn(y.shape, generator=torch.Generator().manual_seed(1))
    gradients = torch.autograd.grad(y, [images, *network.parameters()], weights)
    return [y.detach(), *gradients, *(one for one in network.buffers() if one.numel())], kinds


@pytest.mark.parametrize("instruction_set", TUNED_SETS, indirect=True)
@pytest.mark.parametrize("shape", [(3, 3, 19, 26), (1, 3, 4, 3)], ids=str)
@pytest.mark.parametrize("name", NETWORKS)
def test_layers_as_one_op_equal_torchs(tmp_path, instruction_set, name, shape):
    torch.manual_seed(0)
    network, images = network_of(tmp_path, " | ".join(NETWORKS[name]), shape[1:]), torch.rand(shape)
    with native.references_only():
        expected, torchs = one_pass(copy.deepcopy(network), images)
    found, ours = one_pass(network, images)
    assert "_ConvNormBackward" in ours - torchs
    for one, other in zip(found, expected, strict=True):
        torch.testing.assert_close(one, other, rtol=0, atol=3e-4 * max(other.abs().max().item(), 1))


def test_dropout_equals_its_reference(instruction_set):
    x = torch.randn(3, 70_001)
    keys = torch.tensor([[0, 0], [-5, 2**31 - 1], [2**31 - 9, -1]], dtype=torch.int32)
    assert torch.equal(drop_out(x, keys, 0.3), drop_out.reference(x, keys, 0.3))


def test_dropout_is_even_and_independent_and_its_gradient_has_the_same_mask(kernels):
    torch.manual_seed(0)
    x = torch.ones(4, 16, 50, 50, requires_grad=True)
    y = DropOut.apply(x, Context().uniform(x, (2,)), 0.25)
    assert y.unique().tolist() == [0, pytest.approx(4 / 3)]
    assert torch.equal(torch.autograd.grad(y, x, torch.ones_like(y))[0], y)
    dropped = (y == 0).float()
    assert (dropped.mean((0, 2, 3)) - 0.25).abs().max() < 0.02
    for axis in range(4):
        assert (dropped * dropped.roll(1, axis)).mean() == pytest.approx(0.25**2, abs=0.003)
