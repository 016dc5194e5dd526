import json

import numpy as np
import pytest
import torch

from darknetpy.data.stream import Batch
from darknetpy.formats.weights import read_weights
from darknetpy.model.module import NetworkModule
from darknetpy.model.spec import read_spec
from darknetpy.training.clock import Clock
from darknetpy.training.parallel.replicas import RankInfo, Replicas
from darknetpy.training.parallel.sync import WeightAveraging
from darknetpy.training.step.flat import FlatWeights
from darknetpy.training.step.optimiser import Optimiser
from darknetpy.training.step.step import Step
from project import tiny_cfg
from support import SHARED, needs_shared, reference_cases

CASES = [
    case
    for case in reference_cases("train")
    # Darknet's backward pass is wrong in the last two kinds, so only their first loss can match.
    if not case.id.startswith(("schedule", "quirk_", "weighted_shortcut"))
]
WRONG_BACKWARD = reference_cases("train", "quirk_*") + reference_cases("train", "weighted_*")


def train(case):
    """Yields the network, loss and rate after each recorded batch."""
    spec = read_spec(case / "model.cfg")
    network, net = NetworkModule(spec, read_weights(case / "start.weights")).train(), spec.net
    step = Step(
        network, Optimiser(FlatWeights(network), net), WeightAveraging(Replicas(RankInfo())), net, 0
    )
    clock = Clock(network.seen, net.batch, net.schedule.max_batches)
    recorded = np.load(case / "batches.npz")
    for images, truths in zip(recorded["images"], recorded["truth"], strict=True):
        batch = Batch(torch.tensor(images).permute(0, 2, 3, 1).contiguous(), torch.tensor(truths))
        rate = net.schedule.rate(clock.iteration + 1, 0)
        statistics = step(batch, clock, rate)
        clock = clock.advance()
        costs = [one.cost(statistics[:, i]).sum() for i, one in enumerate(spec.objectives)]
        yield network, float(sum(costs)) / len(costs) / net.batch, rate


def assert_weights_match(network, case, name):
    start, wanted = read_weights(case / "start.weights"), read_weights(case / name)
    assert network.seen == wanted.seen
    at = 0
    for number, array in enumerate(network.stored_arrays()):
        own = slice(at, at := at + array.size)
        change = np.abs(wanted.values[own] - start.values[own]).max()
        np.testing.assert_allclose(
            array.ravel(), wanted.values[own], 0, 1e-6 + 1e-3 * change, err_msg=f"array {number}"
        )
    assert at == wanted.values.size


@pytest.mark.parametrize("case", CASES)
def test_losses_rates_and_weights_of_eight_iterations(case, kernels):
    log = json.loads((case / "log.json").read_text())
    for index, (network, loss, rate) in enumerate(train(case)):
        assert loss == pytest.approx(log["loss"][index], rel=1e-4)
        assert rate == pytest.approx(log["rate"][index], rel=1e-4, abs=1e-9)
        if index in (0, 7):
            assert_weights_match(network, case, f"after_{index + 1}.weights")
    assert index == 7


@pytest.mark.parametrize("case", WRONG_BACKWARD)
def test_first_loss_where_darknets_backward_is_wrong(case, kernels):
    _, loss, _ = next(train(case))
    assert loss == pytest.approx(json.loads((case / "log.json").read_text())["loss"][0], rel=1e-4)


@needs_shared
def test_every_rate_policy(tmp_path):
    recorded = json.loads((SHARED / "reference/train/schedule.json").read_text())
    layers = tiny_cfg().split("\n\n", 1)[1]
    for name, case in recorded["cases"].items():
        keys = "".join(f"{key}={value}\n" for key, value in case["net"].items())
        (tmp_path / "net.cfg").write_text(f"[net]\nwidth=32\nheight=32\nchannels=3\n{keys}{layers}")
        schedule = read_spec(tmp_path / "net.cfg").net.schedule
        rates = [schedule.rate(iteration, 0) for iteration in recorded["iterations"]]
        np.testing.assert_allclose(rates, case["rate"], rtol=1e-4, atol=1e-9, err_msg=name)
