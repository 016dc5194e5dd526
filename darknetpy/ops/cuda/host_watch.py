"""Notices the ops that make a GPU wait for the host, none of which can be part of a CUDA graph."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

import torch
from torch import Tag, Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from darknetpy.ops.runtime import native
from darknetpy.ops.runtime.registry import OPS

_INDEXING = ("aten::index", "aten::index_put", "aten::index_put_", "aten::_index_put_impl_")


class HostWatch(TorchDispatchMode):
    """Collects in `found` the names of ops that read from, or bring data to, the device."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device = device
        self.found: list[str] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # else torch imports its compiler, which would stall a detection for seconds

    def __torch_dispatch__(
        self,
        func: OpOverload,
        types: object,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        name, kwargs = func._schema.name, kwargs or {}
        space, _, own_name = name.partition("::")
        if space == "darknetpy" and not native.runs(own_name, self.device):
            with self:  # a reference is judged by its own ops
                return OPS[own_name].reference(*args, **kwargs)
        results = func(*args, **kwargs)
        inputs = list(_tensors([args, list(kwargs.values())]))
        if self._needs_host(func, args, inputs, list(_tensors([results]))):
            self.found.append(name)
        return results

    def _needs_host(
        self, func: OpOverload, args: Sequence[object], inputs: list[Tensor], results: list[Tensor]
    ) -> bool:
        name = func._schema.name
        elsewhere = [tensor for tensor in inputs + results if tensor.device != self.device]
        if len(elsewhere) == len(inputs + results):
            return False
        if name in _INDEXING:  # a mask must be counted, and positions need not
            counts = any(index.dtype == torch.bool for index in _tensors(args[1:2]))
        else:
            counts = Tag.data_dependent_output in func.tags or Tag.dynamic_output_shape in func.tags
        # A single number from the host travels with the launch, except in a plain copy.
        copies = "copy" in name or any(tensor.dim() for tensor in elsewhere)
        return counts or name == "aten::lift_fresh" or (bool(elsewhere) and copies)


def _tensors(values: Iterable[object]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors(value)
