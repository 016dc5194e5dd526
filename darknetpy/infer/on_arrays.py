"""The work around a forward pass on a CPU: resizing, decoding and NMS, on NumPy arrays.

on_tensors.py has the same methods for a GPU.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from darknetpy.layers.context import Context
from darknetpy.layers.gaussian_yolo import GaussianYolo
from darknetpy.layers.head import AnchorHead, Head
from darknetpy.layers.region import Region
from darknetpy.layers.yolo import Yolo
from darknetpy.machine import avoid_lost_threads, compute_threads
from darknetpy.model.model import Model
from darknetpy.ops import host
from darknetpy.ops.host import Floats

if TYPE_CHECKING:
    from darknetpy.infer.on_tensors import TensorOps

_NATIVE_HEADS = (Yolo, GaussianYolo, Region)  # exact types: a subclass may mean something else


def ops_for(model: Model) -> ArrayOps | TensorOps:
    """The operations that suit the values of `make_plan(model)`."""
    if model.device.type == "cpu":
        return ArrayOps(model)
    from darknetpy.infer.on_tensors import TensorOps

    return TensorOps(model)


class ArrayOps:
    def __init__(self, model: Model) -> None:
        self._model = model

    def to_device(self, array: NDArray[Any]) -> Any:
        return array

    def to_host(self, values: Any) -> NDArray[Any]:
        return values

    def resize(self, image: NDArray[np.uint8], height: int, width: int, place: list[int]) -> Any:
        """Darknet's resize into `place`, which is left, top, width and height; the rest is grey."""
        return host.resize_image(image, height, width, place, compute_threads())

    def batch(self, pixels: Sequence[Any]) -> Any:
        """Resized images as a plan's input."""
        return (pixels[0][None] if len(pixels) == 1 else np.stack(pixels)).transpose(0, 3, 1, 2)

    def decode(self, context: Context, outputs: list[Any], frames: Any, threshold: float) -> Any:
        """The rows of `ops.heads.dispatch.head_decode`, head after head."""
        if not self._has_native_heads():
            tensors = list(map(self._torch.to_device, outputs))
            rows = self._torch.decode(context, tensors, self._torch.to_device(frames), threshold)
            return self._torch.to_host(rows)
        parts = []
        for head, x in zip(self._anchor_heads(), outputs, strict=True):
            settings = *_anchors(head, context, x), *_kind(head, context), threshold
            parts.append(host.head_decode(_raw(head, x), frames, *settings, compute_threads()))
        return parts[0] if len(parts) == 1 else np.concatenate(parts, 1)

    def statistics(self, context: Context, outputs: list[Any], truths: Floats) -> Floats:
        """The sums behind each head's loss, for truths as (images, boxes, 5)."""
        if not self._has_native_heads():
            tensors = list(map(self._torch.to_device, outputs))
            return self._torch.statistics(context, tensors, truths)
        sums = []
        for head, x in zip(self._anchor_heads(), outputs, strict=True):
            weights = np.array(head.class_weights or [1] * head.classes, np.float32)
            settings = *_anchors(head, context, x), weights, *_kind(head, context)
            wanted = _mapped(head.class_map, truths)
            sums.append(host.head_statistics(_raw(head, x), wanted, *settings, compute_threads()))
        return np.stack(sums)

    def head_output(self, context: Context, head: Head, x: Any) -> Floats:
        """What Darknet calls a head's output: its input with most values squashed."""
        if not self._has_native_heads():
            return self._torch.head_output(context, head, self._torch.to_device(x))
        assert isinstance(head, Yolo | Region)
        raw = x.reshape(len(x), len(head.mask), -1, *x.shape[2:]).transpose(2, 0, 1, 3, 4)
        output = _region_output(head, raw) if isinstance(head, Region) else _yolo_output(head, raw)
        return output.transpose(1, 2, 0, 3, 4).reshape(x.shape)

    def nms(self, rows: Any, limit: float, exponent: float) -> Any:
        """The scores of `rows`, with those of suppressed boxes zeroed."""
        return host.nms(rows, limit, exponent, compute_threads())

    def survivors(self, rows: Any, kept: Any) -> tuple[NDArray[np.intp], Floats, Floats]:
        """For each row that kept a score: its image's number, the row, and the scores kept."""
        images, places = rows[..., 4].nonzero()  # far fewer to look through than all the scores
        scored = kept[images, places].max(-1) > 0
        images, places = images[scored], places[scored]
        return images, rows[images, places], kept[images, places]

    def replay(self, key: Hashable, work: Callable[..., list[Any]], *inputs: Any) -> list[Any]:
        """`work(*inputs)`. Only a GPU has something to gain from recording it."""
        return work(*inputs)

    def _has_native_heads(self) -> bool:
        return all(type(head) in _NATIVE_HEADS for head in self._model.spec.heads)

    def _anchor_heads(self) -> list[AnchorHead]:
        return [head for head in self._model.spec.heads if isinstance(head, AnchorHead)]

    @property
    def _torch(self) -> TensorOps:
        avoid_lost_threads()
        return self._tensor_ops

    @functools.cached_property
    def _tensor_ops(self) -> TensorOps:
        from darknetpy.infer.on_tensors import TensorOps

        return TensorOps(self._model)


def _raw(head: AnchorHead, x: Floats) -> Floats:
    """A head's input as (images, height, width, anchors, values)."""
    return x.transpose(0, 2, 3, 1).reshape(len(x), *x.shape[2:], len(head.mask), -1)


def _logistic(x: Floats) -> Floats:
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * x), np.float32)  # a form that cannot overflow


def _yolo_output(head: Yolo, raw: Floats) -> Floats:
    """`raw` has a prediction's values along its first axis."""
    output = raw.copy() if head.new_coords else _logistic(raw)
    step = head.box_values // 4  # in [Gaussian_yolo] each is followed by its spread
    centres, sizes = slice(0, 2 * step, step), slice(2 * step, 4 * step, step)
    output[centres] = output[centres] * head.scale_x_y - 0.5 * (head.scale_x_y - 1)
    output[sizes] = raw[sizes]
    return output


def _region_output(head: Region, raw: Floats) -> Floats:
    output = raw.copy()
    output[4] = _logistic(raw[4])
    if head.softmax:
        output[5:] = np.exp(raw[5:] - raw[5:].max(0))
        output[5:] /= output[5:].sum(0)
    return output


def _anchors(head: AnchorHead, context: Context, x: Any) -> tuple[Floats, NDArray[np.int32]]:
    """All the anchors as fractions of the image, and the numbers of this head's."""
    unit = np.array(head.anchor_unit(context, x), np.float32)
    return np.array(head.anchors, np.float32) / unit, np.array(head.mask, np.int32)


def _kind(head: AnchorHead, context: Context) -> tuple[int, list[float]]:
    return head.kernel, [float(option) for option in head.options(context)]


def _mapped(class_map: tuple[int, ...], truths: Floats) -> Floats:
    """The truths with each listed class replaced by the one that it stands for."""
    mapped = truths.copy()
    listed = (truths[..., 4] >= 0) & (truths[..., 4] < len(class_map))
    mapped[listed, 4] = np.array(class_map, np.float32)[truths[listed, 4].astype(np.intp)]
    return mapped
