"""The options of a run, and the ranks that its environment asks for."""

import sys

import pytest
import torch

import darknetpy
from darknetpy.training.launcher.launch import launch
from darknetpy.training.options import TrainOptions
from darknetpy.training.parallel.ranks import RankInfo, torchrun_rank, under_torchrun


def test_options_take_pythons_own_values_and_text_alike():
    ours = TrainOptions("a", "b", memory_budget=8 * 2**30, gpus=[torch.device("cuda:0"), 1])
    assert ours == TrainOptions("a", "b", memory_budget="8G", gpus="cuda:0,1")
    assert (ours.memory_budget, ours.gpus) == (8 * 2**30, ["0", "1"])


@pytest.mark.parametrize(
    "wrong",
    [
        {"seed": 1.5},
        {"gpus": "tpu"},
        {"memory_budget": 8},
        {"overrides": "batch=8"},
        {"weights": 3},
        {"map": "yes"},
        {"callback": 1},
        {"recipe": "slow"},
    ],
    ids=str,
)
def test_a_wrong_argument_is_named_as_a_keyword(wrong):
    with pytest.raises(darknetpy.DarknetError, match=f"^{next(iter(wrong))} takes"):
        darknetpy.train("obj.data", "net.cfg", **wrong)


@pytest.fixture
def environment(monkeypatch):
    def set_all(**variables):
        for name, value in {"MASTER_ADDR": "localhost", "MASTER_PORT": 1, **variables}.items():
            monkeypatch.setenv(name, str(value))

    return set_all


@pytest.mark.parametrize("gpus", [[], ["cpu"], ["0", "1"]], ids=str)
def test_the_count_of_local_ranks_may_be_left_out(environment, gpus):
    environment(RANK=3, WORLD_SIZE=4, LOCAL_RANK=1)
    assert under_torchrun() and torchrun_rank(gpus) == RankInfo(3, 4, 1, 2, (gpus or [None])[-1])


@pytest.mark.parametrize(
    ("variables", "cause"),
    [({"RANK": "one"}, "RANK takes"), ({"RANK": 2}, "RANK below"), ({"LOCAL_RANK": 1}, "-gpus")],
)
def test_an_environment_that_makes_no_sense_is_one_message(environment, variables, cause):
    environment(**{"RANK": 1, "WORLD_SIZE": 2, **variables})
    with pytest.raises(darknetpy.DarknetError, match=cause):
        torchrun_rank(["0"])


def test_windows_is_told_to_use_wsl(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(darknetpy.DarknetError, match="WSL"):
        launch(TrainOptions("a", "b"), [])
