"""Replays repeated GPU work as a CUDA graph, once the graph has given the plain run's result.

There is a graph for each size of input. They never run at once, so they share one pool of memory,
which is about what the largest needs. Whatever goes wrong, the plain run takes over and a warning
says why.
"""

from __future__ import annotations

import gc
import logging
import os
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor

from darknetpy.ops.cuda.host_watch import HostWatch
from darknetpy.ops.runtime.precision import GPU_LOCK

logger = logging.getLogger(__name__)

Work = Callable[..., list[Tensor]]

PLAIN_RUNS = 2  # of the same work, before it is recorded; they also choose algorithms
# A service may be asked for ever new thresholds. Past these counts, all is begun afresh.
_MOST_KINDS, _MOST_GRAPHS = 256, 32
# Of the norm. The kernels are the same, but cuDNN's backward sums have no fixed order.
_TOLERANCE = 0.02


def has_graphs(device: torch.device) -> bool:
    return device.type == "cuda" and os.environ.get("DARKNETPY_GRAPHS") != "off"


class _Unfit(Exception):
    """Why the work cannot be replayed."""


class CudaGraphRunner:
    """Runs work eagerly, and then as a CUDA graph. `state` lists all that it changes in place.

    Give `spare_bytes` for work that may fill the card. So much then stays free beside the graphs,
    and they are dropped before any plain run, which cannot use their memory.
    """

    _running = False  # under GPU_LOCK: work within other work belongs to the outer one's graph

    def __init__(
        self, what: str, device: torch.device, state: Sequence[Tensor] = (), spare_bytes: int = 0
    ) -> None:
        self.what, self.device, self.state, self.spare_bytes = what, device, state, spare_bytes
        self.enabled = has_graphs(device)
        self.replays = self.captures = 0
        self._stream = torch.cuda.Stream(device) if self.enabled else None
        self._pool: _Pool | None = None
        self._runs: Counter[Hashable] = Counter()
        # With the thread that proved it: in another, cuDNN would search again while recording.
        self._proven: dict[Hashable, threading.Thread] = {}
        self._too_large: set[Hashable] = set()

    @property
    def graphs(self) -> int:
        """How many are held."""
        return len(self._pool.recordings) if self._pool else 0

    def __call__(self, key: Hashable, work: Work, *inputs: Tensor) -> list[Tensor]:
        """`key` must hold all that steers the work on the host, besides the inputs' shapes."""
        if not self.enabled:
            return work(*inputs)
        with GPU_LOCK, torch.cuda.device(self.device):
            if CudaGraphRunner._running or torch.cuda.is_current_stream_capturing():
                return work(*inputs)
            CudaGraphRunner._running = True
            try:
                return self._run((key, *((x.shape, x.dtype) for x in inputs)), work, inputs)
            finally:
                CudaGraphRunner._running = False

    def release(self) -> None:
        """Give the graphs' memory back. They are recorded again when the work goes on."""
        with GPU_LOCK:
            if self._pool:
                self._pool.finished.synchronize()
                self._pool = None
                torch.cuda.empty_cache()

    def _run(self, key: Hashable, work: Work, inputs: Sequence[Tensor]) -> list[Tensor]:
        if key not in self._runs and len(self._runs) == _MOST_KINDS:
            self.release()
            for known in (self._runs, self._proven, self._too_large):
                known.clear()
        self._runs[key] += 1
        thread = threading.current_thread()
        while self.enabled and self._proven.get(key) is thread and not self._holds(key):
            with self._giving_way(key):
                self._record(key, work, inputs, self.spare_bytes)
        if self._pool and self._holds(key):
            self.replays += 1
            return self._pool.replay(key, inputs)
        if self.spare_bytes:
            self.release()
        if self.enabled and self._runs[key] > PLAIN_RUNS and key not in self._too_large:
            return self._validate(key, work, inputs)
        return work(*inputs)

    def _holds(self, key: Hashable) -> bool:
        return self._pool is not None and key in self._pool.recordings

    def _validate(self, key: Hashable, work: Work, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Does the work eagerly and then as a graph. Only the plain run's effects remain."""
        before: _Snapshot | None = None
        after: _Snapshot | None
        with self._giving_way(key):
            before = _Snapshot(self.state, self.device)
        if before is None:
            return work(*inputs)
        try:
            with self._side_stream(), HostWatch(self.device) as watch:
                results = work(*inputs)
            after = _Snapshot(self.state, self.device)
        except torch.OutOfMemoryError:  # perhaps only because of the snapshots
            after = None
        if after is None:
            before.restore()
            del before
            self._give_way(key, None)
            return work(*inputs)
        with self._giving_way(key):
            if watch.found:
                raise _Unfit(f"{watch.found[0]} makes the GPU wait for the host")
            spare = self.spare_bytes - 2 * sum(tensor.nbytes for tensor in self.state)
            pool = self._record(key, work, inputs, max(spare, 0))
            before.restore()
            pairs = zip(pool.replay(key, inputs), results, strict=True)
            verdicts = [_is_small(ours.sub_(plain), plain.clone()) for ours, plain in pairs]
            for now, then, start in zip(self.state, after.values, before.values, strict=True):
                verdicts.append(_is_small(now.sub_(then), start.sub_(then)))
            if not torch.stack(verdicts).all():
                raise _Unfit("the graph's result differs from the plain run's")
            self._proven[key] = threading.current_thread()
        after.restore()
        return results

    def _record(self, key: Hashable, work: Work, inputs: Sequence[Tensor], spare: int) -> _Pool:
        size = sum(x.nbytes for x in inputs)
        # Smaller work fits into a larger one's blocks. The other way round the pool would double.
        if self._pool and (size > self._pool.size or self.graphs == _MOST_GRAPHS):
            self.release()
        pool = self._pool = self._pool or _Pool(size)
        slots = pool.slots_for(inputs)
        torch.cuda.empty_cache()
        kept_free = torch.empty(spare, dtype=torch.uint8, device=self.device)
        graph = torch.cuda.CUDAGraph()
        with self._side_stream(), _capturing(graph, pool.handle, self.device):
            results = work(*slots)
        del kept_free
        pool.recordings[key] = graph, slots, results
        self.captures += 1
        return pool

    @contextmanager
    def _side_stream(self) -> Iterator[None]:
        """Run the block on our own stream, with nothing in flight and the caches emptied.

        Streams share no cached memory.
        """
        assert self._stream
        torch.cuda.current_stream().synchronize()
        torch.cuda.empty_cache()
        try:
            with torch.cuda.stream(self._stream):
                yield
        finally:
            self._stream.synchronize()

    @contextmanager
    def _giving_way(self, key: Hashable) -> Iterator[None]:
        others = self.graphs
        fault: str | None
        try:
            yield
            return
        except torch.OutOfMemoryError:
            fault = None
        except Exception as error:
            fault = (str(error) or repr(error)).partition("\n")[0]
        if fault is None and others:  # it gets another try, with the memory to itself
            self.release()
        else:
            self._give_way(key, fault)

    def _give_way(self, key: Hashable, fault: str | None) -> None:
        """Fall back to plain runs: always after a `fault`, else for work that is too large."""
        if fault:
            self.enabled = False
            why = f"from now on, because {fault}"
        else:
            self._proven.pop(key, None)
            self._too_large.add(key)
            why = "at this size, because a graph does not fit in the memory"
        logger.warning("%s runs without CUDA graphs, and so more slowly, %s.", self.what, why)
        self.release()
        gc.collect()
        torch.cuda.empty_cache()


class _Snapshot:
    """Copies, on the device, of some tensors and of its random state."""

    def __init__(self, tensors: Sequence[Tensor], device: torch.device) -> None:
        self.tensors, self.device = tensors, device
        self.values = [tensor.clone() for tensor in tensors]
        self.random_state = torch.cuda.get_rng_state(device)

    def restore(self) -> None:
        for tensor, values in zip(self.tensors, self.values, strict=True):
            tensor.copy_(values)
        torch.cuda.set_rng_state(self.random_state, self.device)


class _Pool:
    """Graphs that share their memory. `size` is the bytes of the first one's inputs."""

    def __init__(self, size: int) -> None:
        self.size, self.handle = size, torch.cuda.graph_pool_handle()
        # Each graph, with the tensors that it reads and those that it writes.
        self.recordings: dict[Hashable, tuple[torch.cuda.CUDAGraph, list[Tensor], list[Tensor]]]
        self.recordings = {}
        self.finished = torch.cuda.Event()

    def slots_for(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Tensors like the inputs, in the memory of the first graph's where that is enough."""
        firsts = next(iter(self.recordings.values()))[1] if self.recordings else []
        with torch.inference_mode(False):  # later calls may come from outside that mode
            slots = [torch.empty_like(x) for x in inputs]
            for index, (slot, first) in enumerate(zip(slots, firsts, strict=False)):
                if slot.dtype == first.dtype and slot.numel() <= first.numel():
                    slots[index] = first.as_strided(slot.shape, slot.stride())
        return slots

    def replay(self, key: Hashable, inputs: Sequence[Tensor]) -> list[Tensor]:
        graph, slots, results = self.recordings[key]
        stream = torch.cuda.current_stream()
        stream.wait_event(self.finished)  # the last caller may have had another stream
        for slot, x in zip(slots, inputs, strict=True):
            slot.copy_(x.detach())
        graph.replay()
        results = [result.clone() for result in results]  # before another graph writes there
        self.finished.record(stream)
        return results


@contextmanager
def _capturing(graph: torch.cuda.CUDAGraph, pool: Any, device: torch.device) -> Iterator[None]:
    collecting = gc.isenabled()
    gc.disable()  # freeing another graph in the midst would spoil this one
    try:
        # Other threads, such as NCCL's and the loader's, must stay free to call CUDA.
        graph.capture_begin(pool=pool, capture_error_mode="thread_local")
        try:
            yield
        finally:
            try:
                graph.capture_end()
            except RuntimeError:
                _clear_up(pool, device)
                raise
    finally:
        if collecting:
            gc.enable()


def _clear_up(pool: tuple[int, int], device: torch.device) -> None:
    """After a spoilt capture, torch's allocator and generator may believe that it goes on."""
    with suppress(AttributeError, RuntimeError):
        torch._C._cuda_endAllocateToPool(device.index, pool)
        torch._C._cuda_releasePool(device.index, pool)
    with suppress(AttributeError, RuntimeError):
        generator = torch.cuda.default_generators[device.index]
        generator.graphsafe_set_state(generator.clone_state())


def _is_small(gap: Tensor, plain: Tensor) -> Tensor:
    """Return whether `gap` is small beside `plain`, overwriting both.

    Where the plain run overflows, anything goes; elsewhere NaN does not pass.
    """
    overflowed = ~plain.isfinite()
    gap, plain = gap.masked_fill_(overflowed, 0), plain.masked_fill_(overflowed, 0)
    return gap.norm() <= _TOLERANCE * plain.norm()
