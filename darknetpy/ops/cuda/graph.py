"""Replays repeated GPU work as a CUDA graph, once the graph has given the plain run's result.

One graph is held at a time, and never beside a plain run's memory, so the peak is about the same
with and without. Whatever goes wrong, the plain run takes over and a warning says why.
"""

from __future__ import annotations

import gc
import logging
import os
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress

import torch
from torch import Tensor

from darknetpy.ops.cuda.host_watch import HostWatch
from darknetpy.ops.runtime.precision import GPU_LOCK

logger = logging.getLogger(__name__)

Work = Callable[..., list[Tensor]]

PLAIN_RUNS = 2  # of the same work in a row, before it is recorded; they also choose algorithms
# Of the norm. The kernels are the same, but cuDNN's backward sums have no fixed order.
_TOLERANCE = 0.02


def has_graphs(device: torch.device) -> bool:
    return device.type == "cuda" and os.environ.get("DARKNETPY_GRAPHS") != "off"


class _Unfit(Exception):
    """Why the work cannot be replayed."""


class Replayer:
    """`state` lists all that the work changes in place. `spare_bytes` must stay free beside it."""

    _running = False  # under GPU_LOCK: work within other work belongs to the outer one's graph

    def __init__(
        self, what: str, device: torch.device, state: Sequence[Tensor] = (), spare_bytes: int = 0
    ) -> None:
        self.what, self.device, self.state, self.spare_bytes = what, device, state, spare_bytes
        self.enabled = has_graphs(device)
        self.replays = 0
        self._stream = torch.cuda.Stream(device) if self.enabled else None
        self._key: Hashable = None
        self._repeats = 0
        self._recording: _Recording | None = None
        self._proven: set[Hashable] = set()
        self._too_large: set[Hashable] = set()

    def __call__(self, key: Hashable, work: Work, *inputs: Tensor) -> list[Tensor]:
        """`key` must hold all that steers the work on the host, besides the inputs' shapes."""
        if not self.enabled:
            return work(*inputs)
        with GPU_LOCK, torch.cuda.device(self.device):
            if Replayer._running or torch.cuda.is_current_stream_capturing():
                return work(*inputs)
            Replayer._running = True
            try:
                return self._run((key, *((x.shape, x.dtype) for x in inputs)), work, inputs)
            finally:
                Replayer._running = False

    def release(self) -> None:
        """Give the graph's memory back. It is recorded again when the work goes on."""
        with GPU_LOCK:
            self._repeats = 0
            if self._recording:
                self._recording.finished.synchronize()
                self._recording = None
                torch.cuda.empty_cache()

    def _run(self, key: Hashable, work: Work, inputs: Sequence[Tensor]) -> list[Tensor]:
        if key != self._key:
            self.release()
            self._key = key
        self._repeats += 1
        due = self._repeats > PLAIN_RUNS and key not in self._too_large
        if due and not self._recording:
            if key not in self._proven:
                return self._prove(work, inputs)
            with self._giving_way():
                self._recording = self._record(work, inputs)
        if not self._recording:
            return work(*inputs)
        self.replays += 1
        return self._recording.replay(inputs)

    def _prove(self, work: Work, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Does the work plainly and then as a graph. Only the plain run's effects remain."""
        before, random_before = self._save_state(), torch.cuda.get_rng_state(self.device)
        with self._aside(), HostWatch(self.device) as watch:
            results = work(*inputs)
        after, random_after = self._save_state(), torch.cuda.get_rng_state(self.device)
        with self._giving_way():
            if watch.found:
                raise _Unfit(f"{watch.found[0]} makes the GPU wait for the host")
            self._recording = self._record(work, inputs)
            self._restore(before, random_before)
            replayed = self._recording.replay(inputs)
            pairs = [
                (ours.cpu(), plain.cpu()) for ours, plain in zip(replayed, results, strict=True)
            ]
            for now, then, start in zip(self._save_state(), after, before, strict=True):
                pairs.append((now.sub_(start), then - start))
            if not all(_agree(*pair) for pair in pairs):
                raise _Unfit("the graph's result differs from the plain run's")
            self._proven.add(self._key)
        self._restore(after, random_after)
        return results

    def _record(self, work: Work, inputs: Sequence[Tensor]) -> _Recording:
        with torch.inference_mode(False):  # later calls may come from outside that mode
            slots = [torch.empty_like(x) for x in inputs]
        torch.cuda.empty_cache()
        spare = torch.empty(self.spare_bytes, dtype=torch.uint8, device=self.device)
        graph = torch.cuda.CUDAGraph()
        with self._aside(), _capturing(graph, self.device):
            results = work(*slots)
        del spare
        return _Recording(graph, slots, results)

    @contextmanager
    def _aside(self) -> Iterator[None]:
        """On our own stream, with nothing else in flight. Streams share no cached memory."""
        assert self._stream
        torch.cuda.current_stream().synchronize()
        torch.cuda.empty_cache()
        with torch.cuda.stream(self._stream):
            yield
        self._stream.synchronize()

    @contextmanager
    def _giving_way(self) -> Iterator[None]:
        try:
            yield
            return
        except torch.OutOfMemoryError:
            self._too_large.add(self._key)
            why = "at this size, because a graph does not fit in the memory"
        except Exception as error:
            self.enabled = False
            why = "from now on, because " + (str(error) or repr(error)).partition("\n")[0]
        logger.warning("%s runs without CUDA graphs, and so more slowly, %s.", self.what, why)
        self.release()
        gc.collect()
        torch.cuda.empty_cache()

    def _save_state(self) -> list[Tensor]:
        return [tensor.to("cpu", copy=True) for tensor in self.state]

    def _restore(self, saved: list[Tensor], random_state: Tensor) -> None:
        for tensor, values in zip(self.state, saved, strict=True):
            tensor.copy_(values)
        torch.cuda.set_rng_state(random_state, self.device)


class _Recording:
    def __init__(self, graph: torch.cuda.CUDAGraph, slots: list[Tensor], results: list[Tensor]):
        self.graph, self.slots, self.results = graph, slots, results
        self.finished = torch.cuda.Event()

    def replay(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        stream = torch.cuda.current_stream()
        stream.wait_event(self.finished)  # the last caller may have had another stream
        for slot, x in zip(self.slots, inputs, strict=True):
            slot.copy_(x.detach())
        self.graph.replay()
        results = [result.clone() for result in self.results]
        self.finished.record(stream)
        return results


@contextmanager
def _capturing(graph: torch.cuda.CUDAGraph, device: torch.device) -> Iterator[None]:
    pool = torch.cuda.graph_pool_handle()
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


def _agree(ours: Tensor, plain: Tensor) -> bool:
    """Where the plain run overflows, anything goes; elsewhere NaN does not pass."""
    overflowed = ~plain.isfinite()
    gap, plain = (ours - plain).masked_fill_(overflowed, 0), plain.masked_fill(overflowed, 0)
    return bool(gap.double().norm() <= _TOLERANCE * plain.double().norm())
