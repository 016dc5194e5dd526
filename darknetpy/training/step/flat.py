"""A network's arrays as views of one buffer, so that one call updates or averages them all."""

from __future__ import annotations

from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from darknetpy.layers.base import Array, Layer
from darknetpy.layers.convolutional import Convolutional
from darknetpy.model.module import NetworkModule

_ALIGNMENT = 16  # floats, for wide loads
_LEARNS, _ROLLS, _FIXED = range(3)


class Rule(NamedTuple):
    """How an array changes. Arrays of one rule lie together, and those that learn come first."""

    kind: int
    decays: bool = False
    rate_scale: float = 1.0
    held_until: int = 0  # the first iteration that updates it
    clip: float = 0.0
    convolutional: bool = False


class Slot(NamedTuple):
    """Where one array lies in the buffer."""

    layer: Layer
    array: Array
    rule: Rule
    part: slice


class FlatWeights:
    def __init__(self, network: NetworkModule) -> None:
        burn_in = network.spec.net.schedule.burn_in
        entries = [
            (_rule(block.spec, array, burn_in), tensor)
            for block in network.blocks
            for array, tensor in zip(block.spec.arrays(), block.stored(), strict=True)
        ]
        self._tensors = [tensor for _, tensor in entries]  # in the order of the .weights file
        self._offsets = [0] * len(entries)
        self.segments: dict[Rule, slice] = {}  # of those that learn
        end, ends = 0, [0, 0]
        ordered = sorted(range(len(entries)), key=lambda i: entries[i][0])
        for rule, members in groupby(ordered, key=lambda i: entries[i][0]):
            start = end
            for member in members:
                self._offsets[member] = end
                end += -(-self._tensors[member].numel() // _ALIGNMENT) * _ALIGNMENT
            ends = [end if rule.kind <= kind else ends[kind] for kind in (_LEARNS, _ROLLS)]
            if rule.kind == _LEARNS:
                self.segments[rule] = slice(start, end)

        arrays = [(layer, array) for layer in network.spec.layers for array in layer.arrays()]
        self.slots = [
            Slot(layer, array, rule, slice(offset, offset + array.values))
            for (layer, array), (rule, _), offset in zip(
                arrays, entries, self._offsets, strict=True
            )
        ]
        self.values = torch.zeros(end, dtype=torch.float32, device=network.device)
        self.learning = slice(0, ends[_LEARNS])
        self.statistics = slice(ends[_LEARNS], ends[_ROLLS])
        self.changing = slice(0, ends[_ROLLS])
        # It also spans the statistics, whose changes travel with it between replicas.
        self.gradient = torch.zeros_like(self.values[self.changing])
        for index, (rule, tensor) in enumerate(entries):
            tensor.data = self._view(self.values, index).copy_(tensor.detach())
            tensor.requires_grad_(rule.kind == _LEARNS)
            if rule.kind == _LEARNS:
                tensor.grad = self._view(self.gradient, index)

    def is_finite(self) -> bool:
        return bool(self.values[self.changing].sum().isfinite())

    def in_file_order(self, buffer: Tensor) -> NDArray[np.float32]:
        """A buffer that is laid out like `values`, or like its start, in the layout of the
        .weights file, which no release can change. Arrays past its end are zero."""
        buffer = buffer.cpu()
        ordered = torch.zeros(sum(tensor.numel() for tensor in self._tensors), dtype=torch.float32)
        for stored, live in self._pairs(ordered, buffer):
            stored.copy_(live)
        return ordered.numpy()

    def from_file_order(self, ordered: NDArray[np.float32], buffer: Tensor) -> None:
        for stored, live in self._pairs(torch.tensor(ordered), buffer):
            live.copy_(stored)

    def _pairs(self, ordered: Tensor, buffer: Tensor) -> list[tuple[Tensor, Tensor]]:
        pieces = ordered.split([tensor.numel() for tensor in self._tensors])
        return [
            (piece.view(self._tensors[index].shape), self._view(buffer, index))
            for index, piece in enumerate(pieces)
            if self._offsets[index] < len(buffer)
        ]

    def _view(self, buffer: Tensor, index: int) -> Tensor:
        tensor = self._tensors[index]
        return buffer[self._offsets[index] :].as_strided(tensor.shape, tensor.stride())


def _rule(layer: Layer, array: Array, burn_in: int) -> Rule:
    control = layer.training
    if array.role == "statistic":
        return Rule(_FIXED if control.frozen else _ROLLS)
    if control.frozen or control.train_only_bn:
        return Rule(_FIXED)
    is_weight = array.role == "weight"
    return Rule(
        _LEARNS,
        decays=is_weight,
        rate_scale=control.learning_rate,
        held_until=max(control.dont_update + 1, control.burnin_update * burn_in),
        clip=control.clip if is_weight else 0.0,
        convolutional=isinstance(layer, Convolutional),
    )
