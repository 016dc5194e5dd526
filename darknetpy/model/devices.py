"""Chooses a device, and never swaps a missing GPU for the CPU. Only a GPU makes it import torch."""

from __future__ import annotations

import ctypes
import os
import sys
import warnings
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from darknetpy import values
from darknetpy.errors import DarknetError

if TYPE_CHECKING:
    import torch

DeviceName: TypeAlias = "str | int | torch.device | Device"

_CUDA_DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_ROCM_DRIVER = "/dev/kfd"  # torch's builds for AMD call their cards `cuda` too
_CUDA_ERROR_NO_DEVICE = 100


class Device(NamedTuple):
    """A `torch.device` without torch. `str()` gives the name that torch takes."""

    type: str
    number: int | None = None

    def __str__(self) -> str:
        return self.type if self.number is None else f"{self.type}:{self.number}"


CPU = Device("cpu")


def find_device(name: DeviceName | None) -> tuple[Device, str]:
    """The device, and words on which it is and why. None means GPU 0 if there is one."""
    if name is None:
        if reason := _why_no_gpu():
            return CPU, f"the CPU, because {reason}"
        return Device("cuda", 0), f"{_describe_gpu(0)}, the default"
    try:
        plain = values.device(name)
    except ValueError as error:
        raise DarknetError(f"`{name}` is no device: give {error}") from None
    if plain == "cpu":
        return CPU, "the CPU, as asked"
    index = int(plain)
    if reason := _why_no_gpu():
        raise DarknetError(
            f"GPU {index} was asked for, but {reason}. To use the CPU, ask for it: -gpus cpu"
        )
    import torch

    if index >= (count := torch.cuda.device_count()):
        raise DarknetError(
            f"GPU {index} was asked for, but only {count} can be seen, numbered from 0: "
            "check nvidia-smi and CUDA_VISIBLE_DEVICES"
        )
    return Device("cuda", index), f"{_describe_gpu(index)}, as asked"


def choose_device(name: DeviceName | None) -> tuple[torch.device, str]:
    """`find_device`, as a torch device."""
    import torch

    device, why = find_device(name)
    return torch.device(str(device)), why


def _why_no_gpu() -> str:
    """The reason that no GPU can be used, or "" if one can."""
    if "torch" not in sys.modules and not _driver_may_have_gpu():
        return "CUDA finds no GPU"
    import torch

    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} is a build without CUDA"
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        if torch.cuda.is_available():
            return ""
    # Torch explains a driver that is too old in a warning.
    detail = f" ({str(caught[0].message).partition('. ')[0]})" if caught else ""
    return f"CUDA finds no GPU{detail}"


def _driver_may_have_gpu() -> bool:
    """False if there is no driver, or it shows no card. Torch is left to explain other faults."""
    if os.path.exists(_ROCM_DRIVER):
        return True
    try:
        return ctypes.CDLL(_CUDA_DRIVER).cuInit(0) != _CUDA_ERROR_NO_DEVICE
    except OSError:
        return False


def _describe_gpu(index: int) -> str:
    import torch

    return f"GPU {index} ({torch.cuda.get_device_name(index)})"
