"""What must hold for each layer and option: its shape, its gradient, and no reads by the host."""

import pytest
import torch
from nets import network_of

from darknetpy.formats.weights import read_weights, write_weights
from darknetpy.layers.base import ACTIVATIONS
from darknetpy.layers.context import Context
from darknetpy.layers.table import LAYERS
from darknetpy.model.module import NetworkModule
from darknetpy.ops import activations

STEM = "conv filters=4 size=3 pad=1 activation=tanh"
SMOOTH = [
    *(f"activation activation={name}" for name in ACTIVATIONS),
    "avgpool",
    "connected output=3",
    "conv filters=4 size=3 stride_x=2 dilation=2 pad=1 groups=2",
    "conv filters=2 size=3 stride=2 pad=1 antialiasing=1",
    "conv filters=2 size=3 flipped=1",
    "conv filters=5 coordconv=1",
    "conv filters=4 | conv filters=4 share_index=-1 activation=swish",
    "crop crop_width=5 crop_height=4",
    "empty",
    "implicit filters=4 | scale_channels from=0",
    "local filters=2 size=3 stride=2 pad=1",
    "local_avgpool size=3 stride=2",
    "maxpool size=3 stride=2",
    "maxpool size=2 stride=2 antialiasing=2",
    "maxpool maxpool_depth=1 out_channels=3",
    "maxpool size=3 maxpool_zero_nonmax=1",
    "normalization size=3 alpha=0.1",
    "reorg stride=2",
    "reorg stride=2 reverse=1",
    "reorg extra=2",
    "reorg3d stride=2",
    "conv filters=20 | reorg3d stride=2 reverse=1",
    "route layers=0,0 groups=2 group_id=1",
    "conv filters=4 | sam from=0",
    "conv filters=1 | scale_channels from=0 scale_wh=1",
    "conv filters=6 stride=2 | shortcut from=0",
    "upsample | shortcut from=0",
    "conv filters=4 | shortcut from=0 weights_type=per_channel weights_normalization=relu",
    "conv filters=3 | shortcut from=0,1 weights_type=per_feature weights_normalization=softmax",
    "upsample stride=-2 scale=0.5",
]
OTHERS = [
    "batchnorm",
    "connected output=3 batch_normalize=1",
    "conv filters=2 batch_normalize=1 activation=gelu",
    "conv filters=2 binary=1",
    "conv filters=2 size=3 xnor=1",
    "cost",
    "crop crop_width=5 crop_height=4 flip=1 angle=9 exposure=1.5 saturation=1.5 shift=0.1",
    "dropout",
    "dropout dropblock=1",
    "softmax groups=2 temperature=2",
    "softmax spatial=1",
    "conv filters=6 | yolo classes=1",
    "conv filters=6 | region classes=1 softmax=1",
    "conv filters=10 | Gaussian_yolo classes=1",
    "connected output=24 | detection classes=1 side=2 coords=4",
]


def last_output(network, images):
    return network.run(images, [len(network.layers) - 1], Context())[0]


def test_no_layer_or_activation_is_left_out():
    named = {layer.split()[0].lower() for case in SMOOTH + OTHERS for layer in case.split("|")}
    assert named >= LAYERS.keys() - {"convolutional"}
    assert set(ACTIVATIONS) == activations.ACTIVATIONS.keys()


@pytest.mark.parametrize("layers", SMOOTH + OTHERS)
def test_shape_saving_and_the_fast_plan(layers, tmp_path, caplog):
    network = network_of(tmp_path, f"{STEM} | {layers}")
    assert "unknown key" not in caplog.text
    images = torch.rand(2, 3, 6, 8)
    output = last_output(network, images)
    assert output.shape == (2, *network.spec.layers[-1].shape) and output.isfinite().all()
    assert len(list(network.spec.table())) == len(network.layers) + 2

    network.save_weights(tmp_path / "net.weights")
    again = NetworkModule(network.spec, read_weights(tmp_path / "net.weights")).eval()
    assert torch.equal(last_output(again, images), output)
    write_weights(tmp_path / "model.weights", 0, network.to_model().stored_arrays())
    assert (tmp_path / "model.weights").read_bytes() == (tmp_path / "net.weights").read_bytes()
    torch.testing.assert_close(
        network.for_inference()(images), network(images), rtol=1e-4, atol=1e-5
    )


@pytest.mark.parametrize("layers", SMOOTH)
def test_the_gradient_is_the_true_one(layers, tmp_path):
    network = network_of(tmp_path, f"{STEM} | {layers}").double()
    names, values = zip(*network.named_parameters(), strict=True)

    def output(images, *values):
        return torch.func.functional_call(network, dict(zip(names, values, strict=True)), images)[0]

    images = torch.rand(2, 3, 6, 8, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(output, (images, *values), fast_mode=True)


@pytest.mark.parametrize("layers", SMOOTH + OTHERS)
def test_training_reads_no_value_on_the_host(layers, tmp_path):
    network = network_of(tmp_path, f"{STEM} | {layers}").train().to("meta")
    output = last_output(network, torch.empty(2, 3, 6, 8, device="meta"))
    output.sum().backward()
    assert network.blocks[0].weight.grad.shape == (4, 3, 3, 3)


@pytest.mark.slow
@pytest.mark.parametrize("layers", SMOOTH + OTHERS)
def test_torch_compile_traces_it_whole(layers, tmp_path):
    network = network_of(tmp_path, f"{STEM} | {layers}")
    images = torch.rand(2, 3, 6, 8)
    for training in (False, True):
        torch.compiler.reset()
        traced = torch.compile(network.train(training), backend="eager", fullgraph=True)
        outputs = []
        for function in (traced, network):
            torch.manual_seed(1)
            outputs.append(function(images))
        if training and layers == "dropout":  # whose kernel draws another mask than torch does
            (first,), (second,) = outputs
            kept = (first != 0) & (second != 0)
            assert 0.5 < kept.float().mean() < 0.8
            outputs = first[kept], second[kept]
        torch.testing.assert_close(*outputs, rtol=1e-4, atol=1e-5)
