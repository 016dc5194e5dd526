"""The ncnn form of each ONNX operator that our exports hold.

A rule takes the builder, the result's shape, the node's inputs (blobs, or arrays for constants)
and its attributes. It returns the result's name and the shape in which ncnn stores it.
The numbers of the settings are those of ncnn's table of operators.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darknetpy.exporters.ncnn_net import Blob, NcnnBuilder, Shape, around_axis

Array = NDArray[Any]
Made = tuple[str, Shape]
Rule = Callable[..., Made]


def _elementwise(kind: str, settings: dict[int, Any] | None = None) -> Rule:
    return lambda net, _, x: (net.add(kind, [x.name], dict(settings or {})), x.stored)


def _with_alpha(kind: str) -> Rule:
    return lambda net, _, x, alpha: (net.add(kind, [x.name], {0: alpha}), x.stored)


def _clip(
    net: NcnnBuilder, _: Shape, x: Blob, low: Array | None = None, high: Array | None = None
) -> Made:
    limits = -math.inf if low is None else float(low), math.inf if high is None else float(high)
    return net.add("Clip", [x.name], dict(enumerate(limits))), x.stored


def _arithmetic(operation: int, swapped: int) -> Rule:
    """`swapped` is the operation with its operands the other way round."""

    def rule(net: NcnnBuilder, shape: Shape, a: Blob | Array, b: Blob | Array) -> Made:
        for x, other, kind in ((a, b, operation), (b, a, swapped)):
            if isinstance(x, Blob) and isinstance(other, np.ndarray) and other.size == 1:
                settings = {0: kind, 1: 1, 2: float(other.item())}
                return net.add("BinaryOp", [x.name], settings), x.stored
        # With as many axes on both sides, ncnn broadcasts as ONNX does.
        stored = shape[1:] if shape[0] == 1 else shape
        names = [net.stored_as(x, ((1,) * len(shape) + x.shape)[-len(stored) :]) for x in (a, b)]
        return net.add("BinaryOp", names, {0: operation}), stored

    return rule


def _multiply(net: NcnnBuilder, shape: Shape, a: Blob | Array, b: Blob | Array) -> Made:
    """ONNX has swish and mish as products, and ncnn a layer for each."""
    if isinstance(a, Blob) and isinstance(b, Blob) and a.shape == b.shape:
        gate = net.makers[b.name]
        if gate.kind == "Sigmoid" and gate.inputs == [a.name]:
            return net.add("Swish", [a.name]), a.stored
        inner = net.makers[gate.inputs[0]] if gate.kind == "TanH" else gate
        if inner is not gate and inner.kind == "Softplus" and inner.inputs == [a.name]:
            return net.add("Mish", [a.name]), a.stored
    return _arithmetic(2, 2)(net, shape, a, b)


def _same_data(net: NcnnBuilder, shape: Shape, x: Blob, *_: Any) -> Made:
    return x.name, x.stored


def _transpose(net: NcnnBuilder, shape: Shape, x: Blob, perm: list[int]) -> Made:
    """Axes that stay side by side count as one, which brings a reorg's six down to four."""
    long = [axis for axis, length in enumerate(x.shape) if length > 1]
    groups = _runs([long.index(axis) for axis in perm if axis in long])
    if len(groups) < 2:
        return x.name, x.stored
    before = sorted(groups, key=min)
    lengths = tuple(math.prod(x.shape[long[i]] for i in group) for group in before)
    order = tuple(before.index(group) for group in groups)
    source = net.stored_as(x, lengths)
    number = list(itertools.permutations(range(len(order)))).index(order)
    return net.add("Permute", [source], {0: number}), tuple(lengths[axis] for axis in order)


def _runs(numbers: Sequence[int]) -> list[list[int]]:
    """Split a sequence wherever it does not count up by one."""
    runs = itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
    return [[number for _, number in run] for _, run in runs]


def _take(net: NcnnBuilder, x: Blob, axis: int, indices: Sequence[int]) -> Blob:
    """ncnn neither gathers nor slices in steps, so each run of indices is cropped and joined."""
    stored, own = around_axis(x.shape, axis)
    source = net.stored_as(x, stored)
    parts = [
        net.add("Crop", [source], {9: [run[0]], 10: [run[-1] + 1], 11: [own]})
        for run in _runs(indices)
    ]
    name = parts[0] if len(parts) == 1 else net.add("Concat", parts, {0: own})
    return Blob(name, _resized(x.shape, axis, len(indices)), _resized(stored, own, len(indices)))


def _resized(shape: Shape, axis: int, length: int) -> Shape:
    return tuple(length if i == axis % len(shape) else own for i, own in enumerate(shape))


def _slice(
    net: NcnnBuilder, _: Shape, x: Blob, starts: Array, ends: Array, axes: Array,
    steps: Array | None = None,
) -> Made:  # fmt: skip
    for i, axis in enumerate(axes.tolist()):
        wanted = slice(starts[i], ends[i], 1 if steps is None else steps[i])
        x = _take(net, x, axis, range(x.shape[axis])[wanted])
    return x.name, x.stored


def _gather(net: NcnnBuilder, _: Shape, x: Blob, indices: Array, axis: int) -> Made:
    taken = _take(net, x, axis, indices.flatten().tolist())
    return taken.name, taken.stored


def _concatenate(net: NcnnBuilder, shape: Shape, *parts: Blob, axis: int) -> Made:
    names = [net.stored_as(part, around_axis(part.shape, axis)[0]) for part in parts]
    stored, own = around_axis(shape, axis)
    return net.add("Concat", names, {0: own}) if len(names) > 1 else names[0], stored


def _pad(net: NcnnBuilder, _: Shape, x: Blob, pads: Array, fill: Array) -> Made:
    """One axis at a time, as the rows of a blob of three."""
    for axis, (before, after) in enumerate(pads.reshape(2, -1).T.tolist()):
        if before or after:
            outer, inner = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
            source = net.stored_as(x, (outer, x.shape[axis], inner))
            name = net.add("Padding", [source], {0: before, 1: after, 5: float(fill)})
            length = before + x.shape[axis] + after
            x = Blob(name, _resized(x.shape, axis, length), (outer, length, inner))
    return x.name, x.stored


def _reduction(operation: int) -> Rule:
    def rule(net: NcnnBuilder, _: Shape, x: Blob, axes: Sequence[int], keepdims: int) -> Made:
        for axis in map(int, axes):
            stored, own = around_axis(x.shape, axis)
            settings = {0: operation, 1: 0, 3: [own], 4: 1, 5: 1}
            name = net.add("Reduction", [net.stored_as(x, stored)], settings)
            x = Blob(name, _resized(x.shape, axis, 1), _resized(stored, own, 1))
        return x.name, x.stored

    return rule


def _softmax(net: NcnnBuilder, shape: Shape, x: Blob, axis: int) -> Made:
    stored, own = around_axis(shape, axis)
    return net.add("Softmax", [net.stored_as(x, stored)], {0: own, 1: 1}), stored


def _log_softmax(net: NcnnBuilder, shape: Shape, x: Blob, axis: int) -> Made:
    name, stored = _softmax(net, shape, x, axis)
    return net.add("UnaryOp", [name], {0: 8}), stored


def _exponential(net: NcnnBuilder, _: Shape, x: Blob) -> Made:
    """[softmax] is the exponential of a logarithm, which float16 would round coarsely."""
    before = net.makers[x.name]
    if (before.kind, before.settings) == ("UnaryOp", {0: 8}):
        return before.inputs[0], x.stored
    return net.add("UnaryOp", [x.name], {0: 7}), x.stored


def _convolve(
    net: NcnnBuilder, shape: Shape, x: Blob, weight: Array, bias: Array | None = None, *,
    kernel_shape: list[int], strides: list[int], pads: list[int], dilations: list[int], group: int,
) -> Made:  # fmt: skip
    settings = {0: len(weight), 5: bias is not None, 6: weight.size}
    numbers = [*kernel_shape, *dilations, *strides, *pads]
    settings.update(zip((11, 1, 12, 2, 13, 3, 14, 4, 16, 15), numbers, strict=True))
    kind = "Convolution"
    if group > 1:
        kind, settings[7] = "ConvolutionDepthWise", group
    source = net.stored_as(x, x.shape[1:])
    return net.add(kind, [source], settings, net.kernel(weight, bias)), shape[1:]


def _connect(
    net: NcnnBuilder, shape: Shape, x: Blob, weight: Array, bias: Array | None = None,
    transB: int = 0,
) -> Made:  # fmt: skip
    rows = weight if transB else weight.T
    settings = {0: len(rows), 1: bias is not None, 2: rows.size}
    source = net.stored_as(x, x.shape[1:])
    return net.add("InnerProduct", [source], settings, net.kernel(rows, bias)), shape[1:]


def _pooling(kind: int) -> Rule:
    def rule(
        net: NcnnBuilder, shape: Shape, x: Blob, kernel_shape: list[int], strides: list[int],
        pads: list[int],
    ) -> Made:  # fmt: skip
        settings = {0: kind, 5: 1}  # 5=1: no padding but the given one
        numbers = [*kernel_shape, *strides, *pads]
        settings.update(zip((11, 1, 12, 2, 13, 3, 15, 14), numbers, strict=True))
        return net.add("Pooling", [net.stored_as(x, x.shape[1:])], settings), shape[1:]

    return rule


def _global_average(net: NcnnBuilder, shape: Shape, x: Blob) -> Made:
    return net.add("Pooling", [net.stored_as(x, x.shape[1:])], {0: 1, 4: 1}), shape[1:2]


def _upsample(net: NcnnBuilder, shape: Shape, x: Blob, _: None, scales: Array, **__: Any) -> Made:
    settings = {0: 1, 1: float(scales[2]), 2: float(scales[3])}
    return net.add("Interp", [net.stored_as(x, x.shape[1:])], settings), shape[1:]


RULES: dict[str, Rule] = {
    "Abs": _elementwise("UnaryOp", {0: 0}),
    "Add": _arithmetic(0, 0),
    "AveragePool": _pooling(1),
    "Clip": _clip,
    "Concat": _concatenate,
    "Conv": _convolve,
    "Div": _arithmetic(3, 8),
    "Elu": _with_alpha("ELU"),
    "Exp": _exponential,
    "Floor": _elementwise("UnaryOp", {0: 2}),
    "Gather": _gather,
    "Gemm": _connect,
    "GlobalAveragePool": _global_average,
    "Identity": _same_data,
    "LeakyRelu": _with_alpha("ReLU"),
    "Log": _elementwise("UnaryOp", {0: 8}),
    "LogSoftmax": _log_softmax,
    "MatMul": _connect,
    "MaxPool": _pooling(0),
    "Mul": _multiply,
    "Neg": _elementwise("UnaryOp", {0: 1}),
    "Pad": _pad,
    "Pow": _arithmetic(6, 9),
    "ReduceMax": _reduction(4),
    "ReduceMean": _reduction(3),
    "ReduceSum": _reduction(0),
    "Relu": _elementwise("ReLU"),
    "Reshape": _same_data,
    "Resize": _upsample,
    "Sigmoid": _elementwise("Sigmoid"),
    "Slice": _slice,
    "Softmax": _softmax,
    "Softplus": _elementwise("Softplus"),
    "Sqrt": _elementwise("UnaryOp", {0: 5}),
    "Sub": _arithmetic(1, 7),
    "Tanh": _elementwise("TanH"),
    "Transpose": _transpose,
}
