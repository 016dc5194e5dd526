"""Replays repeated GPU work as a CUDA graph, once the graph has given the eager run's result.

There is a graph for each size of input. They never run at once, so they share one pool of memory,
which is about what the largest needs. Whatever goes wrong, the eager run takes over and a warning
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
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from darknetpy.ops.cuda.allocator import splitting_large_blocks
from darknetpy.ops.cuda.host_watch import HostWatch
from darknetpy.ops.runtime.precision import GPU_LOCK
from darknetpy.ops.runtime.shortage import is_out_of_memory

if TYPE_CHECKING:
    from torch.cuda import _POOL_HANDLE

logger = logging.getLogger(__name__)

Work = Callable[..., list[Tensor]]

EAGER_RUNS = 2  # of the same work, before it is recorded; they also choose algorithms
# A service may be asked for ever new thresholds. Past these counts, all is begun afresh.
_MOST_KINDS, _MOST_GRAPHS = 256, 32
# Of the norm. The kernels are the same, but cuDNN's backward sums have no fixed order.
_TOLERANCE = 0.02
_TOO_LARGE = "at this size, because a graph does not fit in the memory"
_CAPTURE_TRIES = 3  # of the same work; what spoils a capture may not happen again


def has_graphs(device: torch.device) -> bool:
    return device.type == "cuda" and os.environ.get("DARKNETPY_GRAPHS") != "off"


class _Unfit(Exception):
    """Why the work can never be replayed."""


class _Call(NamedTuple):
    key: Hashable
    work: Work
    inputs: Sequence[Tensor]
    state: Sequence[Tensor]
    minor: str

    def run_eager(self) -> list[Tensor]:
        return self.work(*self.inputs)


class CudaGraphRunner:
    """Runs work eagerly at first, and then as a CUDA graph.

    Give `spare_bytes` for work that may fill the card. So much then stays free beside the graphs,
    and they are dropped before any eager run, which cannot use their memory.
    """

    _running = False  # under GPU_LOCK: work within other work belongs to the outer one's graph

    def __init__(self, what: str, device: torch.device, spare_bytes: int = 0) -> None:
        self.what, self.device, self.spare_bytes = what, device, spare_bytes
        self.enabled = has_graphs(device)
        self.replays = self.captures = 0
        self._stream = torch.cuda.Stream(device) if self.enabled else None
        self._pool: _Pool | None = None
        self._runs: Counter[Hashable] = Counter()
        self._spoilt: Counter[Hashable] = Counter()
        # With the thread that validated it: cuDNN keeps its chosen algorithms for each thread.
        self._validated: dict[Hashable, threading.Thread] = {}
        self._eager_only: set[Hashable] = set()
        self._warnings: set[str] = set()

    @property
    def graphs(self) -> int:
        """How many are held."""
        return len(self._pool.recordings) if self._pool else 0

    def __call__(
        self,
        key: Hashable,
        work: Work,
        *inputs: Tensor,
        state: Sequence[Tensor] = (),
        minor: str = "",
    ) -> list[Tensor]:
        """Return `work(*inputs)`. `state` lists all that it changes in place.

        `key` must hold all that steers the work on the host, besides the inputs' shapes. `minor`
        names work that is small beside the runner's own, and never takes the pool from that.
        """
        if not self.enabled:
            return work(*inputs)
        with GPU_LOCK, torch.cuda.device(self.device):
            if CudaGraphRunner._running or torch.cuda.is_current_stream_capturing():
                return work(*inputs)
            CudaGraphRunner._running = True
            try:
                key = key, *((x.shape, x.dtype) for x in inputs)
                return self._run(_Call(key, work, inputs, state, minor))
            finally:
                CudaGraphRunner._running = False

    def release(self) -> None:
        """Give the graphs' memory back. They are recorded again when the work goes on."""
        with GPU_LOCK:
            if self._pool:
                self._pool.finished.synchronize()
                self._pool = None
                torch.cuda.empty_cache()

    def _run(self, call: _Call) -> list[Tensor]:
        key = call.key
        if key not in self._runs and len(self._runs) == _MOST_KINDS:
            self.release()
            for known in (self._runs, self._spoilt, self._validated, self._eager_only):
                known.clear()
        self._runs[key] += 1
        thread = threading.current_thread()
        while self.enabled and self._validated.get(key) is thread and not self._holds(key):
            with self._falling_back(call):
                self._record(call, self.spare_bytes)
        if self._pool and self._holds(key):
            self.replays += 1
            return self._pool.replay(key, call.inputs)
        if call.minor and key in self._eager_only:
            return call.run_eager()
        if self.spare_bytes:
            self.release()
        if self.enabled and self._runs[key] > EAGER_RUNS and key not in self._eager_only:
            return self._validate(call)
        return call.run_eager()

    def _holds(self, key: Hashable) -> bool:
        return self._pool is not None and key in self._pool.recordings

    def _validate(self, call: _Call) -> list[Tensor]:
        """Do the work eagerly and then as a graph. Only the eager run's effects remain."""
        before: _Snapshot | None = None
        after: _Snapshot | None
        with self._falling_back(call):
            before = _Snapshot(call.state, self.device)
        if before is None:
            return call.run_eager()
        try:
            with self._side_stream(), HostWatch(self.device) as watch:
                results = call.run_eager()
            after = _Snapshot(call.state, self.device)
        except RuntimeError as error:
            if not is_out_of_memory(error):  # which may be only because of the snapshots
                raise
            after = None
        if after is None:
            before.restore()
            del before
            self._give_up(call, _TOO_LARGE)
            return call.run_eager()
        with self._falling_back(call):
            if watch.found:
                raise _Unfit(f"{watch.found[0]} makes the GPU wait for the host")
            spare = self.spare_bytes - 2 * sum(tensor.nbytes for tensor in call.state)
            self._record(call, max(spare, 0))
            self._compare_replay(call, results, before, after)
            self._validated[call.key] = threading.current_thread()
        after.restore()
        return results

    def _compare_replay(
        self, call: _Call, results: list[Tensor], before: _Snapshot, after: _Snapshot
    ) -> None:
        """Raise unless the graph repeats the eager run. This overwrites the state and `before`."""
        assert self._pool
        before.restore()
        pairs = zip(self._pool.replay(call.key, call.inputs), results, strict=True)
        verdicts = [_is_small(replayed.sub_(eager), eager.clone()) for replayed, eager in pairs]
        for now, then, start in zip(call.state, after.values, before.values, strict=True):
            verdicts.append(_is_small(now.sub_(then), start.sub_(then)))
        if not torch.stack(verdicts).all():
            raise _Unfit("the graph's result differs from the eager run's")

    def _record(self, call: _Call, spare: int) -> None:
        size = sum(x.nbytes for x in call.inputs)
        # Smaller work fits into a larger one's blocks. The other way round the pool would double.
        if self._pool and (size > self._pool.size or self.graphs == _MOST_GRAPHS):
            self.release()
        pool = self._pool = self._pool or _Pool(size)
        torch.cuda.empty_cache()  # first, or the slots would keep a large cached block alive
        slots = pool.slots_for(call.inputs)
        kept_free = torch.empty(spare, dtype=torch.uint8, device=self.device)
        graph = torch.cuda.CUDAGraph()
        with self._side_stream(), splitting_large_blocks():
            frees = _device_frees()
            with _capturing(graph, pool.handle, self.device):
                results = call.work(*slots)
            if _device_frees() != frees:  # the graph would use memory that is gone
                raise torch.OutOfMemoryError("the allocator freed memory during the capture")
        del kept_free
        pool.recordings[call.key] = graph, slots, results
        self.captures += 1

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
    def _falling_back(self, call: _Call) -> Iterator[None]:
        """Swallow the block's fault, and decide whether this work gets another try at a graph."""
        others, key = self.graphs, call.key
        try:
            yield
            return
        except Exception as error:
            short, unfit = is_out_of_memory(error), isinstance(error, _Unfit)
            fault = (str(error) or repr(error)).partition("\n")[0]
        # Only here, after the handler, are the failed work's tensors free.
        if unfit:
            self.enabled = bool(call.minor)
            self._give_up(call, f"from now on, because {fault}")
        elif short and others and not call.minor:  # it gets the memory to itself
            self.release()
        elif short:
            self._give_up(call, _TOO_LARGE)
        else:
            self._spoilt[key] += 1
            if self._spoilt[key] == _CAPTURE_TRIES:
                self._give_up(call, f"at this size, because {fault}")
            else:
                self._validated.pop(key, None)
                self.release()

    def _give_up(self, call: _Call, why: str) -> None:
        self._validated.pop(call.key, None)
        self._eager_only.add(call.key)
        text = f"{call.minor or self.what} runs without CUDA graphs, and so more slowly, {why}."
        if text not in self._warnings:
            self._warnings.add(text)
            logger.warning("%s", text)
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
        _copy_each(slots, [x.detach() for x in inputs])
        graph.replay()
        results = [result.clone() for result in results]  # before another graph writes there
        self.finished.record(stream)
        return results


def _copy_each(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    """Copy in one launch if all can be seen as whole 32-bit words, whatever their types."""
    in_words = len(targets) > 1 and all(
        x.is_contiguous() and x.numel() and x.nbytes % 4 == x.data_ptr() % 4 == 0
        for x in (*targets, *sources)
    )
    if in_words:
        into, words = ([x.view(-1).view(torch.int32) for x in side] for side in (targets, sources))
        torch._foreach_copy_(into, words)
    else:
        for target, source in zip(targets, sources, strict=True):
            target.copy_(source)


@contextmanager
def _capturing(
    graph: torch.cuda.CUDAGraph, pool: _POOL_HANDLE, device: torch.device
) -> Iterator[None]:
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


def _device_frees() -> int:
    return torch.cuda.memory_stats().get("num_device_free", 0)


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

    Where the eager run overflows, anything goes; elsewhere NaN does not pass.
    """
    overflowed = ~plain.isfinite()
    gap, plain = gap.masked_fill_(overflowed, 0), plain.masked_fill_(overflowed, 0)
    return gap.norm() <= _TOLERANCE * plain.norm()
