"""The options of a run, and the ranks that its environment asks for."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import darknetpy
from darknetpy.training.options import TrainOptions
from darknetpy.training.parallel.ranks import RankInfo, torchrun_ranks, under_torchrun
from darknetpy.training.parallel.rendezvous import meet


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
    assert under_torchrun() and torchrun_ranks(gpus) == [RankInfo(3, 4, 1, 2, (gpus or [None])[-1])]


def test_where_rank_counts_machines_each_device_gets_a_replica(environment):
    environment(RANK=1, WORLD_SIZE=2)
    assert torchrun_ranks(["4", "5"]) == [RankInfo(2, 4, 0, 2, "4"), RankInfo(3, 4, 1, 2, "5")]


def test_machines_with_unequal_numbers_of_devices_are_told_so(environment):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        environment(MASTER_ADDR="127.0.0.1", MASTER_PORT=unused.getsockname()[1])
    with ThreadPoolExecutor(2) as pool:
        for meeting in [pool.submit(meet, info) for info in (RankInfo(0, 4), RankInfo(3, 6))]:
            with pytest.raises(darknetpy.DarknetError, match="expects 4 replicas and another 6"):
                meeting.result()


@pytest.mark.parametrize(
    ("variables", "cause"),
    [({"RANK": "one"}, "RANK takes"), ({"RANK": 2}, "RANK below"), ({"LOCAL_RANK": 1}, "-gpus")],
)
def test_an_environment_that_makes_no_sense_is_one_message(environment, variables, cause):
    environment(**{"RANK": 1, "WORLD_SIZE": 2, **variables})
    with pytest.raises(darknetpy.DarknetError, match=cause):
        torchrun_ranks(["0"])
