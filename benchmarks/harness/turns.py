"""Contenders that each live in a process of their own, and are timed in turns.

Taking turns spreads a machine's changes of speed over all of them, and a process each keeps one's
thread pool and allocator from hindering another's.
"""

from __future__ import annotations

import functools
import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any

Timer = Callable[[float], list[float]]  # runs for about so many seconds, and gives each run's

_SETTLE = 0.05  # seconds for the last contender's threads to stop spinning
_work: Callable[[], Any]  # of the contender in this process


def _prepare(make: Callable[..., Callable[[], Any]], *arguments: Any) -> Any:
    global _work
    _work = make(*arguments)
    return _work()


def _time_prepared(seconds: float) -> list[float]:
    return time_calls(_work, seconds)


def time_calls(work: Callable[[], Any], seconds: float) -> list[float]:
    times: list[float] = []
    while sum(times) < seconds:
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return times


@contextmanager
def contender(
    make: Callable[..., Callable[[], Any]], *arguments: Any
) -> Iterator[tuple[Any, Timer]]:
    """Calls `make` in a new process. Gives the first result of the work it returns, and a timer."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:

        def call(*job: Any) -> Any:
            return process.submit(*job).result()

        yield call(_prepare, make, *arguments), functools.partial(call, _time_prepared)


def take_turns(timers: Mapping[str, Timer], rounds: int, seconds: float) -> dict[str, float]:
    """The median seconds of each one's runs."""
    times: dict[str, list[float]] = {name: [] for name in timers}
    for _ in range(rounds):
        for name, timer in timers.items():
            time.sleep(_SETTLE)
            times[name] += timer(seconds)
    return {name: statistics.median(own) for name, own in times.items()}
