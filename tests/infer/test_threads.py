"""The plan's own threads: the same bits on any number, asleep when idle, and safe to fork."""

import multiprocessing
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from nets import network_of

from darknetpy.infer.plan import compile
from darknetpy.ops.support import tuned_library

LAYERS = "conv filters=32 size=3 pad=1 | conv filters=48 size=3 pad=1 | maxpool size=2 | conv"
IMAGES = np.random.default_rng(0).random((5, 3, 40, 56), np.float32)


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Returns a function that runs a plan on a given number of threads."""
    if not tuned_library():
        pytest.skip("there are no tuned kernels for this CPU")
    plan = compile(network_of(tmp_path, LAYERS, IMAGES.shape[1:]).to_model())

    def on_threads(threads, images=IMAGES):
        monkeypatch.setattr("darknetpy.infer.backends.cpu.compute_threads", lambda: threads)
        return plan(images)[0]

    return on_threads


def test_more_threads_than_cores_or_tasks_change_no_bit(run):
    expected = run(1)
    for threads in (2, 3, 11):
        for _ in range(5):
            np.testing.assert_array_equal(run(threads), expected)


def test_callers_at_once_each_get_their_own_result(run):
    expected = run(1)
    with ThreadPoolExecutor(4) as callers:
        found = list(callers.map(lambda i: run(3, IMAGES[i % 5, None])[0], range(40)))
    np.testing.assert_array_equal(found, np.tile(expected, (8, 1, 1, 1)))


def test_threads_are_used_again_and_sleep_when_idle(run):
    def threads():
        return {thread.id for thread in psutil.Process().threads()}

    before = threads()
    run(13)  # a number that no other test has left threads for
    helpers = threads() - before
    assert len(helpers) == 12
    run(13)
    assert threads() - before == helpers
    deadline = time.monotonic() + 120
    while psutil.LINUX and {psutil.Process(one).status() for one in helpers} != {"sleeping"}:
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_starts_threads_of_its_own(run):
    expected = run(3)

    def in_child():
        np.testing.assert_array_equal(run(3), expected)
        assert psutil.Process().num_threads() == 3

    child = multiprocessing.get_context("fork").Process(target=in_child, daemon=True)
    child.start()
    child.join(240)
    assert child.exitcode == 0
