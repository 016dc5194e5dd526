"""Chooses a device, and never swaps a missing GPU for the CPU."""

from __future__ import annotations

import re
import warnings

import torch

from darknetpy.errors import DarknetError

DeviceName = str | int | torch.device


def choose_device(name: DeviceName | None) -> tuple[torch.device, str]:
    """The device, and words on which it is and why. None means GPU 0 if there is one."""
    if name is None:
        if reason := _why_no_gpu():
            return torch.device("cpu"), f"the CPU, because {reason}"
        return torch.device("cuda", 0), f"{_describe_gpu(0)}, the default"
    if str(name).lower() in ("cpu", "cpu:0"):
        return torch.device("cpu"), "the CPU, as asked"
    if not (match := re.fullmatch(r"cuda|(?:cuda:)?([0-9]{1,4})", str(name).lower())):
        raise DarknetError(f"`{name}` is no device: give a GPU's number, or cpu")
    index = int(match[1] or 0)
    if reason := _why_no_gpu():
        raise DarknetError(
            f"GPU {index} was asked for, but {reason}. To use the CPU, ask for it: -gpus cpu"
        )
    if index >= (count := torch.cuda.device_count()):
        raise DarknetError(
            f"GPU {index} was asked for, but only {count} can be seen, numbered from 0: "
            "check nvidia-smi and CUDA_VISIBLE_DEVICES"
        )
    return torch.device("cuda", index), f"{_describe_gpu(index)}, as asked"


def _why_no_gpu() -> str:
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} is a build without CUDA"
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        if torch.cuda.is_available():
            return ""
    # Torch explains a driver that is too old in a warning.
    detail = f" ({str(caught[0].message).partition('. ')[0]})" if caught else ""
    return f"CUDA finds no GPU{detail}"


def _describe_gpu(index: int) -> str:
    return f"GPU {index} ({torch.cuda.get_device_name(index)})"
