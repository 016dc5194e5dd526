"""Values that the readers refuse can still reach a head through the Python API."""

import math

import pytest
import torch

from darknetpy.layers.context import Context
from darknetpy.model.module import NetworkModule
from darknetpy.model.spec import read_spec
from project import tiny_cfg

GOOD = [0.3, 0.6, 0.2, 0.3, 1]


@pytest.fixture(params=["[yolo]\nanchors=8,8\ntruth_thresh=.1", "[region]\nanchors=1,1\nsoftmax=1"])
def delta_for(request, tmp_path, kernels):
    path = tmp_path / "net.cfg"
    path.write_text(tiny_cfg(f"[conv]\nfilters=8\nstride=8\n{request.param}\nclasses=3\n"))
    spec = read_spec(path)
    block, x = NetworkModule(spec).layers[-1], torch.linspace(-1, 1, 128).reshape(1, 8, 4, 4)
    context = Context(input_size=(32, 32), seen=10**6)
    return lambda *rows: spec.last_head.loss(block, context, x, torch.tensor([rows]))[0]


def test_a_centre_at_exactly_one_falls_in_the_last_cell(delta_for):
    moved = delta_for([1.0, 1.0, 0.01, 0.01, 0])[0, :4].abs().sum(0).nonzero()
    assert moved.tolist() == [[3, 3]]


def test_impossible_truths_teach_nothing(delta_for):
    rows = [[0.7, 0.2, 0.2, 0.2, class_id] for class_id in (-1, 3, 1e9, -1e9, math.nan, math.inf)]
    for centre in (math.nan, math.inf, -math.inf, 1e9, -1e9):
        rows += [[centre, 0.2, 0.2, 0.2, 0], [0.7, centre, 0.2, 0.2, 0]]
    expected = delta_for(GOOD)
    for row in rows:
        torch.testing.assert_close(delta_for(row, GOOD), expected, msg=str(row))
