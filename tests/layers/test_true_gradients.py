"""Where Darknet's backward pass is wrong, its forward pass is matched and then differentiated."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from darknetpy.formats.weights import read_weights
from darknetpy.layers.context import Context
from darknetpy.model.module import NetworkModule
from darknetpy.model.spec import read_spec
from darknetpy.ops import convolution
from darknetpy.ops.activations import activate
from support import reference_cases

STEP = 1e-7


def in_double(x, weight, geometry, norm, activation, *_):
    y = F.batch_norm(F.conv2d(x, weight, None, *geometry), None, None, norm.scale, norm.bias, True)
    return activate(y, activation)


@pytest.mark.parametrize(
    "case", reference_cases("train", "quirk_*") + reference_cases("train", "weighted_*")
)
def test_against_finite_differences(case, monkeypatch):
    network = NetworkModule(
        read_spec(case / "model.cfg"), read_weights(case / "start.weights")
    ).train()
    precise = copy.deepcopy(network).double()
    images = torch.tensor(np.load(case / "batches.npz")["images"][0, :2]) / 255
    recorded, heads = np.load(case / "first_iteration.npz"), network.spec.objectives
    deltas = [torch.tensor(recorded[f"head_delta_{head.index}"][:2]) for head in heads]

    def along_deltas(model, x):
        outputs = model.run(x, [head.sources[0] for head in heads], Context())
        for head, output in zip(heads, outputs, strict=True):
            wanted = recorded[f"head_input_{head.index}"][:2]
            np.testing.assert_allclose(output.detach(), wanted, 0, 1e-5 * max(1, abs(wanted).max()))
        return sum((y * delta).sum() for y, delta in zip(outputs, deltas, strict=True))

    along_deltas(network, images).backward()
    monkeypatch.setattr(convolution, "conv_norm_activate", in_double)
    torch.manual_seed(0)
    for (name, ours), moved in zip(network.named_parameters(), precise.parameters(), strict=True):
        direction, start = (
            F.normalize(torch.randn_like(moved), dim=tuple(range(moved.ndim))),
            moved.data,
        )
        values = []
        for step in (STEP, -STEP, 0):
            moved.data = start + step * direction
            values.append(along_deltas(precise, images.double()).item())
        slope = (values[0] - values[1]) / (2 * STEP)
        tolerance = 1e-4 * max(ours.grad.norm().item(), 1)
        assert (ours.grad * direction).sum().item() == pytest.approx(slope, abs=tolerance), name
