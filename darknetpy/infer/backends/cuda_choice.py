"""Chooses how each convolution runs, by a timing on the card that is then cached."""

from __future__ import annotations

import logging
import math
from typing import NamedTuple

import torch
from torch import Tensor

from darknetpy.ops.cuda.convolution import (
    PACK_BYTES,
    TILES,
    SlidingWindow,
    finish_convolution,
    has_tensor_cores,
    planar_filters,
    tensor_core_convolution,
    torch_convolution,
)
from darknetpy.ops.cuda.layout import device_seconds, planar_wins
from darknetpy.ops.runtime import native
from darknetpy.ops.runtime.device_cache import DeviceCache

logger = logging.getLogger(__name__)

_SPLITS = (1, 2, 4, 8, 16)
_ENOUGH_BLOCKS = 512  # to fill any card, so that splitting further only adds work
_SHORTEST_SPLIT = 512  # bytes of each filter
_LARGEST_SIDE = 1 << 14  # kMaxExtent in csrc/bind/cuda/inference_ops.cpp


class Tiling(NamedTuple):
    tile: int
    splits: int


class Job(NamedTuple):
    """A convolution and its epilogue, on matrices with one row a pixel."""

    x: Tensor
    weights: Tensor
    window: SlidingWindow
    groups: int
    bias: Tensor
    first: int
    shortcut: Tensor | None
    last: int
    pixels: int  # of the result

    def run(self, tiling: Tiling | None) -> Tensor:
        """Run on our tensor-core kernel with this tiling, or on cuDNN if it is None."""
        epilogue = self.bias, self.first, self.shortcut, self.last
        if tiling is None:
            y = torch_convolution(self.x, self.weights, self.window, self.groups)
            finish_convolution(y, *epilogue, y)
        else:
            y = self.x.new_empty((self.pixels, len(self.weights)))
            tensor_core_convolution(self.x, self.weights, list(self.window), *tiling, *epilogue, y)
        return y

    def key(self) -> str:
        """Return a cache key that holds all that the speed depends on."""
        x = self.x
        layer = f"{len(self.weights)}/{self.groups} {self.window[:]}"
        return f"{x.dtype} {len(x)} {x.shape[1]}/{x.stride(0)} {layer}"

    def suits_tensor_cores(self) -> bool:
        x = self.x
        lengths = (x.shape[1], x.stride(0), int(x.storage_offset()))
        packed = all(length * x.element_size() % PACK_BYTES == 0 for length in lengths)
        small = max(self.window) <= _LARGEST_SIDE and max(len(x), self.pixels) < 1 << 30
        return self.groups == 1 and packed and small

    def tilings(self) -> list[Tiling]:
        found = []
        for tile, (pixels, filters) in enumerate(TILES):
            blocks = math.ceil(self.pixels / pixels) * math.ceil(len(self.weights) / filters)
            most = min(_ENOUGH_BLOCKS // blocks, self.weights[0].nbytes // _SHORTEST_SPLIT)
            found += [Tiling(tile, splits) for splits in _SPLITS if splits <= max(most, 1)]
        return found


def prefers_planar(job: Job) -> bool:
    """Whether cuDNN runs a strict float32 convolution faster on planar (NCHW) tensors."""
    x, window = job.x, job.window
    is_one_image = job.pixels == math.prod(window.positions())
    layer = "inference", x.shape[1], tuple(job.weights.shape), job.groups, window[2:], is_one_image
    jobs = {False: job}

    def convolve(planar: bool) -> Tensor:
        if planar not in jobs:  # on the first call, which is not timed
            jobs[True] = job._replace(weights=planar_filters(job.weights, window.size))
        return jobs[planar].run(None)

    return planar_wins(x.device, layer, (len(x), *window[:2]), convolve)


class TilingChooser:
    """Picks a tiling of our tensor-core kernel, once that has passed a check, or None for cuDNN."""

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        self.cache = _cache_of(device)
        self.usable = has_tensor_cores(device, dtype)
        self.choices = self.cache.read() if self.cache else {}

    def __call__(self, job: Job) -> Tiling | None:
        if not (self.usable and job.suits_tensor_cores()):
            return None
        if (key := job.key()) not in self.choices:
            self.choices[key] = self._race(job)
            if self.cache and self.usable:
                self.cache.add({key: self.choices[key]})
        return Tiling(*self.choices[key]) if self.choices[key] else None

    def _race(self, job: Job) -> Tiling | None:
        # On noise, since the first real input may be blank.
        random = torch.Generator(job.x.device).manual_seed(0)
        x = job.x.new_empty((len(job.x), max(job.x.stride(0), job.x.shape[1])))
        job = job._replace(x=x.normal_(generator=random)[:, : job.x.shape[1]])
        if job.shortcut is not None:
            job = job._replace(shortcut=torch.empty_like(job.shortcut).normal_(generator=random))
        expected = job.run(None).float()
        # Sums are rounded before an activation that may squash them.
        largest_sum = torch_convolution(job.x, job.weights, job.window).abs().max()
        rounding = max(torch.finfo(x.dtype).eps, torch.finfo(torch.float16).eps)  # TF32's too
        allowed = 4 * rounding * float(expected.abs().max() + largest_sum)
        if not math.isfinite(allowed):
            return None
        times: dict[Tiling | None, float] = {None: device_seconds(lambda: job.run(None))}
        for tiling in job.tilings():
            if fault := _fault(job, tiling, expected, allowed):
                logger.warning(
                    "Our tensor-core convolution failed its check (%s with %s on %s), so cuDNN "
                    "runs instead. Please report the output of `darknetpy selftest`.",
                    *(fault, tiling, job.window),
                )
                self.usable = False
                return None
            times[tiling] = device_seconds(lambda tiling=tiling: job.run(tiling))  # type: ignore[misc]
        return min(times, key=times.__getitem__)


def _fault(job: Job, tiling: Tiling, expected: Tensor, allowed: float) -> str:
    try:
        error = float((job.run(tiling) - expected).abs().max())
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as refusal:
        return str(refusal).partition("\n")[0]
    return "" if error <= allowed else f"off by {error:.3g}"


def _cache_of(device: torch.device) -> DeviceCache | None:
    library = native.library("cuda") if device.type == "cuda" else None
    return DeviceCache("convolutions", library.path, device) if library else None
