"""The kernels around a forward pass, on NumPy arrays. Only their references import torch.

Each takes the arguments of the torch op of its name, and then a count of threads. The native
forms are in csrc/bind/detection.h.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darknetpy.ops.runtime.native import HostKernel

Floats = NDArray[np.float32]


def resize_floats(image: Floats, height: int, width: int) -> Floats:
    """Darknet's resize of a float (height, width, channels) image."""
    first, second, fraction = _taps(width, image.shape[1])
    wide = (1 - fraction[:, None]) * image[:, first] + fraction[:, None] * image[:, second]
    wide[:, -1] = image[:, -1]
    first, second, fraction = _taps(height, image.shape[0])
    resized = (1 - fraction[:, None, None]) * wide[first]
    # The last row lacks its second tap, which blackens it at some sizes, as in Darknet.
    resized[:-1] += fraction[:-1, None, None] * wide[second[:-1]]
    return resized


def _taps(targets: int, sources: int) -> tuple[NDArray[np.intp], NDArray[np.intp], Floats]:
    scale = np.float32(sources - 1) / np.float32(targets - 1) if targets > 1 else np.float32(0)
    position = np.arange(targets, dtype=np.float32) * scale
    first = np.minimum(position.astype(np.intp), sources - 1)
    return first, np.minimum(first + 1, sources - 1), position - first.astype(np.float32)


@HostKernel
def resize_image(
    image: NDArray[np.uint8], height: int, width: int, place: Sequence[int], threads: int
) -> Floats:
    from darknetpy.ops import resize

    return _on_tensors(resize.resize_image.reference, image, height, width, place).numpy()


@HostKernel
def head_decode(*arguments: Any) -> Floats:
    from darknetpy.ops.heads import dispatch

    return _on_tensors(dispatch.head_decode.reference, *arguments[:-1]).numpy()


@HostKernel
def head_statistics(*arguments: Any) -> Floats:
    """The statistics of `head_loss`, without its delta."""
    from darknetpy.ops.heads import dispatch

    return _on_tensors(dispatch.head_loss.reference, *arguments[:-1])[1].numpy()


@HostKernel
def nms(rows: Floats, limit: float, exponent: float, threads: int) -> Floats:
    from darknetpy.ops import nms as torch_ops

    return _on_tensors(torch_ops.nms.reference, rows, limit, exponent).numpy()


def _on_tensors(reference: Callable[..., Any], *arguments: Any) -> Any:
    import torch

    return reference(
        *(torch.from_numpy(x.copy()) if isinstance(x, np.ndarray) else x for x in arguments)
    )
