"""Every cfg of AlexeyAB's and pjreddie's Darknet, and every trained model at hand."""

import contextlib

import pytest
import torch

import darknetpy
from darknetpy.errors import DarknetError
from darknetpy.model.module import NetworkModule
from darknetpy.model.spec import read_spec
from darknetpy.paths import shipped
from darknetpy.training.step.flat import FlatWeights
from darknetpy.training.step.optimiser import Optimiser
from support import ROOT, SHARED, needs_shared

pytestmark = needs_shared

CFGS = sorted((SHARED / "data/cfg").rglob("*.cfg"))
REFUSED = {
    "crnn.train", "gru", "lstm.train", "rnn", "rnn.train", "yolov3-tiny_occlusion_track",
    "yolov4-tiny_contrastive",
}  # fmt: skip
LOADING = [path for path in CFGS if path.stem not in REFUSED]


def name_of(path):
    return f"{path.parent.name}/{path.stem}"


@pytest.fixture(scope="module")
def first_of_each_architecture():
    def outline(spec):
        return tuple(
            (
                type(one),
                one.sources,
                one.shape.channels,
                getattr(one, "activation", ""),
                one.is_plain,
            )
            for one in spec.layers
        )

    return {outline(read_spec(path)): path for path in reversed(LOADING)}.values()


def test_all_load_but_the_recurrent_and_contrastive_ones_as_the_manual_says(caplog):
    for path in LOADING:
        read_spec(path).refuse_untrainable()
    assert "unknown key" not in caplog.text
    for path in set(CFGS) - set(LOADING):
        with pytest.raises(DarknetError, match=r"cfg:\d+: \[\w+\] is a .*does not support"):
            read_spec(path)
    manual = (ROOT / "docs/models.md").read_text()
    assert f"{len(LOADING)} of the {len(CFGS)}" in manual
    assert all(f"`{name}.cfg`" in manual for name in REFUSED)


@pytest.mark.parametrize("weights", sorted(SHARED.glob("data/weights/*/*.weights")), ids=name_of)
def test_a_trained_model_runs(weights):
    loaded = []
    for cfg in list(weights.parent.glob("*.cfg")) or [shipped("cfg") / f"{weights.stem}.cfg"]:
        with contextlib.suppress(DarknetError):
            loaded.append(darknetpy.load(cfg, weights, "cpu"))
    (network,) = loaded
    outputs = network.for_inference()(torch.rand(1, *network.spec.net.shape))
    assert outputs and all(output.isfinite().all() and output.std() > 0 for output in outputs)


def at_a_small_size(spec):
    for side in (64, 128):
        with contextlib.suppress(DarknetError):
            if side < spec.net.shape.width:
                return spec.resized(side, side)
    return spec


@pytest.mark.slow
@pytest.mark.parametrize("path", LOADING, ids=name_of)
def test_an_architecture_trains_a_step(path, first_of_each_architecture):
    if path not in first_of_each_architecture:
        pytest.skip("another cfg has the same architecture")
    torch.manual_seed(0)
    spec = at_a_small_size(read_spec(path))
    if sum(spec.stored_values()) > 20e6:
        pytest.skip("a network of this size takes too long")
    network = NetworkModule(spec).train()
    network.seen = 10**6 * spec.net.batch  # past any timed `stopbackward`
    for name, buffer in network.named_buffers():
        if name.endswith("rolling_variance"):
            buffer.fill_(1)  # frozen layers divide by it, and count on trained weights for it
    flat = FlatWeights(network)
    images = torch.rand(2, *spec.net.shape)
    if spec.heads:
        truths = torch.tensor([[[0.4, 0.6, 0.3, 0.5, 0]], [[0.7, 0.3, 0.1, 0.1, 0]]])
    else:
        truths = torch.eye(2, spec.layers[-1].shape.values)

    # A bare backbone has no loss of its own.
    loss = network.loss(images, truths) if spec.objectives else network(images)[0].square().mean()
    loss.backward()

    assert loss.isfinite() and flat.gradient.isfinite().all()
    # A layer with `stopbackward=1` only decays.
    start = max((one.index + 1 for one in spec.layers if one.training.stopbackward == 1), default=0)
    learning = network.layers[start:].parameters()
    first = next(tensor for tensor in learning if tensor.requires_grad and tensor.ndim > 1)
    assert first.grad.any(), "the gradient does not reach the first layer that learns"
    before = first.detach().clone()
    Optimiser(flat, spec.net).update(0.1, 10**6)
    assert not torch.equal(first, before) and flat.values.isfinite().all()
