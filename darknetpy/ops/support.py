"""What the native kernels can do, for code that must know it without importing torch."""

from __future__ import annotations

from collections.abc import Sequence
from types import ModuleType
from typing import NamedTuple

from darknetpy.ops.runtime import native

# Those that kernels fuse, in the order of Activation in csrc/math/activation.h.
FUSED_ACTIVATIONS = ("linear", "leaky", "relu", "relu6", "logistic", "mish", "swish")
NORM_EPSILON = 1e-5  # kNormEpsilon in csrc/kernels.h


class Geometry(NamedTuple):
    """The arguments of `conv2d` that follow the bias."""

    stride: tuple[int, int]  # down, across
    padding: int
    dilation: int
    groups: int


_MAX_REACH = 32  # of a native window or stride, which bounds the rows that a thread copies


def tuned_library() -> ModuleType | None:
    """The CPU's library if it has convolutions for this instruction set, else None."""
    library = native.library("cpu")
    tuned = library and native.INSTRUCTION_SETS[library.active_isa()] != "portable"
    return library if tuned else None


def has_native_kernel(weight_shape: Sequence[int], geometry: Geometry) -> bool:
    """Return whether the CPU has a kernel: it has for dense filters, and usual depthwise ones."""
    filters, channels, size, _ = weight_shape
    stride, padding, dilation, groups = geometry
    if groups == 1:
        return max(size * dilation, padding, *stride) <= _MAX_REACH
    depthwise = filters == groups and channels == 1
    return depthwise and size in (3, 5) and stride in ((1, 1), (2, 2)) and dilation == 1
