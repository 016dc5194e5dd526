"""The samples of the ops that only a CPU trains with."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from darknetpy.ops import conv_norm_cpu, convolution_cpu
from darknetpy.ops.cuda.pooled_norm import LEAKY
from darknetpy.ops.dropout import drop_out
from darknetpy.ops.runtime.registry import Op
from darknetpy.ops.support import FUSED_ACTIVATIONS, tuned_library
from darknetpy.selftest.tensors import Sample, TensorMaker

# For training on a CPU: groups, the channels and filters of each, size, stride, padding, dilation.
_DEPTHWISE = (
    (8, 1, 1, 3, [1, 1], 1, 1),
    (21, 1, 1, 5, [2, 2], 2, 1),
    (3, 1, 1, 2, [3, 1], 0, 2),
)
_DENSE_SLICES = (
    (1, 5, 19, 3, [2, 1], 1, 1),
    (6, 3, 2, 3, [1, 1], 1, 1),
    (2, 20, 9, 1, [1, 1], 0, 1),
)


def _training_convolutions(
    arrange: Callable[[Tensor, Tensor, Tensor], tuple[object, ...]],
) -> Callable[[TensorMaker], Iterator[Sample]]:
    """`arrange` makes an op's first arguments of the input, the weights and the output."""

    def samples(source: TensorMaker) -> Iterator[Sample]:
        for case in _DEPTHWISE + (_DENSE_SLICES if tuned_library() else ()):
            groups, channels, filters, size, *window = case
            x = source.normal(2, 11, 14, groups * channels + 1)[..., 1:].permute(0, 3, 1, 2)
            weight = source.normal(groups * filters, channels, size, size)
            y = convolution_cpu.convolve.reference(x, weight, None, *window, groups)
            yield Sample(str(case), (*arrange(x, weight, y), *window, groups))

    return samples


def _conv_norms(source: TensorMaker) -> Iterator[tuple[str, tuple[object, ...], int]]:
    """A name, the arguments that describe a layer, and its filters."""
    pointwise = [(1, *sizes, 1, [1, 1], 0, 1) for sizes in ((4, 24), (70, 37))]
    cases = (*_DEPTHWISE, *([*_DENSE_SLICES, *pointwise] if tuned_library() else []))
    for case, deferred, margin in itertools.product(cases, (False, True), (0, 3)):
        groups, channels, filters, size, *window = case
        shape = [2, groups * channels, 11, 14]
        x = source.matrix(2 * 11 * 14, shape[1], margin, torch.float32)
        norm = (*source.norm(x), LEAKY) if deferred else conv_norm_cpu.NOT_DEFERRED
        weight = source.normal(groups * filters, channels, size, size) / 4
        yield (
            f"{case} {deferred} {margin}",
            (x, *norm, shape, weight, *window, groups),
            len(weight),
        )


def _conv_norm_forward(source: TensorMaker) -> Iterator[Sample]:
    for name, layer, filters in _conv_norms(source):
        yield Sample(name, (*layer, source.normal(filters), source.uniform(filters), 0.25))


def _conv_norm_backward(source: TensorMaker) -> Iterator[Sample]:
    swish = FUSED_ACTIVATIONS.index("swish")  # which has no kink for rounding to decide
    for index, (name, arguments) in enumerate(_conv_norm_forward(source)):
        y, mean, variance = conv_norm_cpu.conv_norm_forward.reference(*arguments)
        gradient = source.matrix(len(y), len(mean), index % 2, torch.float32)
        norm = mean, variance, source.normal(len(mean)), source.normal(len(mean)), swish
        yield Sample(name, (*arguments[:-3], gradient, y, *norm, index % 3 > 0))


def _droppings(source: TensorMaker) -> Iterator[Sample]:
    for images, values, probability in ((1, 1, 0.0), (3, 37, 0.5), (2, 70_001, 0.15)):
        keys = source.uniform(images, 2, low=-(2.0**31), high=2.0**31).int()
        yield Sample(f"{images} of {values}", (source.normal(images, values), keys, probability))


CPU_TRAINING_SAMPLES: dict[Op, Callable[[TensorMaker], Iterator[Sample]]] = {
    convolution_cpu.convolve: _training_convolutions(lambda x, w, y: (x, w, w.sum((1, 2, 3)))),
    convolution_cpu.convolve_input_gradient: _training_convolutions(
        lambda x, w, y: (y, w, list(x.shape[2:]))
    ),
    convolution_cpu.convolve_weight_gradient: _training_convolutions(
        lambda x, w, y: (y, x, w.shape[2])
    ),
    conv_norm_cpu.conv_norm_forward: _conv_norm_forward,
    conv_norm_cpu.conv_norm_backward: _conv_norm_backward,
    drop_out: _droppings,
}
