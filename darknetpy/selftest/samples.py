"""Seeded, awkward inputs for every op: the one list behind `selftest` and the tests of kernels."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, cast

import torch
from torch import Tensor

from darknetpy.ops import batch_norm, nms, pool, resize, update
from darknetpy.ops.cuda import convolution, pooled_norm
from darknetpy.ops.cuda.convolution import TILES, SlidingWindow
from darknetpy.ops.heads import aligned, dispatch
from darknetpy.ops.heads.boxes import MSE
from darknetpy.ops.heads.gaussian_yolo import GaussianYoloReference
from darknetpy.ops.heads.region import RegionOptions, RegionReference
from darknetpy.ops.heads.yolo import YoloOptions, YoloReference
from darknetpy.ops.pixels import scale_pixels
from darknetpy.ops.runtime.registry import Op
from darknetpy.ops.support import FUSED_ACTIVATIONS, NORM_EPSILON
from darknetpy.selftest.cpu_training_samples import CPU_TRAINING_SAMPLES
from darknetpy.selftest.tensors import Sample, TensorMaker

# Rows, columns and margin: one pixel, odd channels, slices on and off a 16-byte boundary, tails.
_MATRICES = (
    (1, 8, 0),
    (37, 3, 0),
    (531, 24, 8),
    (70, 16, 1),
    (5, 264, 0),
    (301, 1, 0),
    (66, 17, 0),
)
# More rows than one sweep of a grid, value by value and in packs.
_TALL, _LARGE = (34_001, 17, 0), (140_003, 64, 0)


def _matrices(source: TensorMaker) -> Iterator[tuple[str, Callable[[], Tensor], int]]:
    """A name, a maker of matrices of one layout, and an activation."""
    for turn, dtype in enumerate(source.types):
        layouts = [*_MATRICES, *[_TALL] * (turn == 0), *[_LARGE] * source.large]
        for index, layout in enumerate(layouts):

            def make(layout: tuple[int, int, int] = layout, dtype: torch.dtype = dtype) -> Tensor:
                return source.matrix(*layout, dtype)

            activation = (index + 3 * turn) % len(FUSED_ACTIVATIONS)
            name = f"{layout} {dtype} {FUSED_ACTIVATIONS[activation]}"
            yield name, make, activation


def _moments(source: TensorMaker) -> Iterator[Sample]:
    for name, make, _ in _matrices(source):
        yield Sample(name, (make(),))
    yield Sample("far from zero", (source.normal(2000, 4) + 300,))


def _forward(source: TensorMaker) -> Iterator[Sample]:
    for name, make, activation in _matrices(source):
        x = make()
        yield Sample(name, (x, *source.norm(x), activation))


def _backward_sums(source: TensorMaker) -> Iterator[Sample]:
    for name, make, activation in _matrices(source):
        x, gradient = make(), make()
        mean, variance, scale, bias = norm = source.norm(x)
        # At a kink, rounding alone would decide the slope.
        inner = (x - mean) * (variance + NORM_EPSILON).rsqrt() * scale + bias
        gradient.masked_fill_(((inner - 3).abs() - 3).abs() < 1e-3, 0)
        yield Sample(name, (gradient, x, *norm, activation))


def _backward_input(source: TensorMaker) -> Iterator[Sample]:
    for name, arguments in _backward_sums(source):
        yield Sample(name, (*arguments, *_backward_ending(source, arguments[1])))


def _backward_ending(source: TensorMaker, x: Tensor) -> tuple[Any, ...]:
    """The sums, the inverse count, and the place for the input's gradient."""
    return source.normal(2, x.shape[1]), 0.25, _place_like(source, x, len(x))


def _place_like(source: TensorMaker, x: Tensor, rows: int) -> Tensor:
    """A matrix with the type, columns and margin of `x`."""
    return source.matrix(rows, x.shape[1], int(x.storage_offset()), x.dtype)


def _forward_into(source: TensorMaker) -> Iterator[Sample]:
    for name, arguments in _forward(source):
        yield Sample(name, (*arguments, _place_like(source, arguments[0], len(arguments[0]))))


# Pooled rows, the maps' width, columns and margin.
_POOLED = ((1, 2, 8, 0), (135, 6, 24, 8), (35, 10, 3, 0), (12, 4, 16, 1), (3, 2, 264, 0))


def _pooled_inputs(source: TensorMaker) -> Iterator[tuple[str, tuple[Any, ...]]]:
    layouts = [*_POOLED, *[(104 * 40, 208, 64, 0)] * source.large]
    for dtype, (rows, width, columns, margin) in itertools.product(source.types, layouts):
        x = source.matrix(4 * rows, columns, margin, dtype)
        x.mul_(4).round_().div_(4)  # so that there are ties, and no near ones
        yield f"{(rows, width, columns, margin)} {dtype}", (x, *source.norm(x), width)


def _pooled_forward(source: TensorMaker) -> Iterator[Sample]:
    for name, (x, *rest) in _pooled_inputs(source):
        x[-1, -1] = float("nan")
        yield Sample(name, (x, *rest, _place_like(source, x, len(x) // 4)))


def _pooled_sums(source: TensorMaker) -> Iterator[Sample]:
    for index, (name, (x, *rest)) in enumerate(_pooled_inputs(source)):
        gradient = _place_like(source, x, len(x)) if index % 2 else None
        yield Sample(name, (_place_like(source, x, len(x) // 4), gradient, x, *rest))


def _pooled_input(source: TensorMaker) -> Iterator[Sample]:
    for name, arguments in _pooled_sums(source):
        yield Sample(name, (*arguments, *_backward_ending(source, arguments[2])))


# The maps (images, height, width, channels), their margin, and the size, stride and padding.
_POOLS = (
    ((2, 6, 9, 16), 8, 2, [2, 2], 1),
    ((1, 1, 1, 1), 0, 2, [1, 1], 1),
    ((2, 7, 5, 3), 0, 3, [2, 1], 4),
    ((1, 9, 14, 8), 0, 13, [1, 1], 12),
    ((1, 5, 40, 72), 1, 2, [3, 3], 0),
)


def _maps(source: TensorMaker, shape: tuple[int, ...], margin: int, dtype: torch.dtype) -> Tensor:
    """NCHW in shape and channels-last in memory, with many ties."""
    rows = source.matrix(math.prod(shape[:3]), shape[3], margin, dtype)
    return rows.mul_(2).round_().view(shape).permute(0, 3, 1, 2)


def _pools(source: TensorMaker) -> Iterator[Sample]:
    for dtype, (shape, margin, *window) in itertools.product(source.types, _POOLS):
        yield Sample(f"{shape} {window} {dtype}", (_maps(source, shape, margin, dtype), *window))


def _pool_gradients(source: TensorMaker) -> Iterator[Sample]:
    for name, (x, *window) in _pools(source):
        winners = pool.pool_with_winners.reference(x, *window)[1]
        gradient = _maps(source, winners.shape, int(x.storage_offset()), x.dtype)
        yield Sample(name, (gradient, winners, list(x.shape[2:]), *window))


_YOLO = YoloOptions(1.05, 0, 0.3, 1, 1, 0, MSE, 0.75, 1, 1, 1e30, 0, 0, 0)
_REGION = RegionOptions(1, 1, 1, 0, 0, 0.3, 1, 5, 1, 1, 0)
HEAD_OPTIONS: dict[type, list[tuple[float, ...]]] = {
    YoloReference: [
        _YOLO,
        _YOLO._replace(iou_loss=3, iou_thresh=0.2, max_delta=5, label_smooth_eps=0.1),
        _YOLO._replace(iou_loss=1, new_coords=1, scale_x_y=2, objectness_smooth=1),
    ],
    RegionReference: [_REGION, _REGION._replace(bias_match=0, warm_up=1, classfix=1)],
    GaussianYoloReference: [
        (*_YOLO._replace(max_delta=5), 1, 0),
        (
            *_YOLO._replace(iou_loss=1, iou_thresh=0.2, objectness_smooth=1, truth_thresh=0.4),
            0.5,
            -0.5,
        ),
    ],
}
# Images, rows, columns, classes and places for truths.
_GRIDS = ((3, 5, 7, 4, 9), (1, 1, 1, 1, 0), (2, 2, 3, 170, 3))


def _heads(
    source: TensorMaker,
) -> Iterator[tuple[str, Tensor, Tensor, Tensor, Tensor, int, list[float]]]:
    for kind, reference in enumerate(dispatch.HEADS):
        for index, options in enumerate(HEAD_OPTIONS[reference]):
            for images, height, width, classes, places in _GRIDS[: 1 if index else None]:
                raw = source.normal(images, height, width, 3, reference.BOX_VALUES + 1 + classes)
                truths = source.uniform(images, places, 5, low=0.05, high=0.95)
                truths[..., 4] = source.uniform(images, places, high=classes).floor()
                truths[0, 1::2, :2] = truths[0, :1, :2]  # in one cell, where order matters
                truths[1:2] = 0
                truths[-1, -1:, :2] = 1
                yield (
                    f"{reference.__name__} {index} {tuple(raw.shape)}",
                    raw.sigmoid() if getattr(options, "new_coords", 0) else raw,
                    truths,
                    source.uniform(4, 2, low=0.1, high=0.8),
                    torch.tensor([0, 1, 3], dtype=torch.int32),
                    kind,
                    [float(value) for value in options],
                )


def _losses(source: TensorMaker) -> Iterator[Sample]:
    for name, raw, truths, anchors, mask, kind, options in _heads(source):
        weights = source.uniform(raw.shape[-1] - dispatch.HEADS[kind].BOX_VALUES - 1, low=1, high=2)
        yield Sample(name, (raw, truths, anchors, mask, weights, kind, options))


def _yolo_heads(source: TensorMaker) -> Iterator[tuple[str, tuple[object, ...], Tensor]]:
    """A name, the arguments that both aligned ops begin with, and another head's ratings."""
    for name, raw, truths, anchors, mask, kind, options in _heads(source):
        if dispatch.HEADS[kind] is YoloReference:
            earlier = source.uniform(*truths.shape[:2], 3) ** torch.tensor([12, 1, 1])
            yield name, (raw, truths, anchors, mask, options), earlier


def _ratings(source: TensorMaker) -> Iterator[Sample]:
    for index, (name, head, earlier) in enumerate(_yolo_heads(source)):
        yield Sample(name, (*head, earlier if index % 2 else None))


def _aligned_losses(source: TensorMaker) -> Iterator[Sample]:
    for name, head, earlier in _yolo_heads(source):
        ratings = aligned.rate_candidates.reference(*head, earlier)
        weights = source.uniform(cast(Tensor, head[0]).shape[-1] - 5, low=1, high=2)
        yield Sample(name, (*head, ratings, weights))


def _decodings(source: TensorMaker) -> Iterator[Sample]:
    for name, raw, _, *head in _heads(source):
        yield Sample(name, (raw, source.uniform(len(raw), 4, low=0.3), *head, 0.2))


def _nms_samples(source: TensorMaker) -> Iterator[Sample]:
    shapes = ((2, 45, 3), (1, 1, 1), (1, 700, 1), *[(2, 9000, 3)] * source.large, (2, 0, 2))
    for (images, count, classes), exponent in zip(shapes, itertools.cycle((-1.0, 0.6, 0.9))):
        rows = source.uniform(images, count, 5 + classes)
        rows[..., 2:4] = rows[..., 2:4] * 0.3 + 0.1
        rows[..., :4] = (rows[..., :4] * 128).round() / 128  # so that no IoU depends on rounding
        rows[..., 4:] = (rows[..., 4:] * 12).floor() / 12  # with zeros and ties
        yield Sample(f"{tuple(rows.shape)} {exponent}", (rows, 0.45, exponent))


def _updates(source: TensorMaker) -> Iterator[Sample]:
    for count, offset in ((1, 0), (1031, 0), (530, 1)):
        weights, velocity, gradient = (source.normal(count + 4)[offset:][:count] for _ in range(3))
        gradient[5::100], gradient[6::100] = float("nan"), float("inf")
        yield Sample(f"{count} from {offset}", (weights, velocity, gradient, 0.01, 0.03, 0.9))


def _resizings(source: TensorMaker) -> Iterator[Sample]:
    for shape, height, width, place in (
        ((23, 31, 3), 16, 19, [0, 0, 19, 16]),
        ((5, 9, 1), 32, 32, [0, 7, 32, 17]),
        ((1, 1, 3), 4, 5, [1, 0, 3, 4]),
        ((48, 3, 3), 42, 2, [0, 0, 2, 42]),
    ):
        image = source.uniform(*shape, high=256).byte()
        yield Sample(f"{shape} to {place}", (image, height, width, place))


def _finishings(source: TensorMaker) -> Iterator[Sample]:
    for index, (name, make, activation) in enumerate(_matrices(source)):
        sums, shortcut = make(), make() if index % 3 else None
        yield Sample(name, (sums, source.normal(sums.shape[1]), activation, shortcut, 1, make()))


# A window, images, channels, filters, splits, and the margin of the output.
_CONVOLUTIONS = (
    (SlidingWindow(7, 10, 3, 1, 1, 1, 1), 2, 24, 40, 1, 8),
    (SlidingWindow(1, 1, 1, 1, 1, 0, 1), 1, 8, 1, 1, 0),
    (SlidingWindow(9, 6, 3, 2, 1, 2, 2), 1, 8, 135, 2, 0),
    (SlidingWindow(4, 5, 1, 1, 2, 0, 1), 1, 136, 12, 4, 3),
)


def _convolutions(source: TensorMaker) -> Iterator[Sample]:
    cases = itertools.product(source.types, range(len(TILES)), _CONVOLUTIONS)
    for index, (dtype, tile, case) in enumerate(cases):
        window, images, channels, filters, splits, margin = case
        x = source.matrix(images * window.height * window.width, channels, 8 * (index % 2), dtype)
        weights = source.matrix(filters, window.size**2 * channels, 0, dtype) / 8
        pixels = images * math.prod(window.positions())
        shortcut, y = (source.matrix(pixels, filters, margin, dtype) for _ in range(2))
        activation = index % len(FUSED_ACTIVATIONS)
        epilogue = (source.normal(filters), activation, shortcut if index % 3 else None, 1, y)
        name = f"{dtype} {TILES[tile]} {tuple(window)}"
        yield Sample(name, (x, weights, list(window), tile, splits, *epilogue))


def _scalings(source: TensorMaker) -> Iterator[Sample]:
    for shape in [(2, 5, 7, 3)] + [(9, 416, 416, 3)] * source.large:
        yield Sample(str(shape), (source.uniform(*shape, high=256).byte(),))


SAMPLES: dict[Op, Callable[[TensorMaker], Iterator[Sample]]] = {
    batch_norm.channel_moments: _moments,
    batch_norm.normalise_activate: _forward,
    batch_norm.normalise_into: _forward_into,
    batch_norm.normalise_backward_sums: _backward_sums,
    batch_norm.normalise_backward_input: _backward_input,
    pooled_norm.normalise_pool: _pooled_forward,
    pooled_norm.pooled_backward_sums: _pooled_sums,
    pooled_norm.pooled_backward_input: _pooled_input,
    pool.pool_with_winners: _pools,
    pool.pool_gradient: _pool_gradients,
    dispatch.head_loss: _losses,
    aligned.rate_candidates: _ratings,
    aligned.aligned_loss: _aligned_losses,
    dispatch.head_decode: _decodings,
    nms.nms: _nms_samples,
    update.momentum_update: _updates,
    resize.resize_image: _resizings,
    scale_pixels: _scalings,
    **CPU_TRAINING_SAMPLES,
    convolution.finish_convolution: _finishings,
    convolution.tensor_core_convolution: _convolutions,
}
