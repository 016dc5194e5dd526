"""Batch norm results that are not written until a layer reads them.

Such a result is cheap to make from the convolution's output, which the backward pass keeps anyway.
So it is written straight into a route's buffer, or by half for a split route, or already pooled;
and a convolution that reads it has it made again for its backward pass, in place of keeping it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor

from darknetpy.ops.batch_norm import from_rows, normalise_into
from darknetpy.ops.cuda.pooled_norm import LEAKY, POOLED_OPS, normalise_pool


class NormInputs(NamedTuple):
    """What a batch norm's result is made from. `x` has one row a pixel."""

    x: Tensor
    mean: Tensor
    variance: Tensor
    scale: Tensor
    bias: Tensor
    activation: int

    def columns(self, part: slice) -> NormInputs:
        x, mean, variance, scale, bias, activation = self
        return NormInputs(
            x[:, part], mean[part], variance[part], scale[part], bias[part], activation
        )


class Piece(NamedTuple):
    """Some channels of a deferred value.

    In autograd's graph it is a placeholder: a tensor of the right shape with no memory behind it.
    Its gradient reaches the batch norm's backward pass, as do those of the other placeholders.
    """

    norm_inputs: NormInputs | None  # None if the placeholder is a real tensor
    placeholder: Tensor
    pooled: Tensor | None = None  # stands in for it after a 2x2 max pool
    halves: tuple[Tensor, ...] = ()  # stand in for each half of its channels


def halves_of(channels: int) -> tuple[slice, slice]:
    return slice(0, channels // 2), slice(channels // 2, channels)


class Deferred:
    """A layer's output: pieces side by side along the channels."""

    def __init__(self, pieces: Sequence[Piece]) -> None:
        self.pieces = pieces
        self._materialized: Tensor | None = None

    def write(self) -> Tensor:
        """The value as a tensor, which all its readers share."""
        if self._materialized is None:
            each_norm_inputs = [piece.norm_inputs for piece in self.pieces]
            self._materialized = _Write.apply(
                each_norm_inputs, *(piece.placeholder for piece in self.pieces)
            )
        return self._materialized


Value = Tensor | Deferred


def materialize(value: Value) -> Tensor:
    return value.write() if isinstance(value, Deferred) else value


def concat(values: Sequence[Value]) -> Value:
    """The values side by side along the channels."""
    if len(values) == 1:
        return values[0]
    if not any(isinstance(value, Deferred) for value in values):
        return torch.cat([materialize(value) for value in values], 1)
    lists = (part.pieces if isinstance(part, Deferred) else [Piece(None, part)] for part in values)
    return Deferred([piece for pieces in lists for piece in pieces])


def channel_group(value: Value, group: int, groups: int) -> Value:
    """One of `groups` equal parts of the channels."""
    if groups == 1:
        return value
    if (piece := sole_piece(value)) and piece.norm_inputs and len(piece.halves) == groups:
        part = halves_of(piece.placeholder.shape[1])[group]
        return _Write.apply([piece.norm_inputs.columns(part)], piece.halves[group])
    # Torch pads a slice's gradient into a contiguous tensor, which in this order is channels-last.
    pixels = materialize(value).permute(0, 2, 3, 1)
    width = pixels.shape[3] // groups
    return pixels.narrow(3, group * width, width).permute(0, 3, 1, 2)


def materialize_pooled(value: Value) -> Tensor | None:
    """The value after a 2x2 max pool of stride 2, or None if no kernel can do both at once."""
    pieces = value.pieces if isinstance(value, Deferred) else []
    placeholders = [piece.pooled for piece in pieces if piece.pooled is not None]
    if not pieces or len(placeholders) < len(pieces):
        return None
    return _Write.apply([piece.norm_inputs for piece in pieces], *placeholders)


def can_pool(x: Tensor, activation: int) -> bool:
    """Whether the batch norm of this NCHW tensor can be pooled as it is written."""
    even = x.shape[2] % 2 == x.shape[3] % 2 == 0
    return even and activation == LEAKY and all(op.is_native(x.device) for op in POOLED_OPS)


@contextmanager
def remade_for_backward(value: Value, planar: bool = False) -> Iterator[Tensor]:
    """Yields the value as a tensor, NCHW in memory if `planar`. If it is one batch norm's result,
    ops in this block that save it for their backward pass save its `NormInputs` instead.

    Routes and halves are kept. Each byte not kept costs two of traffic, and the step needs only
    about half of plain torch's memory as it is.
    """

    def laid_out(tensor: Tensor) -> Tensor:
        return tensor.contiguous() if planar else tensor

    tensor, piece = laid_out(materialize(value)), sole_piece(value)
    if piece is None:
        yield tensor
        return
    # The hooks live until the backward pass, so they must not hold the tensor.
    norm_inputs, shape, identity = piece.norm_inputs, tensor.shape, id(tensor)

    def pack(saved: Tensor) -> Tensor | NormInputs | None:
        return norm_inputs if id(saved) == identity else saved.detach()

    def unpack(packed: Tensor | NormInputs) -> Tensor:
        if isinstance(packed, Tensor):
            return packed
        rows = packed.x.new_empty(packed.x.shape)
        normalise_into(*packed, rows)
        return laid_out(from_rows(rows, shape))

    with torch.autograd.graph.saved_tensors_hooks(pack, unpack):
        yield tensor


def sole_piece(value: Value) -> Piece | None:
    """The piece that a value consists of, if it is deferred and has only one."""
    return value.pieces[0] if isinstance(value, Deferred) and len(value.pieces) == 1 else None


class _Write(torch.autograd.Function):
    """Makes a tensor of pieces. One whose placeholder is smaller than its `x` is pooled."""

    @staticmethod
    def forward(
        ctx: Any, each_norm_inputs: Sequence[NormInputs | None], *placeholders: Tensor
    ) -> Tensor:
        ctx.widths = [placeholder.shape[1] for placeholder in placeholders]
        images, _, height, width = placeholders[0].shape
        like = next(norm_inputs.x for norm_inputs in each_norm_inputs if norm_inputs)
        rows = like.new_empty((images * height * width, sum(ctx.widths)))
        places = rows.split_with_sizes(ctx.widths, 1)
        for norm_inputs, placeholder, place in zip(
            each_norm_inputs, placeholders, places, strict=True
        ):
            if norm_inputs is None:
                from_rows(place, placeholder.shape).copy_(placeholder)
            elif len(norm_inputs.x) == len(rows):
                normalise_into(*norm_inputs, place)
            else:
                normalise_pool(*norm_inputs[:-1], 2 * width, place)
        return from_rows(rows, torch.Size((images, rows.shape[1], height, width)))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        return None, *gradient.split_with_sizes(ctx.widths, 1)
