"""The ONNX form of each torch operation that layers use.

A rule takes the graph, the result's shape for one image, and the operation's own arguments.
The batch is taken to be the first axis throughout; the export's check proves that it was.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from darknetpy.exporters.onnx_graph import GraphBuilder, Operand, Unexportable, Value

Shape = Sequence[int]
Rule = Callable[..., Any]

RULES: dict[str, Rule] = {}


def _rule(names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names.split(), rule))
        return rule

    return register


def _plain(kind: str) -> Rule:
    return lambda graph, _, *operands: graph.add(kind, *operands)


def _is_all(operand: Operand, number: float) -> bool:
    return not isinstance(operand, Value) and bool((torch.as_tensor(operand) == number).all())


def _arithmetic(kind: str, neutral: float) -> Rule:
    def rule(graph: GraphBuilder, shape: Shape, a: Operand, b: Operand) -> Value:
        if isinstance(a, Value) and a.shape == shape and _is_all(b, neutral):
            return a
        if isinstance(b, Tensor) and b.numel() > 1 and b.ndim < len(shape) and shape[0] == 1:
            b = b.expand(shape)  # OpenCV 4.6 cannot broadcast along the last axis
        return graph.add(kind, a, b)

    return rule


for _kind in ("Abs", "Exp", "Floor", "Log", "Neg", "Relu", "Sigmoid", "Sqrt", "Tanh"):
    RULES[_kind.lower()] = _plain(_kind)
RULES.update(
    add=_arithmetic("Add", 0),
    sub=_arithmetic("Sub", 0),
    mul=_arithmetic("Mul", 1),
    div=_arithmetic("Div", 1),
    eq=_plain("Equal"),
    ge=_plain("GreaterOrEqual"),
    lt=_plain("Less"),
    mm=_plain("MatMul"),
    rsub=lambda graph, _, x, other: graph.add("Sub", other, x),
    pow=lambda graph, _, x, n: graph.add("Mul", x, x) if n == 2 else graph.add("Pow", x, n),
    silu=lambda graph, _, x: graph.add("Mul", x, graph.add("Sigmoid", x)),
    mish=lambda graph, _, x: graph.add("Mul", x, graph.add("Tanh", graph.add("Softplus", x))),
    leaky_relu=lambda graph, _, x, slope=0.01: graph.add("LeakyRelu", x, alpha=float(slope)),
    elu=lambda graph, _, x, alpha=1.0: graph.add("Elu", x, alpha=float(alpha)),
    hardtanh=lambda graph, _, x, low=-1, high=1: graph.add("Clip", x, low, high),
    clamp=lambda graph, _, x, low=None, high=None: graph.add("Clip", x, low, high),
    _softmax=lambda graph, _, x, axis, __: graph.add("Softmax", x, axis=axis),
    _log_softmax=lambda graph, _, x, axis, __: graph.add("LogSoftmax", x, axis=axis),
    permute=lambda graph, shape, x, axes: graph.add(
        "Transpose", x, perm=[axis % len(shape) for axis in axes]
    ),
)


@_rule("alias clone detach")
def _same(graph: GraphBuilder, shape: Shape, x: Value, **_: object) -> Value:
    return x


@_rule("new_ones new_zeros new_full new_empty")
def _constant(*arguments: object, **_: object) -> None:
    return None


@_rule("_to_copy")
def _convert(
    graph: GraphBuilder, shape: Shape, x: Value, dtype: torch.dtype | None = None, **_: object
) -> Value:
    if dtype and not dtype.is_floating_point:
        raise Unexportable(f"a tensor of {dtype}")
    return graph.cast(x)


@_rule("ones_like")
def _ones(graph: GraphBuilder, shape: Shape, x: Value, **_: object) -> Value:
    return graph.add("Add", graph.add("Mul", x, 0.0), 1.0)


@_rule("gt")
def _greater(graph: GraphBuilder, shape: Shape, x: Value, limit: Operand) -> Value | None:
    return None if _is_all(limit, -math.inf) else graph.add("Greater", x, limit)


@_rule("where")
def _where(
    graph: GraphBuilder, shape: Shape, condition: Operand, a: Operand, b: Operand
) -> Operand:
    return a if _is_all(condition, True) else graph.add("Where", condition, a, b)


@_rule("remainder")
def _remainder(graph: GraphBuilder, shape: Shape, x: Value, n: float) -> Value:
    return graph.add("Sub", x, graph.add("Mul", graph.add("Floor", graph.add("Div", x, n)), n))


@_rule("gelu")
def _gelu(graph: GraphBuilder, shape: Shape, x: Value, approximate: str) -> Value:
    cubic = graph.add(
        "Mul", x, graph.add("Add", graph.add("Mul", graph.add("Mul", x, x), 0.044715), 1.0)
    )
    return graph.add(
        "Mul", x, graph.add("Sigmoid", graph.add("Mul", cubic, math.sqrt(8 / math.pi)))
    )


@_rule("view _unsafe_view reshape unsqueeze squeeze")
def _reshape(graph: GraphBuilder, shape: Shape, x: Value, *_: object) -> Value:
    return x if x.shape == shape else graph.add("Reshape", x, [-1, *shape[1:]])


@_rule("slice")
def _slice(
    graph: GraphBuilder, shape: Shape, x: Value, axis: int = 0, start: int | None = None,
    end: int | None = None, step: int = 1,
) -> Value:  # fmt: skip
    if x.shape == shape:
        return x
    axis %= len(shape)
    start, end, _ = slice(start, end).indices(x.shape[axis])
    concat_axis, parts = graph.concat_parts.get(x.name, (None, []))
    if concat_axis == axis and step == 1:  # take it from the part that it lies in
        ends = itertools.accumulate(part.shape[axis] for part in parts)
        for part, last in zip(parts, ends, strict=True):
            if (
                isinstance(part, Value)
                and (first := last - part.shape[axis]) <= start < end <= last
            ):
                return _slice(graph, shape, part, axis, start - first, end - first)
    return graph.add("Slice", x, [start], [end], [axis], [step])


@_rule("split split_with_sizes")
def _split(
    graph: GraphBuilder, _: Shape, x: Value, sizes: int | list[int], axis: int = 0
) -> list[Value]:
    pieces = torch.empty(x.shape, device="meta").split(sizes, axis)
    ends = itertools.accumulate(piece.shape[axis] for piece in pieces)
    return [
        _slice(graph, piece.shape, x, axis, end - piece.shape[axis], end)
        for piece, end in zip(pieces, ends, strict=True)
    ]


@_rule("select")
def _select(graph: GraphBuilder, shape: Shape, x: Value, axis: int, index: int) -> Value:
    kept = list(x.shape)
    kept[axis] = 1
    return _reshape(graph, shape, _slice(graph, tuple(kept), x, axis, index, index + 1 or None))


@_rule("index_select")
def _gather(graph: GraphBuilder, shape: Shape, x: Value, axis: int, indices: Tensor) -> Value:
    return graph.add("Gather", x, indices.long(), axis=axis)


@_rule("unfold")
def _windows(graph: GraphBuilder, shape: Shape, x: Value, axis: int, size: int, step: int) -> Value:
    places = np.arange(shape[axis])[:, None] * step + np.arange(size)
    order = [i for i in range(len(shape)) if i != axis + 1]
    return graph.add(
        "Transpose", graph.add("Gather", x, places, axis=axis), perm=[*order, axis + 1]
    )


@_rule("cat")
def _concatenate(
    graph: GraphBuilder, shape: Shape, parts: list[Value | Tensor], axis: int = 0
) -> Value:
    axis %= len(shape)
    model = next(part for part in parts if isinstance(part, Value))

    def for_each_image(constant: Tensor) -> Value:
        zeros = graph.add("Mul", graph.add("Slice", model, [0], [1], [axis]), 0.0)
        return graph.add("Add", zeros, constant)

    values = [part if isinstance(part, Value) else for_each_image(part) for part in parts]
    joined = graph.add("Concat", *values, axis=axis)
    graph.concat_parts[joined.name] = axis, parts
    return joined


@_rule("constant_pad_nd")
def _pad(graph: GraphBuilder, shape: Shape, x: Value, margins: list[int], fill: float = 0) -> Value:
    """Torch lists the last axis first, and cuts where a margin is negative."""
    if len(shape) > 5 > len(margins) // 2:  # OpenCV pads five axes at most
        merged = graph.add("Reshape", x, [-1, *x.shape[-4:]])._replace(shape=(1, *x.shape[-4:]))
        return _reshape(graph, shape, _pad(graph, shape[-5:], merged, margins, fill))
    pairs = np.array([*margins, *[0] * (2 * len(shape) - len(margins))]).reshape(-1, 2)[::-1]
    if cut := np.flatnonzero((pairs < 0).any(1)).tolist():
        starts, ends = (-pairs[cut, 0]).clip(0), (x.shape + pairs[:, 1].clip(max=0))[cut]
        x = graph.add("Slice", x, starts.tolist(), ends.tolist(), cut)
    if not any(pads := pairs.clip(0).T.flatten().tolist()):
        return x
    padded = graph.add("Pad", x, pads, fill)
    if fill == -math.inf:
        graph.padded[padded.name] = x, pads
    return padded


def _reduction(kind: str) -> Rule:
    def rule(graph: GraphBuilder, shape: Shape, x: Value, axes: Any, keep: bool = False) -> Value:
        axes = (np.atleast_1d(axes) % len(x.shape)).tolist()
        if kind == "ReduceSum":
            return graph.add(kind, x, axes, keepdims=int(keep))
        if kind == "ReduceMean" and keep and (len(shape), axes) == (4, [2, 3]):
            return graph.add("GlobalAveragePool", x)
        return graph.add(kind, x, axes=axes, keepdims=int(keep))

    return rule


RULES.update(
    sum=_reduction("ReduceSum"),
    mean=_reduction("ReduceMean"),
    amax=_reduction("ReduceMax"),
    max=_reduction("ReduceMax"),
)


@_rule("convolution")
def _convolve(
    graph: GraphBuilder, shape: Shape, x: Value, weight: Tensor, bias: Tensor | None,
    stride: list[int], padding: list[int], dilation: list[int], *rest: Any,
) -> Value:  # fmt: skip
    return graph.add(
        "Conv", x, weight, *([] if bias is None else [bias]),
        kernel_shape=list(weight.shape[2:]), strides=_both(stride), pads=_both(padding) * 2,
        dilations=_both(dilation), group=rest[-1],
    )  # fmt: skip


@_rule("addmm")
def _connect(graph: GraphBuilder, shape: Shape, bias: Tensor, x: Value, weight: Tensor) -> Value:
    return graph.add("Gemm", x, weight.T, bias, transB=1)


@_rule("max_pool2d_with_indices")
def _max_pool(
    graph: GraphBuilder, shape: Shape, x: Value, size: list[int], stride: Shape = (),
    padding: Shape = (0,),
) -> Value:  # fmt: skip
    pads = _both(padding) * 2
    if x.name in graph.padded and not any(pads):  # ONNX pools can pad unevenly themselves
        source, (_, _, top, left, _, _, bottom, right) = graph.padded[x.name]
        if max(top, left, bottom, right) < min(size):
            x, pads = source, [top, left, bottom, right]
    return graph.add(
        "MaxPool", x, kernel_shape=_both(size), strides=_both(stride or size), pads=pads
    )


@_rule("avg_pool2d")
def _average_pool(
    graph: GraphBuilder, shape: Shape, x: Value, size: list[int], stride: Shape = (),
    padding: Shape = (0,), ceiling: bool = False, with_padding: bool = True, divisor: int = 0,
) -> Value:  # fmt: skip
    pads = _both(padding) * 2
    if with_padding and any(pads):  # OpenCV 4 ignores count_include_pad
        x, pads = graph.add("Pad", x, [0, 0, *pads[:2]] * 2, 0.0), [0] * 4
    means = graph.add(
        "AveragePool", x, kernel_shape=_both(size), strides=_both(stride or size), pads=pads
    )
    return graph.add("Mul", means, math.prod(_both(size)) / divisor) if divisor else means


@_rule("upsample_nearest2d")
def _upsample(graph: GraphBuilder, shape: Shape, x: Value, *_: object) -> Value:
    scales = np.divide(shape, x.shape, dtype=np.float32)
    return graph.add(
        "Resize", x, None, scales,
        mode="nearest", nearest_mode="floor", coordinate_transformation_mode="asymmetric",
    )  # fmt: skip


def _both(lengths: Shape) -> list[int]:
    """Down and across, from one length or two."""
    return [lengths[0], lengths[-1]]
