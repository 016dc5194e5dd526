import re

import numpy as np
import pytest
import torch

from darknetpy.layers.context import Context
from darknetpy.model.module import NetworkModule
from darknetpy.model.spec import read_spec
from support import reference_cases

NUMBER = r"-?nan|-?\d+\.\d+"


@pytest.mark.parametrize("case", reference_cases("loss"))
def test_delta_cost_and_console_line(case, kernels):
    recorded = np.load(case / "io.npz")
    network = NetworkModule(read_spec(case / "model.cfg"))
    head, block = network.spec.last_head, network.layers[-1]
    _, height, width = network.spec.net.shape
    context = Context(input_size=(width, height), seen=int(recorded["seen"]))
    x, truths = torch.tensor(recorded["input"]), torch.tensor(recorded["truth"])

    delta, statistics = head.loss(block, context, x, truths)

    np.testing.assert_allclose(delta, recorded["delta"], rtol=1e-4, atol=1e-5)
    assert float(head.cost(statistics)) == pytest.approx(float(recorded["cost"]), rel=1e-4)
    output = block(x) if recorded["output"].ndim == 4 else block(x).permute(0, 2, 3, 1)
    np.testing.assert_allclose(output[0].flatten(), recorded["output"].ravel(), rtol=0, atol=1e-5)
    line, darknets = head.report(statistics, len(x)).strip(), str(recorded["log"])
    assert re.sub(NUMBER, "#", line) == re.sub(NUMBER, "#", darknets)
    ours, theirs = (np.array(re.findall(NUMBER, text), float) for text in (line, darknets))
    np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)
