"""Loads the native libraries on first use, and says so, once, when the references must stand in."""

from __future__ import annotations

import ctypes
import functools
import importlib.machinery
import importlib.util
import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Generic, Literal, ParamSpec, TypeVar, cast, overload

from darknetpy.errors import DarknetError
from darknetpy.ops.runtime import recipes
from darknetpy.ops.runtime.build import BuildError, find_or_build, load_ops

if TYPE_CHECKING:
    import torch

    from darknetpy.ops.runtime.cuda_library import CudaLibrary

logger = logging.getLogger(__name__)

INSTRUCTION_SETS = ("portable", "avx2", "avx512", "neon")  # as Isa in csrc/cpu/isa.h

_libraries: dict[str, object] = {}
_loading = threading.RLock()
_this_thread = threading.local()


@overload
def library(device_type: Literal["cpu"] = "cpu") -> ModuleType | None: ...
@overload
def library(device_type: Literal["cuda"]) -> CudaLibrary | None: ...
@overload
def library(device_type: str) -> object: ...
def library(device_type: str = "cpu") -> object:
    """The library for a kind of device, or None if the references are to run there.

    The CPU's is a Python module over NumPy arrays, and loading it does not import torch.
    """
    return None if getattr(_this_thread, "references_only", False) else _loaded(device_type)


def runs(op: str, device: torch.device) -> bool:
    """Whether a torch op's native kernel runs there. On a GPU it must have passed its check."""
    if device.type == "cuda":
        return (cuda := library("cuda")) is not None and op in cuda.trusted(device)
    return library(device.type) is not None and load_cpu_ops()


def load_cpu_ops() -> bool:
    """Register the CPU's kernels as torch ops, and return whether that worked."""
    return _loaded("cpu") is not None and _loaded("cpu ops") is not None


def prepare(device: torch.device) -> None:
    """Do now what may take minutes at the first op: the build, and a GPU's check."""
    runs("", device)


def describe(device_type: str) -> str:
    """Which kernels run on a kind of device, for the first line of a command."""
    if library(device_type) is None:
        return "plain torch kernels"
    cpu = library("cpu") if device_type == "cpu" else None
    return f"native {INSTRUCTION_SETS[cpu.active_isa()] if cpu else device_type} kernels"


@contextmanager
def references_only() -> Iterator[None]:
    """Run the plain reference of every kernel in this thread, to compare the two."""
    import torch

    before, _this_thread.references_only = getattr(_this_thread, "references_only", False), True
    try:
        # A GPU's backward pass would otherwise run on a thread of its own.
        with torch.autograd.set_multithreading_enabled(False):
            yield
    finally:
        _this_thread.references_only = before


def _loaded(name: str) -> object:
    if name not in _libraries:
        with _loading:
            if name not in _libraries:
                _libraries[name] = _load_or_warn(name)
    return _libraries[name]


def _load_or_warn(name: str) -> object:
    try:
        if os.environ.get("DARKNETPY_KERNELS") == "twins":
            raise BuildError("DARKNETPY_KERNELS=twins is set")
        if name not in _LOADERS:
            raise BuildError("there are none for this kind of device")
        return _LOADERS[name]()
    except BuildError as error:
        logger.warning(
            "Native %s kernels are off and their slower torch references run, because %s.",
            "CPU training" if name == "cpu ops" else name.upper(),
            error,
        )
        return None


def _load_cpu() -> ModuleType:
    path = find_or_build(recipes.CPU)
    _load_torchs_openmp()
    try:
        loader = importlib.machinery.ExtensionFileLoader(recipes.CPU.name, str(path))
        spec = importlib.util.spec_from_file_location(recipes.CPU.name, path, loader=loader)
        assert spec
        module = importlib.util.module_from_spec(spec)
        loader.exec_module(module)
    except ImportError as error:
        raise BuildError(f"{path} does not load ({error}): delete it to have it rebuilt") from error
    if widest := os.environ.get("DARKNETPY_ISA"):
        if widest not in INSTRUCTION_SETS:
            raise DarknetError(f"DARKNETPY_ISA={widest}: use one of {', '.join(INSTRUCTION_SETS)}")
        module.limit_isa(INSTRUCTION_SETS.index(widest))
    return module


def _load_torchs_openmp() -> None:
    """Torch may be imported later, and two OpenMP runtimes would fight over the cores."""
    if (torch_spec := importlib.util.find_spec("torch")) and torch_spec.origin:
        for runtime in Path(torch_spec.origin).parent.glob("lib/libgomp*.so*"):
            ctypes.CDLL(str(runtime), ctypes.RTLD_GLOBAL)


def _load_cpu_ops() -> Path:
    return load_ops(recipes.cpu_ops(Path(str(cast(ModuleType, _loaded("cpu")).__file__))))


def _load_cuda() -> CudaLibrary:
    from darknetpy.ops.runtime import cuda_library

    return cuda_library.load()


_LOADERS: dict[str, Callable[[], object]] = {
    "cpu": _load_cpu,
    "cpu ops": _load_cpu_ops,
    "cuda": _load_cuda,
}

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class HostKernel(Generic[Arguments, Result]):
    """Decorates the NumPy reference of a native function. A call prefers the native one."""

    def __init__(self, reference: Callable[Arguments, Result]) -> None:
        self.reference = reference
        functools.update_wrapper(self, reference)

    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        loaded = library("cpu")
        function = getattr(loaded, self.reference.__name__) if loaded else self.reference
        return function(*args, **kwargs)
