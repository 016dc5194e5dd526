"""Chooses a device, and never swaps a missing GPU for the CPU. Only a GPU makes it import torch."""

from __future__ import annotations

import ctypes
import importlib.util
import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from darknetpy import values
from darknetpy.errors import DarknetError

if TYPE_CHECKING:
    import torch

DeviceName: TypeAlias = "str | int | torch.device | Device"

_CUDA_DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_CUDA_ERROR_NO_DEVICE = 100
_ASK_FOR_CPU = "To use the CPU, ask for it: -gpus cpu"


class Device(NamedTuple):
    """A `torch.device` without torch. `str()` gives the name that torch takes."""

    type: str
    number: int | None = None

    def __str__(self) -> str:
        return self.type if self.number is None else f"{self.type}:{self.number}"


CPU = Device("cpu")


def find_device(name: DeviceName | None) -> tuple[Device, str]:
    """The device, and words on which it is and why. None means the first usable GPU."""
    if name is None:
        return _default_device()
    try:
        plain = values.device(name)
    except ValueError as error:
        raise DarknetError(f"`{name}` is no device: give {error}") from None
    if plain == "cpu":
        return CPU, "the CPU, as asked"
    index = int(plain)
    if reason := _why_no_gpu():
        raise DarknetError(f"GPU {index} was asked for, but {reason}. {_ASK_FOR_CPU}")
    import torch

    from darknetpy.ops.runtime import cards

    if index >= (count := torch.cuda.device_count()):
        raise DarknetError(
            f"GPU {index} was asked for, but only {count} can be seen, numbered from 0: "
            "check nvidia-smi and CUDA_VISIBLE_DEVICES"
        )
    if reason := cards.why_unusable(index):
        raise DarknetError(f"{reason}. {_ASK_FOR_CPU}")
    return Device("cuda", index), f"{cards.describe(index)}, as asked"


def choose_device(name: DeviceName | None) -> tuple[torch.device, str]:
    """`find_device`, as a torch device."""
    import torch

    device, why = find_device(name)
    return torch.device(str(device)), why


def _default_device() -> tuple[Device, str]:
    if reason := _why_no_gpu():
        return CPU, f"the CPU, because {reason}"
    import torch

    from darknetpy.ops.runtime import cards

    for index in range(torch.cuda.device_count()):
        if not cards.why_unusable(index):
            why = f"because {cards.why_unusable(0)}" if index else "the default"
            return Device("cuda", index), f"{cards.describe(index)}, {why}"
    return CPU, f"the CPU, because {cards.why_unusable(0)}"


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
    if "too old" in detail:
        detail += ": update the driver, or install a build of torch for an earlier CUDA"
    return f"CUDA finds no GPU{detail}"


def _driver_may_have_gpu() -> bool:
    """False if there is no driver, or it shows no card. Torch is left to explain other faults."""
    if _torch_is_for_rocm():
        return True
    try:
        return ctypes.CDLL(_CUDA_DRIVER).cuInit(0) != _CUDA_ERROR_NO_DEVICE
    except OSError:
        return False


def _torch_is_for_rocm() -> bool:
    """Such a build calls AMD's cards `cuda` too, and only it can find them under WSL."""
    spec = importlib.util.find_spec("torch")
    return bool(spec and spec.origin and any(Path(spec.origin).parent.glob("lib/*torch_hip.*")))
