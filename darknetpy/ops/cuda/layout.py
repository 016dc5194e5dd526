"""Times cuDNN's strict float32 convolutions in both memory layouts.

Its tensor-core kernels want channels last, as we keep them. Its strict float32 ones were written
for planar (NCHW) tensors, and on some cards are faster there even with the copies to and fro.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor

_TIMED_RUNS = 5

_planar: dict[Hashable, bool] = {}


def device_seconds(work: Callable[[], object]) -> float:
    """The GPU's own time. It is held up until all is queued, or Python's time would be measured."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(3_000_000)  # cycles
    start.record()
    for _ in range(_TIMED_RUNS):
        work()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1000 / _TIMED_RUNS


def planar_is_faster(convolve: Callable[[bool], object]) -> bool:
    """Races `convolve(planar)` both ways, after a run of each in which cuDNN picks its kernels."""
    seconds = {}
    for planar in (False, True):
        try:
            convolve(planar)
            seconds[planar] = device_seconds(functools.partial(convolve, planar))
        except torch.OutOfMemoryError:
            return False  # the copies need more
    return seconds[True] < seconds[False]


def as_planar(tensor: Tensor) -> Tensor:
    """Copy to NCHW. `contiguous` leaves a 1x1 filter's strides, which decide cuDNN's layout."""
    return tensor.clone(memory_format=torch.contiguous_format)


def is_strict(x: Tensor) -> bool:
    """Whether cuDNN would convolve `x` in strict float32."""
    if not x.is_cuda or x.dtype != torch.float32 or torch.is_autocast_enabled("cuda"):
        return False
    return torch.backends.cudnn.conv.fp32_precision == "ieee"  # type: ignore[attr-defined]


def trains_planar(x: Tensor, weight: Tensor, geometry: tuple[Any, ...]) -> bool:
    """Whether a convolution's two passes take less time planar. Each shape is timed once."""
    wanted = [x.requires_grad, weight.requires_grad, False]
    key = x.device, x.shape, weight.shape, geometry, *wanted
    if key in _planar or torch.cuda.is_current_stream_capturing():
        return _planar.get(key, False)
    stride, padding, dilation, groups = geometry
    window = stride, [padding] * 2, [dilation] * 2, False, [0, 0], groups

    def both_passes(planar: bool) -> None:
        operands = [as_planar(one) if planar else one for one in (x, weight)]
        y = torch.ops.aten.convolution(*operands, None, *window)
        y = y.contiguous(memory_format=torch.channels_last)
        if any(wanted):
            of_x, *_ = torch.ops.aten.convolution_backward(y, *operands, None, *window, wanted)
            if of_x is not None:
                of_x.contiguous(memory_format=torch.channels_last)

    with torch.no_grad(), torch.cuda.device(x.device):
        _planar[key] = planar_is_faster(both_passes)
    return _planar[key]
