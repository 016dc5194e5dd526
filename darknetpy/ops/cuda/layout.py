"""Times cuDNN's strict float32 convolutions in both memory layouts.

Its tensor-core kernels want channels last, as we keep them. Its strict float32 ones were written
for planar (NCHW) tensors, and on some cards are faster there even with the copies to and fro.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable

import torch
from torch import Tensor

from darknetpy.ops.runtime.device_cache import DeviceCache
from darknetpy.ops.runtime.shortage import is_out_of_memory
from darknetpy.ops.support import Geometry

_TIMED_RUNS = 5

_planar: dict[tuple[torch.device, Hashable], bool] = {}  # this process's verdicts, by layer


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


def planar_wins(
    device: torch.device, layer: Hashable, size: Hashable, convolve: Callable[[bool], object]
) -> bool:
    """Return whether `convolve(planar)` is faster with True. `layer` says what it computes.

    A process times a layer only at the first `size` that it meets, since each timing also costs a
    search by cuDNN in both layouts. That verdict is kept for later runs that begin with this size.
    """
    if (device, layer) not in _planar:
        if torch.version.hip or torch.cuda.is_current_stream_capturing():
            return False
        cache = DeviceCache("layouts", None, device) if device.type == "cuda" else None
        key = repr((layer, size))
        verdict = cache.read().get(key) if cache else None
        if verdict is None and (verdict := _race(convolve)) is not None and cache:
            cache.add({key: verdict})
        _planar[device, layer] = bool(verdict)
    return _planar[device, layer]


def _race(convolve: Callable[[bool], object]) -> bool | None:
    """Return whether planar is faster, or None if memory did not let both be timed."""
    seconds = {}
    for planar in (False, True):
        try:
            convolve(planar)  # in which cuDNN picks its kernels
            seconds[planar] = device_seconds(functools.partial(convolve, planar))
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            return None
    return seconds[True] < seconds[False]


def as_planar(tensor: Tensor) -> Tensor:
    """Copy to NCHW. `contiguous` leaves a 1x1 filter's strides, which decide cuDNN's layout."""
    return tensor.clone(memory_format=torch.contiguous_format)


def is_strict(x: Tensor) -> bool:
    """Whether cuDNN would convolve `x` in strict float32."""
    if not x.is_cuda or x.dtype != torch.float32 or torch.is_autocast_enabled("cuda"):
        return False
    return torch.backends.cudnn.conv.fp32_precision == "ieee"  # type: ignore[attr-defined]


def trains_planar(x: Tensor, weight: Tensor, geometry: Geometry) -> bool:
    """Whether a convolution's two passes take less time planar."""
    wanted = [x.requires_grad, weight.requires_grad, False]
    stride, padding, dilation, groups = geometry
    window = stride, [padding] * 2, [dilation] * 2, False, [0, 0], groups

    @torch.no_grad()
    def both_passes(planar: bool) -> None:
        operands = [as_planar(tensor) if planar else tensor for tensor in (x, weight)]
        y = torch.ops.aten.convolution(*operands, None, *window)
        y = y.contiguous(memory_format=torch.channels_last)
        if any(wanted):
            of_x, *_ = torch.ops.aten.convolution_backward(y, *operands, None, *window, wanted)
            if of_x is not None:
                of_x.contiguous(memory_format=torch.channels_last)

    layer = "training", tuple(weight.shape), tuple(geometry), *wanted
    with torch.cuda.device(x.device):
        return planar_wins(x.device, layer, tuple(x.shape), both_passes)
