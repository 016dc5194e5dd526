"""Caps on a device's memory, under which a shortage is an exception and not a killed process."""

from __future__ import annotations

import ctypes
import gc
import resource
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import psutil
import torch

from darknetpy.machine import free_memory
from darknetpy.ops.runtime import native
from darknetpy.ops.runtime.precision import GPU_LOCK

# A probe must leave this much of the room unused, for fragmentation and decoded images.
_PROBE_MARGIN = 0.1
_THREAD_STACK = 8 << 20  # counts against the cap on the CPU, though it is hardly touched


class Budget:
    """A cap on torch's allocations on a GPU, or on the process's resident memory on the CPU."""

    def __init__(self, device: torch.device, limit: int | None, sharers: int) -> None:
        """`sharers` is the number of replicas that use the same memory."""
        self.device, self.limit, self.sharers = device, limit, sharers
        self._system_limit = resource.getrlimit(resource.RLIMIT_DATA)

    def describe(self) -> str:
        place = f"GPU {self.device.index}" if self.device.type == "cuda" else "the CPU"
        if self.limit:
            return f"the memory budget of {self.limit / 2**20:.0f} MiB on {place}"
        return f"the free memory of {place}"

    @contextmanager
    def probing(self) -> Iterator[None]:
        gc.collect()
        release_cached(self.device)
        self._cap(self._room(), 1 - _PROBE_MARGIN)
        try:
            yield
        finally:
            self._lift()

    def enforce(self, threads: int) -> None:
        """Apply the user's limit, if any, from now on. `threads` may yet be started."""
        if self.limit:
            release_cached(self.device)
            stacks = 0 if self.device.type == "cuda" else threads * _THREAD_STACK
            self._cap(self.limit - self._used() + stacks, 1)

    def _used(self) -> int:
        if self.device.type == "cuda":
            return torch.cuda.memory_reserved(self.device)
        return psutil.Process().memory_info().rss

    def _room(self) -> int:
        if self.device.type == "cuda":
            # CUDA fails cleanly by itself, so without a limit the whole card may be used.
            total = torch.cuda.get_device_properties(self.device).total_memory
            return (self.limit or 2 * total) - self._used()
        free = free_memory() // self.sharers
        return min(free, self.limit - self._used()) if self.limit else free

    def _cap(self, room: int, share: float) -> None:
        room = int(max(room, 0) * share)
        if self.device.type == "cuda":
            total = torch.cuda.get_device_properties(self.device).total_memory
            fraction = min((self._used() + room) / total, 1.0)
            torch.cuda.set_per_process_memory_fraction(fraction, self.device)
        elif sys.platform == "linux":
            soft, hard = self._system_limit
            cap = psutil.Process().memory_info().data + room - _free_heap()
            if soft == resource.RLIM_INFINITY or cap < soft:
                resource.setrlimit(resource.RLIMIT_DATA, (cap, hard))

    def _lift(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.set_per_process_memory_fraction(1.0, self.device)
        else:
            resource.setrlimit(resource.RLIMIT_DATA, self._system_limit)


def release_cached(device: torch.device) -> None:
    """Hand back what the allocator holds unused, so that the next phase does not add to it."""
    if device.type == "cuda":
        with GPU_LOCK, torch.cuda.device(device):
            torch.cuda.empty_cache()
        return
    if library := native.library():
        library.release_kept_memory()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


class _HeapInfo(ctypes.Structure):
    _fields_ = (
        ("before", ctypes.c_size_t * 8),
        ("free", ctypes.c_size_t),
        ("top", ctypes.c_size_t),
    )


def _free_heap() -> int:
    """Holes in glibc's heap: counted as data already, yet not resident until they are used."""
    if info := getattr(ctypes.CDLL(None), "mallinfo2", None):
        info.restype = _HeapInfo
        return info().free
    return 0
