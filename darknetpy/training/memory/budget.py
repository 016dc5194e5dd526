"""Caps on a device's memory, under which a shortage is an exception and not a killed process."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

import psutil
import torch

from darknetpy import system
from darknetpy.machine import free_memory, return_freed_memory
from darknetpy.ops.cuda.allocator import keep_large_blocks_whole
from darknetpy.ops.runtime import native
from darknetpy.ops.runtime.precision import GPU_LOCK
from darknetpy.training.parallel.replicas import Replicas

# The share of the room that a trial must leave unused: for fragmentation, and on a CPU for the
# decoded images too.
_TRIAL_MARGINS = {"cuda": 0.05, "cpu": 0.1}
# Of a card's free memory, what torch never gets: CUDA's own graphs and kernels take some.
_CARD_RESERVE = 128 << 20
_THREAD_STACK = 8 << 20  # counts against the cap on the CPU, though it is hardly touched


class Budget:
    """A cap on torch's allocations on a GPU, or on the process's resident memory on the CPU.

    A GPU is always capped below its free memory, since WSL's driver would hand out RAM in place
    of failing, and training would crawl. Every replica must call `probing` and `enforce`.
    """

    def __init__(self, device: torch.device, limit: int | None, replicas: Replicas) -> None:
        self.device, self.limit, self.replicas = device, limit, replicas
        self.sharers = replicas.local_count  # of the machine's RAM
        self._trial_room = 0

    def describe(self) -> str:
        place = f"GPU {self.device.index}" if self.device.type == "cuda" else "the CPU"
        if self.limit:
            return f"the memory budget of {self.limit / 2**20:.0f} MiB on {place}"
        return f"the free memory of {place}"

    @contextmanager
    def probing(self) -> Iterator[None]:
        """Cap the memory at a margin below the room, starting from empty caches."""
        if self.device.type == "cuda":
            keep_large_blocks_whole()
        self._trial_room = int(self._room() * (1 - _TRIAL_MARGINS[self.device.type]))
        self._cap(self._trial_room)
        try:
            yield
        finally:
            self._lift()

    def enforce(self, threads: int) -> None:
        """Apply the run's cap from now on. `threads` may yet be started."""
        room = self._room()
        if self.device.type == "cuda":
            # What another program holds for a moment must not take away what the trial had.
            self._cap(max(room, self._trial_room))
        elif self.limit:
            self._cap(max(self.limit - self._used() + threads * _THREAD_STACK, 0))

    def _used(self) -> int:
        if self.device.type == "cuda":
            return torch.cuda.memory_reserved(self.device)
        return psutil.Process().memory_info().rss

    def _room(self) -> int:
        """Return the bytes that this replica may add. It is measured while all are at rest."""
        release_cached(self.device)
        self.replicas.barrier()
        # A Jetson's memory is the machine's, and CUDA counts its page cache as used.
        if self.device.type == "cpu" or torch.cuda.get_device_properties(self.device).is_integrated:
            free = free_memory() // self.sharers
        else:
            free = torch.cuda.mem_get_info(self.device)[0] // self.replicas.on_this_card
            free -= _CARD_RESERVE
        self.replicas.barrier()
        return max(min(free, self.limit - self._used()) if self.limit else free, 0)

    def _cap(self, room: int) -> None:
        if self.device.type == "cuda":
            total = torch.cuda.get_device_properties(self.device).total_memory
            fraction = min((self._used() + room) / total, 1.0)
            torch.cuda.set_per_process_memory_fraction(fraction, self.device)
        else:
            system.limit_memory(room)

    def _lift(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.set_per_process_memory_fraction(1.0, self.device)
        else:
            system.limit_memory(None)


def release_cached(device: torch.device) -> None:
    """Hand back what the allocator holds unused, so that the next phase does not add to it."""
    with GPU_LOCK:  # a collection on the scorer's thread must not free anything during a capture
        gc.collect()
    if device.type == "cuda":
        with GPU_LOCK, torch.cuda.device(device):
            torch.cuda.empty_cache()
        return
    if library := native.library():
        library.release_kept_memory()
    return_freed_memory()
