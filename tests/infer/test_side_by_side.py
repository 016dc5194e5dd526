import threading

import pytest

from darknetpy.infer.side_by_side import map_side_by_side
from darknetpy.machine import compute_threads, threads_limited


def test_items_overlap_share_the_threads_and_keep_their_order():
    second_is_done = threading.Event()

    def work(item):
        if item == 0:
            assert second_is_done.wait(60)
        second_is_done.set()
        return item, compute_threads()

    with threads_limited(6):
        assert list(map_side_by_side(work, range(5), most=2)) == [(i, 3) for i in range(5)]
        assert compute_threads() == 6


def test_one_at_a_time_reads_nothing_ahead():
    asked = []
    with threads_limited(4):
        results = map_side_by_side(str, (asked.append(i) or i for i in range(3)), most=1)
        assert (next(results), asked) == ("0", [0])


def test_a_source_that_fails_first_gives_all_its_results():
    def frames():
        yield from range(5)
        raise OSError("cut short")

    results = []
    with threads_limited(4), pytest.raises(OSError, match="cut short"):
        results.extend(map_side_by_side(abs, frames()))
    assert results == list(range(5))
