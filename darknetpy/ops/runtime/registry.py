"""Makes one torch op out of a schema, a native kernel and a plain-torch reference."""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, TypeVar, cast

import torch
from torch import Tensor

from darknetpy.ops.runtime import native

_public = torch.library.Library("darknetpy", "DEF")
_native = torch.library.Library("darknetpy_native", "DEF")

Results = TypeVar("Results", covariant=True)

OPS: dict[str, Op[object]] = {}


class Op(Generic[Results]):
    """`torch.ops.darknetpy.<name>`, which picks the kernel by its first argument's device.

    `allocate` takes the op's arguments and returns its results, uninitialised. It serves as the
    fake kernel, and the native kernel receives its results as further arguments to fill.
    `devices` are the kinds that have a native kernel.
    """

    def __init__(
        self,
        schema: str,
        allocate: Callable[..., Results],
        reference: Callable[..., Results],
        devices: tuple[str, ...] = ("cpu", "cuda"),
    ) -> None:
        head, _, results = schema.partition(") -> ")
        self.name = head.partition("(")[0]
        self.allocate = allocate
        self.reference = reference
        self.devices = devices
        outputs = [f", Tensor({'xyz'[i]}!) result{i}" for i in range(results.count("Tensor"))]
        _native.define(f"{head}{''.join(outputs)}) -> ()")
        _public.define(schema)
        _public.impl(self.name, self._run, "CompositeExplicitAutograd")
        torch.library.register_fake(f"darknetpy::{self.name}", self._fake, lib=_public)
        self.overload = getattr(torch.ops.darknetpy, self.name).default
        self._kernel = getattr(torch.ops.darknetpy_native, self.name).default
        OPS[self.name] = self

    def __call__(self, *arguments: object) -> Results:
        return self.overload(*arguments)

    def is_native(self, device: torch.device) -> bool:
        """Whether the kernel runs there, and not the reference."""
        return native.runs(self.name, device) and device.type in self.devices

    def _run(self, first: Tensor, *rest: object) -> Results:
        run = self.run_native if self.is_native(first.device) else self.reference
        return run(first, *rest)

    def run_native(self, *arguments: object) -> Results:
        """The kernel itself, trusted or not. A GPU's library must be loaded."""
        if cast(Tensor, arguments[0]).is_cpu:
            native.load_cpu_ops()
        results = self.allocate(*arguments)
        outputs = results if isinstance(results, tuple) else () if results is None else (results,)
        try:
            self._kernel(*arguments, *outputs)
        except RuntimeError as error:
            if "out of memory" in str(error):  # which callers may recover from
                raise torch.OutOfMemoryError(str(error)) from None
            raise
        return results

    def _fake(self, *arguments: object) -> Results:
        devices = {argument.device for argument in arguments if isinstance(argument, Tensor)}
        if len(devices) > 1:
            raise RuntimeError(f"{self.name} got tensors on {sorted(map(str, devices))}")
        return self.allocate(*arguments)
