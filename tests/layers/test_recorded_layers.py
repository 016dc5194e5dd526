import numpy as np
import pytest
import torch

from darknetpy.formats.weights import read_weights
from darknetpy.infer.plan import compile
from darknetpy.layers.context import Context
from darknetpy.layers.region import Region
from darknetpy.model.module import NetworkModule
from darknetpy.model.spec import read_spec
from darknetpy.ops.nms import nms
from support import reference_cases

NMS_EXPONENTS = {"nms_default": -1.0, "nms_greedynms": 0.6, "nms_diounms": 0.9}


def load(case):
    network = NetworkModule(
        read_spec(case / "model.cfg"), read_weights(case / "model.weights")
    ).eval()
    recorded = np.load(case / "io.npz")
    return network, torch.tensor(recorded["input"]), recorded


def assert_close(ours, theirs, name):
    tolerance = 1e-5 * max(1, np.abs(theirs).max())
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance, err_msg=name)


@pytest.mark.parametrize("case", reference_cases("layers"))
@torch.no_grad()
def test_every_layers_output(case, kernels, caplog):
    network, images, recorded = load(case)
    indices = [int(name[4:]) for name in recorded if name.startswith("out_")]
    assert indices and "unknown key" not in caplog.text
    planned = compile(network.to_model(), indices)(images.numpy())
    outputs = [*network.run(images, indices, Context()), *map(torch.tensor, planned)]
    for index, output in zip(2 * indices, outputs, strict=True):
        layer, wanted = network.spec.layers[index], recorded[f"out_{index}"]
        assert output.shape[1:] == layer.shape
        output = output.permute(0, 2, 3, 1) if isinstance(layer, Region) else output
        assert wanted.ndim != 4 or output.shape == wanted.shape
        assert_close(output.reshape(wanted.shape), wanted, f"layer {index}")


@pytest.mark.parametrize(
    "case", reference_cases("layers", "*yolo*") + reference_cases("layers", "region*")
)
@torch.no_grad()
def test_boxes_and_their_suppression(case, kernels):
    network, images, recorded = load(case)
    context = Context(input_size=(images.shape[3], images.shape[2]))
    frames = torch.tensor([[0.0, 0, 1, 1]])
    heads = zip(network.spec.heads, network(images[:1]), strict=True)
    rows = torch.cat(
        [one.decode(network.layers[one.index], context, x, frames, 0.1) for one, x in heads], 1
    )
    rows = rows[:, rows[0, :, 4] > 0]
    assert_close(rows[0], recorded["boxes"], "boxes")
    for name, exponent in NMS_EXPONENTS.items():
        assert_close(nms(rows, 0.45, exponent)[0], recorded[name], name)
