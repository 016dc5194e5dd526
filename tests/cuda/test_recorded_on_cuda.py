"""The CUDA heads against the deltas and costs that Darknet recorded."""

import numpy as np
import pytest
import torch

from darknetpy.layers.context import Context
from darknetpy.model.module import NetworkModule
from darknetpy.model.spec import read_spec
from support import recordings


def test_every_recorded_loss(gpu_with_kernels):
    cases = sorted(recordings("loss").iterdir())
    assert cases
    for case in cases:
        with np.load(case / "io.npz") as file:
            recorded = dict(file)
        network = NetworkModule(read_spec(case / "model.cfg")).to(gpu_with_kernels)
        head, (_, height, width) = network.spec.last_head, network.spec.net.shape
        inputs = (torch.tensor(recorded[key]).to(network.device) for key in ("input", "truth"))
        context = Context((width, height), seen=int(recorded["seen"]))
        delta, sums = head.loss(network.layers[-1], context, *inputs)
        np.testing.assert_allclose(delta.cpu(), recorded["delta"], 1e-4, 1e-5, err_msg=case.name)
        assert float(head.cost(sums)) == pytest.approx(recorded["cost"], rel=1e-4), case.name
