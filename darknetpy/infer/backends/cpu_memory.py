"""Where each value of a native stage lies: routes are offsets, and dead values' room is reused."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from darknetpy.infer.graph import Concat, Node
from darknetpy.layers.base import Shape

ARENA = -1  # as a buffer's number; the tensors that come in and go out count from 0
_LINE = 64  # bytes in a cache line
_FLOAT = 4


class ChannelSlot(NamedTuple):
    """A value is some of the channels of its holder, which may be itself."""

    holder: int
    channel: int


class BufferView(NamedTuple):
    """One image of a value, as csrc/bind/plan.cpp takes it. Distances count its numbers."""

    buffer: int
    offset: int
    channels: int
    height: int
    width: int
    pixel: int
    channel: int = 1

    def narrow(self, first: int, count: int) -> BufferView:
        return self._replace(offset=self.offset + first * self.channel, channels=count)


def concat_parts(concat: Concat) -> Iterator[tuple[int, range, int]]:
    """Each source, its channels, and the first channel that those become."""
    first = 0
    for source, part in zip(concat.sources, concat.parts, strict=True):
        yield source, part, first
        first += len(part)


def nest(nodes: Sequence[Node], sources: Sequence[int]) -> dict[int, ChannelSlot]:
    """Lay each value inside the first route that takes it whole, so that joining is free."""
    channels = {node.result: node.layer.shape.channels for node in nodes}
    inside: dict[int, ChannelSlot] = {}
    for node in nodes:
        if isinstance(node, Concat) and len(node.parts) == 1:
            inside[node.result] = ChannelSlot(node.sources[0], node.parts[0].start)
        elif isinstance(node, Concat):
            for source, part, first in concat_parts(node):
                if source not in inside and len(part) == channels.get(source):
                    inside[source] = ChannelSlot(node.result, first)
    places = {}
    for value in (*sources, *channels):
        place = ChannelSlot(value, 0)
        while outer := inside.get(place.holder):
            place = ChannelSlot(outer.holder, outer.channel + place.channel)
        places[value] = place
    return places


def lay_out(
    nodes: Sequence[Node],
    places: Mapping[int, ChannelSlot],
    shapes: Mapping[int, Shape],
    tensors: Sequence[int],
) -> tuple[dict[int, BufferView], int]:
    """Return every value's view, and the arena's size in floats. `tensors` lie outside it."""
    holders = {
        value: BufferView(number, 0, *shapes[value], shapes[value].channels)
        for number, value in enumerate(tensors)
    }
    last_use = {places[i].holder: node for node in nodes for i in (*node.sources, node.result)}
    live: dict[int, range] = {}
    size = 0
    for node in nodes:
        holder = places[node.result].holder
        if holder not in holders:
            shape, unit = shapes[holder], np.dtype(node.type.dtype).itemsize
            pixel = _pixel_bytes(shape.channels * unit)
            live[holder] = _first_gap(_whole_lines(shape.height * shape.width * pixel), live)
            holders[holder] = BufferView(ARENA, live[holder].start // unit, *shape, pixel // unit)
            size = max(size, live[holder].stop)
        live = {value: room for value, room in live.items() if last_use[value] is not node}
    views = {
        value: holders[place.holder].narrow(place.channel, shapes[value].channels)
        for value, place in places.items()
    }
    return views, size // _FLOAT


def _whole_lines(size: int) -> int:
    return -(-size // _LINE) * _LINE


def _pixel_bytes(size: int) -> int:
    if size <= _LINE // 2:
        return size
    stride = _whole_lines(size)
    # Pixels a large power of two apart would all want the same few sets of the cache.
    return stride + _LINE if stride % 1024 == 0 else stride


def _first_gap(size: int, live: Mapping[int, range]) -> range:
    start = 0
    for room in sorted(live.values(), key=lambda room: room.start):
        if room.start - start >= size:
            break
        start = room.stop
    return range(start, start + size)
