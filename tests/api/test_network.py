"""`Network` in a user's own torch loop."""

import copy
import io

import pytest
import torch

import darknetpy

TRUTHS = torch.tensor([[[0.3, 0.4, 0.3, 0.5, 1], [0] * 5], [[0.7, 0.6, 0.4, 0.4, 2], [0] * 5]])


@pytest.fixture
def network(model):
    return darknetpy.load("net.cfg", "net.weights", "cpu")


@pytest.fixture
def images():
    return torch.rand(2, 3, 32, 48, generator=torch.Generator().manual_seed(1))


def gradient(network, loss):
    return torch.cat([g.flatten() for g in torch.autograd.grad(loss, list(network.parameters()))])


def test_an_optimiser_lowers_the_loss_and_the_weights_can_be_saved(network, images, tmp_path):
    optimiser, losses = torch.optim.Adam(network.train().parameters(), 0.02), []
    for _ in range(40):
        optimiser.zero_grad()
        losses.append(network.loss(images, TRUTHS))
        losses[-1].backward()
        optimiser.step()
    assert losses[-1] < losses[0] / 5
    network.eval().save_weights(tmp_path / "own.weights")
    again = darknetpy.load("net.cfg", tmp_path / "own.weights", "cpu")
    assert torch.equal(again(images)[0], network(images)[0])
    torch.testing.assert_close(network.for_inference()(images), network(images), atol=1e-3, rtol=0)


def test_state_dict_and_deepcopy_hold_everything(network, images):
    torch.save(network.state_dict(), file := io.BytesIO())
    other, reference = darknetpy.load("net.cfg", device="cpu"), copy.deepcopy(network)
    other.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    (expected,) = network(images)
    with torch.no_grad():
        network.layers[0].weight.zero_()
    assert torch.equal(other(images)[0], expected) and torch.equal(reference(images)[0], expected)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.float16])
def test_other_types(network, images, dtype, training):
    (expected,) = copy.deepcopy(network).train(training)(images)
    network = network.to(dtype).train(training)
    (output,) = network(images.to(dtype))
    assert output.dtype == dtype
    limit = max(8 * torch.finfo(dtype).eps, 1e-5) * expected.abs().max()
    assert (output - expected).abs().max() < limit
    network.loss(images.to(dtype), TRUTHS).backward()
    assert all(p.grad.dtype == dtype and p.grad.isfinite().all() for p in network.parameters())


def test_to_moves_everything(network):
    assert network.to("meta").device.type == "meta"
    assert network(torch.empty(5, 3, 64, 64, device="meta"))[0].shape == (5, 24, 16, 16)


def test_autocast(network, images, kernels):
    expected = gradient(network.train(), network.loss(images, TRUTHS))
    with torch.autocast("cpu", torch.bfloat16):
        assert network(images)[0].dtype == torch.bfloat16
        loss = network.loss(images, TRUTHS)
    assert torch.cosine_similarity(gradient(network, loss), expected, 0) > 0.99


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_compile_takes_one_graph(network, images, backend):
    torch.compiler.reset()
    eager = copy.deepcopy(network)
    compiled = torch.compile(network, backend=backend, fullgraph=True)
    torch.testing.assert_close(compiled(images), eager(images), atol=1e-4, rtol=1e-4)
    loss = torch.compile(network.train().loss, backend=backend, fullgraph=True)(images, TRUTHS)
    expected = eager.train().loss(images, TRUTHS)
    torch.testing.assert_close(loss, expected)
    ours, theirs = gradient(network, loss), gradient(eager, expected)
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(network.state_dict(), eager.state_dict())
