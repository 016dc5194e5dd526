"""The precisions that convolutions can run in. Batch-norm sums and heads are always float32."""

from __future__ import annotations

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from darknetpy.errors import DarknetError

if TYPE_CHECKING:
    import torch

logger = logging.getLogger(__name__)

PRECISIONS = ("fp32", "tf32", "bf16", "fp16")  # those that training has
INFERENCE_PRECISIONS = (*PRECISIONS, "int8")

# cuDNN's settings and the recording of a graph concern the whole process: one thread at a time.
GPU_LOCK = threading.RLock()


def settle_precision(wanted: str | None, device: object, default: str = "fp32") -> str:
    """The precision that runs on the device that `str(device)` names. `default` is a GPU's."""
    if wanted not in (None, *INFERENCE_PRECISIONS):
        known = ", ".join(INFERENCE_PRECISIONS)
        raise DarknetError(f"`{wanted}` is no precision: use one of {known}")
    if not str(device).startswith("cuda"):
        if wanted not in (None, "fp32", "int8"):
            logger.warning("The precision %s is for GPUs; the CPU computes in fp32.", wanted)
        return "int8" if wanted == "int8" else "fp32"
    if wanted == "int8":
        raise DarknetError("int8 is for CPUs: ask for the CPU, or use fp16 on a GPU")
    import torch

    chosen, card = wanted or default, torch.device(str(device))
    if chosen == "tf32" and torch.version.hip and not wanted:  # few of AMD's cards have it
        return "fp32"
    if chosen in ("tf32", "bf16") and torch.cuda.get_device_capability(card) < (8, 0):
        if wanted:
            raise DarknetError(f"GPU {card.index} is too old for {wanted}: use fp16 or fp32")
        return "fp32"
    return chosen


def activation_type(precision: str) -> torch.dtype:
    import torch

    return {"bf16": torch.bfloat16, "fp16": torch.float16}.get(precision, torch.float32)


@contextmanager
def cudnn_settings(precision: str, search: bool) -> Iterator[None]:
    """Torch's own default is TF32. With `search`, cuDNN times its algorithms for each new shape.

    It never does inside a capture, which a timing would spoil, nor under ROCm, whose search
    compiles kernels for minutes.
    """
    import torch
    from torch.backends import cudnn

    convolutions = cudnn.conv  # type: ignore[attr-defined]
    capturing = torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
    with GPU_LOCK:
        before = convolutions.fp32_precision, cudnn.benchmark
        convolutions.fp32_precision = "ieee" if precision == "fp32" else "tf32"
        cudnn.benchmark = search and not capturing and not torch.version.hip
        try:
            yield
        finally:
            convolutions.fp32_precision, cudnn.benchmark = before
