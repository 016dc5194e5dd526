"""Counts the bytes that a GPU's training step moves, and its peak of activations, with no GPU.

    python -m benchmarks gpu-traffic [MODEL] [--batch 64] [--side 416]

The step runs in float32 on tensors that have no values, and every op is noted. An op is taken to
read each input once and to write each result once. That flatters torch: its batch norm is one op
that reads its inputs twice, and ours is two ops that read them once each. The last column counts
that second reading too. Ours has the loss, and torch's step has none.
"""

from __future__ import annotations

import argparse
import math
import weakref
from collections import Counter
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from benchmarks.gpu_parts import steps
from benchmarks.harness.runs import verdict
from darknetpy.data.stream import Batch
from darknetpy.ops.runtime.registry import OPS, Op
from darknetpy.training.step.precision import Precision

META = torch.device("meta")
BOXES = 200  # that each image has room for, as in Darknet
EAGER, KERNELS, REFERENCES = "eager torch", "with kernels", "without nvcc"
# As shares of eager torch's, for yolov4-tiny.
BYTES, PEAK, BYTES_WITHOUT_KERNELS = 0.75, 0.65, 1.05

_OVERWRITE = ("copy_", "fill_", "zero_")
_PICK = ("index", "index_select", "gather", "index_put_", "scatter_")  # only the chosen values
# On a GPU these keep their input's layout, which their stand-ins here do not promise.
_KEEP_LAYOUT = ("convolution", "native_batch_norm", "max_pool2d", "upsample_nearest2d")


class Trace(TorchDispatchMode):
    """Adds up the bytes that each kind of op moves, and follows the memory of their results."""

    def __init__(self) -> None:
        super().__init__()
        self.moved: Counter[str] = Counter()
        self.read_again = self.peak = 0
        self._live: dict[int, int] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # else torch imports its compiler, which takes seconds

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        if func.namespace == "darknetpy" and not OPS[name].is_native(META):
            with self:  # counted op by op
                return OPS[name].reference(*args)
        results = None if name == "_fused_sgd_" else func(*args, **kwargs)
        if name.startswith(_KEEP_LAYOUT):
            results = _channels_last(results)
        inputs = {id(tensor.untyped_storage()) for tensor in _tensors((args, kwargs))}
        made = [
            tensor for tensor in _tensors(results) if id(tensor.untyped_storage()) not in inputs
        ]
        for tensor in made:
            self._follow(tensor.untyped_storage())
        self.moved[name] += _traffic(func, name, args, kwargs, made)
        if name.startswith("native_batch_norm"):
            self.read_again += sum(_size(tensor) for tensor in _tensors(args) if tensor.dim() == 4)
        return results

    def _follow(self, storage: torch.UntypedStorage) -> None:
        if id(storage) not in self._live:
            self._live[id(storage)] = storage.nbytes()
            weakref.finalize(storage, self._live.pop, id(storage))
            self.peak = max(self.peak, sum(self._live.values()))


def _traffic(func: Any, name: str, args: Any, kwargs: Any, made: list[Tensor]) -> int:
    written = sum(map(_size, made))
    if "empty" in name or not (made or func._schema.is_mutable):  # or a view
        return 0
    if name.startswith("new_") or name.endswith("_like"):
        return written
    if name in _PICK:
        chosen = written or _size(_tensors(args)[-1])
        return 2 * chosen + sum(
            _size(tensor) for tensor in _tensors(args[1:]) if tensor.dtype == torch.int64
        )
    if name == "_fused_sgd_":  # it leaves the gradients as they are
        return 5 * sum(map(_size, args[0]))
    formal = func._schema.arguments
    given = dict(zip((argument.name for argument in formal), args, strict=False)) | kwargs
    updates = name == "momentum_update" or (name.endswith("_") and name not in _OVERWRITE)
    for argument in formal:
        passes = 2 if updates and argument.alias_info and argument.alias_info.is_write else 1
        written += passes * sum(map(_size, _tensors(given.get(argument.name))))
    return written


def _tensors(values: Any) -> list[Tensor]:
    return [tensor for tensor in tree_leaves(values) if isinstance(tensor, Tensor)]


def _size(tensor: Tensor) -> int:
    """In bytes, with a value that is broadcast counted once."""
    lengths = (length for length, step in zip(tensor.shape, tensor.stride(), strict=True) if step)
    return math.prod(lengths) * tensor.element_size()


def _channels_last(results: Any) -> Any:
    if isinstance(results, tuple):
        return tuple(map(_channels_last, results))
    if results is None or results.dim() != 4:
        return results
    return torch.empty_like(results, memory_format=torch.channels_last)


def trace_step(way: str, model: str, images: int, side: int) -> Trace:
    network, precision = steps.make_network(model, images, side, META), Precision("tf32", META)
    pixels = torch.empty(images, side, side, 3, dtype=torch.uint8, device=META)
    batch = Batch(pixels, torch.empty(images, BOXES, 5, device=META))
    step: Callable[[Batch], object]
    step = (
        steps.torch_step(network, precision)
        if way == EAGER
        else steps.our_step(network, precision)[1]
    )

    def is_native(op: Op, _: torch.device) -> bool:
        return way == KERNELS and "cuda" in op.devices

    with mock.patch.object(Op, "is_native", is_native), Trace() as trace:
        step(batch)
    return trace


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="yolov4-tiny")
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--side", type=int, default=416)
    parser.add_argument("--ops", action="store_true", help="list the ops that move the most")
    options = parser.parse_args()
    figures = {}
    print(f"{'':14s}{'GB moved':>16s}{'peak GB':>16s}{'GB, read again':>16s}")
    for way in (EAGER, KERNELS, REFERENCES):
        trace = trace_step(way, options.model, options.batch, options.side)
        moved = trace.moved.total()
        figures[way] = moved, trace.peak, moved + trace.read_again
        pairs = zip(figures[way], figures[EAGER], strict=True)
        print(f"{way:14s}" + "".join(f"{own / 1e9:9.2f} ({own / peer:.2f})" for own, peer in pairs))
        for name, count in trace.moved.most_common(12 * options.ops):
            print(f"    {name:36s}{count / 1e9:6.2f}")
    if options.model != "yolov4-tiny":
        return 0
    met = True
    for what, way, column, most in (
        ("bytes", KERNELS, 0, BYTES),
        ("peak", KERNELS, 1, PEAK),
        ("bytes", REFERENCES, 0, BYTES_WITHOUT_KERNELS),
    ):
        share = figures[way][column] / figures[EAGER][column]
        print(f"{what} {way}: {share:.3f} of eager's, at most {most}: {verdict(share <= most)}")
        met &= share <= most
    return int(not met)
