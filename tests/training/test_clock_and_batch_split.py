from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from darknetpy.model.spec import read_spec
from darknetpy.training.clock import Clock, Milestones
from darknetpy.training.parallel.batch_split import BatchSplit
from project import tiny_cfg


@given(
    st.integers(1, 8), st.integers(1, 5), st.integers(1, 99), st.integers(1, 20), st.integers(1, 30)
)
def test_every_milestone_is_crossed_once(batches_per_step, sync_every, end, every, first):
    clock, crossed = Clock(0, 64, end, batches_per_step, sync_every), []
    while not clock.finished:
        before, clock = clock, clock.advance(clock.steps_in_round)
        crossed += Milestones(first, every).crossed(before.iteration, clock)
    assert crossed == list(range(first, end + 1, every))
    assert end <= clock.iteration < end + batches_per_step


@pytest.fixture(scope="module")
def net(tmp_path_factory):
    path = tmp_path_factory.mktemp("cfg") / "net.cfg"
    path.write_text(tiny_cfg())
    return read_spec(path).net


@given(st.integers(1, 9), st.integers(1, 9), st.integers(1, 8), st.booleans())
def test_replicas_take_each_sample_once_and_have_equal_work(
    net, size, subdivisions, replicas, exact
):
    net = replace(net, mini_batch=size, subdivisions=subdivisions)
    splits = [BatchSplit(net, rank, replicas, 1 if exact else replicas) for rank in range(replicas)]
    shares = [split.indices(1000) for split in splits]
    wanted = range(1000, 1000 + splits[0].batches_per_step * net.batch)
    assert sorted(index for share in shares for index in share) == list(wanted)
    spread = max(map(len, shares)) - min(map(len, shares))
    assert spread <= (0 if not exact else 1 if size >= replicas else size)
