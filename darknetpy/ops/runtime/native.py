"""Loads the native libraries on first use, and says so, once, when the twins must stand in."""

from __future__ import annotations

import functools
import importlib.util
import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar

from darknetpy.errors import DarknetError
from darknetpy.ops.runtime import recipes
from darknetpy.ops.runtime.build import BuildError, find_or_build

if TYPE_CHECKING:
    import torch

logger = logging.getLogger(__name__)

INSTRUCTION_SETS = ("portable", "avx2", "avx512")  # in the order of Isa in csrc/cpu/isa.h

_libraries: dict[str, Any] = {}
_loading = threading.RLock()
_twins_forced = False


def library(device_type: str = "cpu") -> Any:
    """The library for a kind of device, or None if the twins are to run there."""
    if _twins_forced:
        return None
    if device_type not in _libraries:
        with _loading:
            if device_type not in _libraries:
                _libraries[device_type] = _load_or_warn(device_type)
    return _libraries[device_type]


def runs(op: str, device: torch.device) -> bool:
    """Whether an op's native kernel runs there. On a GPU it must have passed its check first."""
    loaded = library(device.type)
    return loaded is not None and (device.type != "cuda" or op in loaded.trusted(device))


def prepare(device: torch.device) -> None:
    """Do now what may take minutes at the first op: the build, and a GPU's check."""
    if (loaded := library(device.type)) and device.type == "cuda":
        loaded.trusted(device)


def describe(device_type: str) -> str:
    """Which kernels run on a kind of device, for the first line of a command."""
    loaded = library(device_type)
    if loaded is None:
        return "plain torch kernels"
    detail = INSTRUCTION_SETS[loaded.active_isa()] if device_type == "cpu" else device_type
    return f"native {detail} kernels"


@contextmanager
def twins_only() -> Iterator[None]:
    """Run the plain twin of every kernel, to compare the two."""
    global _twins_forced
    before, _twins_forced = _twins_forced, True
    try:
        yield
    finally:
        _twins_forced = before


def _load_or_warn(device_type: str) -> Any:
    try:
        if os.environ.get("DARKNETPY_KERNELS") == "twins":
            raise BuildError("DARKNETPY_KERNELS=twins is set")
        if device_type not in _LOADERS:
            raise BuildError("there are none for this kind of device")
        return _LOADERS[device_type]()
    except BuildError as error:
        logger.warning(
            "Native %s kernels are off and their slower torch twins run, because %s.",
            device_type.upper(),
            error,
        )
        return None


def _load_cpu() -> ModuleType:
    path = find_or_build(recipes.CPU)
    import torch  # noqa: F401  (the library links against it)

    try:
        spec = importlib.util.spec_from_file_location(recipes.CPU.name, path)
        assert spec and spec.loader
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    except ImportError as error:
        raise BuildError(f"{path} does not load ({error}): delete it to have it rebuilt") from error
    if widest := os.environ.get("DARKNETPY_ISA"):
        if widest not in INSTRUCTION_SETS:
            raise DarknetError(f"DARKNETPY_ISA={widest}: use one of {', '.join(INSTRUCTION_SETS)}")
        module.limit_isa(INSTRUCTION_SETS.index(widest))
    return module


def _load_cuda() -> Any:
    from darknetpy.ops.runtime import cuda_library

    return cuda_library.load()


_LOADERS: dict[str, Callable[[], Any]] = {"cpu": _load_cpu, "cuda": _load_cuda}

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class HostKernel(Generic[Arguments, Result]):
    """Decorates the numpy twin of a function of the CPU library; a call prefers the native one."""

    def __init__(self, twin: Callable[Arguments, Result]) -> None:
        self.twin = twin
        functools.update_wrapper(self, twin)

    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        loaded = library("cpu")
        function = getattr(loaded, self.twin.__name__) if loaded else self.twin
        return function(*args, **kwargs)
