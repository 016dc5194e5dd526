"""The CPU's back end for all that follows the layers: heads, decoding and NMS, without torch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from types import ModuleType

import numpy as np
from numpy.typing import NDArray

from darknetpy.infer.backends.stages import Call, Stage
from darknetpy.infer.graph import Decode, Graph, HeadOutput, Nms, Node, Statistics
from darknetpy.layers.context import Context
from darknetpy.layers.gaussian_yolo import GaussianYolo
from darknetpy.layers.head import AnchorHead
from darknetpy.layers.region import Region
from darknetpy.layers.yolo import Yolo
from darknetpy.machine import compute_threads
from darknetpy.ops.host import Floats
from darknetpy.ops.runtime import native

_NATIVE_HEADS = (Yolo, GaussianYolo, Region)  # exact types: a subclass may mean something else


class CpuHeadBackend:
    """Unlike the convolutions, these kernels exist for every instruction set."""

    def __init__(self) -> None:
        self._loaded = native.library("cpu")

    @property
    def _library(self) -> ModuleType:
        assert self._loaded
        return self._loaded

    def supports(self, node: Node) -> bool:
        if not self._loaded:
            return False
        if isinstance(node, Decode | Statistics):
            return all(type(head.layer) in _NATIVE_HEADS for head in node.heads)
        if isinstance(node, HeadOutput):
            return type(node.layer) in _NATIVE_HEADS
        return isinstance(node, Nms)

    def compile(self, graph: Graph) -> list[Stage]:
        heads = [head for head in graph.spec.heads if isinstance(head, AnchorHead)]
        return [Stage(n.sources, (n.result,), self._function(n, heads)) for n in graph.nodes]

    def _function(self, node: Node, heads: list[AnchorHead]) -> Callable[..., list[Floats]]:
        if isinstance(node, Decode):
            return partial(self._decode, heads)
        if isinstance(node, Statistics):
            return partial(self._statistics, heads)
        if isinstance(node, Nms):
            return partial(self._nms, node.layer.nms_exponent)
        assert isinstance(node.layer, Yolo | Region)
        return partial(_head_output, node.layer)

    def _decode(
        self, heads: Sequence[AnchorHead], call: Call, frames: Floats, units: Floats | None,
        *inputs: Floats,
    ) -> list[Floats]:  # fmt: skip
        parts = []
        for head, x in zip(heads, inputs, strict=True):
            settings = *head_anchors(head, call.context, x), *head_kernel(head, call.context)
            parts.append(
                self._library.head_decode(
                    _by_prediction(head, x), frames, *settings, call.threshold, compute_threads()
                )
            )
        rows = parts[0] if len(parts) == 1 else np.concatenate(parts, 1)
        if units is not None:
            rows[..., :4] *= units[:, None]
        return [rows]

    def _statistics(
        self, heads: Sequence[AnchorHead], call: Call, truths: Floats, *inputs: Floats
    ) -> list[Floats]:
        sums = []
        for head, x in zip(heads, inputs, strict=True):
            weights = np.array(head.class_weights or [1] * head.classes, np.float32)
            arrays = _by_prediction(head, x), _mapped(head.class_map, truths)
            settings = *head_anchors(head, call.context, x), weights
            kernel = head_kernel(head, call.context)
            sums.append(
                self._library.head_statistics(*arrays, *settings, *kernel, compute_threads())
            )
        return [np.stack(sums)]

    def _nms(self, exponent: float, call: Call, rows: Floats) -> list[Floats]:
        kept = rows[..., 5:]
        if call.nms:
            kept = self._library.nms(rows, call.nms, exponent, compute_threads())
        images, places = rows[..., 4].nonzero()  # far fewer to look through than all the scores
        scored = kept[images, places].max(-1) > 0
        images, places = images[scored], places[scored]
        columns = images[:, None], rows[images, places], kept[images, places]
        return [np.concatenate(columns, 1, dtype=np.float32)]


def head_anchors(head: AnchorHead, context: Context, x: Floats) -> tuple[Floats, NDArray[np.int32]]:
    """All the anchors as fractions of the image, and the numbers of this head's."""
    unit = np.array(head.anchor_unit(context, x), np.float32)
    return np.array(head.anchors, np.float32) / unit, np.array(head.mask, np.int32)


def head_kernel(head: AnchorHead, context: Context) -> tuple[int, list[float]]:
    """The kind of head and its options, as the kernels take them."""
    return head.kernel, [float(option) for option in head.options(context)]


def _by_prediction(head: AnchorHead, x: Floats) -> Floats:
    """A head's input as (images, height, width, anchors, values)."""
    return x.transpose(0, 2, 3, 1).reshape(len(x), *x.shape[2:], len(head.mask), -1)


def _mapped(class_map: tuple[int, ...], truths: Floats) -> Floats:
    """The truths with each listed class replaced by the one that it stands for."""
    mapped = truths.copy()
    listed = (truths[..., 4] >= 0) & (truths[..., 4] < len(class_map))
    mapped[listed, 4] = np.array(class_map, np.float32)[truths[listed, 4].astype(np.intp)]
    return mapped


def _head_output(head: Yolo | Region, call: Call, x: Floats) -> list[Floats]:
    raw = x.reshape(len(x), len(head.mask), -1, *x.shape[2:]).transpose(2, 0, 1, 3, 4)
    output = _region_output(head, raw) if isinstance(head, Region) else _yolo_output(head, raw)
    return [output.transpose(1, 2, 0, 3, 4).reshape(x.shape)]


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
