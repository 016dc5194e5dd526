"""Which of the visible cards this build of torch has code for."""

from __future__ import annotations

import re
import warnings

import torch

# PyPI's builds begin at sm_75. Those for CUDA 12.6 go back to sm_50.
_OLDEST_IN_CUDA_126 = 50


def architecture(index: int) -> int:
    """Return 75 for a card of sm_75."""
    if not torch.cuda.is_initialized():
        with warnings.catch_warnings():  # a page about each old card, even one that is not used
            warnings.simplefilter("ignore", UserWarning)
            torch.cuda.init()
    major, minor = torch.cuda.get_device_capability(index)
    return 10 * major + minor


def describe(index: int) -> str:
    return f"GPU {index} ({torch.cuda.get_device_name(index)})"


def why_unusable(index: int) -> str:
    """Return why torch cannot use a card, and which build could; or "" if this one can."""
    card = architecture(index)
    built = re.findall(r"(sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list()))
    codes = [(form, int(number)) for form, number in built]
    # Machine code runs on later cards of its generation, and PTX on all later ones.
    if not codes or any(
        code <= card and (form == "compute" or code // 10 == card // 10) for form, code in codes
    ):
        return ""
    if card > max(code for _, code in codes):
        remedy = "install a newer torch, built for a newer CUDA"
    elif card >= _OLDEST_IN_CUDA_126:
        remedy = "install its build for CUDA 12.6 (cu126, from pytorch.org)"
    else:
        remedy = "no build of it has"
    return f"torch {torch.__version__} has no code for {describe(index)}, an sm_{card}: {remedy}"


def cudnn_version() -> int | None:
    """`torch.backends.cudnn.version()` raises if any visible card is too old for cuDNN."""
    cudnn = getattr(torch._C, "_cudnn", None)
    return cudnn.getVersionInt() if cudnn else None
