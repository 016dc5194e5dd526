"""Works on several images at once, which keeps a CPU's cores busier than sharing each layer."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from typing import TypeVar

from darknetpy.machine import compute_threads, threads_limited

Item = TypeVar("Item")
Result = TypeVar("Result")

MOST_AT_ONCE = 8  # each has its own arena and decoded image


def map_side_by_side(
    work: Callable[[Item], Result], items: Iterable[Item], most: int = MOST_AT_ONCE
) -> Generator[Result, None, None]:
    """`map(work, items)`, in order, with the threads divided among up to `most` items."""
    threads = compute_threads()
    if (workers := min(most, threads, MOST_AT_ONCE)) <= 1:
        yield from map(work, items)
        return
    from darknetpy.data.prefetch import prefetch

    failures: list[Exception] = []

    def until_failure() -> Iterator[Item]:
        """A video that breaks off still gives the results of its earlier frames."""
        try:
            yield from items
        except Exception as error:
            failures.append(error)

    def work_on_share(item: Item) -> Result:
        with threads_limited(threads // workers):
            return work(item)

    with closing(prefetch(work_on_share, until_failure(), workers, workers + 1)) as results:
        yield from results
    if failures:
        raise failures[0]
