"""`-cache`: how much memory a replica may fill with decoded images."""

from __future__ import annotations

import logging

import psutil

from darknetpy import system
from darknetpy.machine import address_space_left, free_memory, usable_cores
from darknetpy.training.memory.budget import Budget

logger = logging.getLogger(__name__)

# Of the memory that training leaves: what `auto` takes, and the most that a given size may.
_AUTO_SHARE, _LARGEST_SHARE = 1 / 3, 0.8
# Each loader thread will map a stack and a heap of its own, which count against `ulimit -v`.
_THREAD_ADDRESSES, _MOST_THREADS = (8 + 64) << 20, 34


def cache_bytes(asked: str | int, budget: Budget) -> int:
    """Return this replica's share of the machine's cache. Call it after the memory probes."""
    if asked == "off":
        return 0
    peak = system.peak_memory()
    released = max(peak - psutil.Process().memory_info().rss, 0)  # each step takes it back
    room = free_memory() // budget.sharers - released
    if budget.limit and budget.device.type == "cpu":
        room = min(room, budget.limit - peak)
    if (left := address_space_left()) is not None:
        threads = _THREAD_ADDRESSES * min(usable_cores() // budget.sharers + 2, _MOST_THREADS)
        room = min(room, left - released - threads)
    if asked == "auto":
        return int(max(room, 0) * _AUTO_SHARE)
    share, most = int(asked) // budget.sharers, int(max(room, 0) * _LARGEST_SHARE)
    if share > most:
        total = most * budget.sharers / 2**20
        logger.warning("-cache is cut to %.0f MiB, since training needs the other memory.", total)
    return min(share, most)
