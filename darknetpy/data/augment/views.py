"""Draws the random parameters of a detector's samples, as csrc/cpu/augment/views.h does."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from darknetpy.data.randomness import Draws, random_scale
from darknetpy.ops.augment import ColourChange, Rectangle, Truths
from darknetpy.ops.runtime.native import HostKernel

Size = tuple[int, int]  # width, height

MIXUP_VIEWS, MOSAIC_VIEWS = 2, 4
_MIXING, _IMAGES, _VIEWS, _TILES = range(4)  # streams of draws, added to the key
_AIMED_SHARE = 0.75  # of tiles, which hold an object; the rest fall anywhere, for background
_CHUNKS = 6  # Darknet loads a batch in as many, and tosses the coin for mixing once for each


class View(NamedTuple):
    """How one source image appears in a sample."""

    window: Rectangle  # of the source; resized to the sample's size, it is the view's picture
    part: Rectangle  # of that picture, which is all that the sample shows
    left: int  # where the part lies in the sample
    top: int
    mirror: bool
    colour: ColourChange
    seed: int  # for the order of the truths, and for the effects


class Mixing(NamedTuple):
    views: int  # of a mixed sample
    batch: int


class ViewRanges(NamedTuple):
    """The cfg's keys of the same names."""

    jitter: float
    resize: float
    letter_box: bool
    flip: bool
    hue: float
    saturation: float
    exposure: float


class _Insets(NamedTuple):
    """The pixels cut from both ends of one axis of the source. Negative ones pad it."""

    before: int
    after: int

    def flush_with(self, end: bool) -> _Insets:
        """Return the same span, slid to the start or the end of the source."""
        return _Insets(sum(self), 0) if end else _Insets(0, sum(self))

    def leave_some_of(self, length: int) -> bool:
        return sum(self) < length and self.before < length


@HostKernel
def choose_images(key: int, index: int, images: int, mixing: Mixing) -> list[int]:
    """Return a sample's images: uniformly and with replacement, as there are no epochs."""
    batches, position = divmod(index, mixing.batch)
    chunk = batches * _CHUNKS + ((position + 1) * _CHUNKS - 1) // mixing.batch
    mixed = Draws(key + _MIXING, chunk).coin()
    draws = Draws(key + _IMAGES, index)
    return [draws.below(images) for _ in range(mixing.views if mixed else 1)]


def draw_tile(
    key: int, index: int, place: int, source: Size, truths: Truths, tiles: Sequence[Size]
) -> Rectangle:
    """Return the part of a source that stands for the whole of it under `-tile`.

    `place` is the source's in its sample. `tiles` has a tile's size at each scale, the finest
    first; half of the draws go on to the next scale.
    """
    draws, level = Draws(key + _TILES + place, index), 0
    while level + 1 < len(tiles) and draws.coin():
        level += 1
    aim = [draws.random(), draws.random()]
    if draws.random() < _AIMED_SHARE and len(truths):
        aim = truths[draws.below(len(truths)), :2].tolist()
    left, top = (
        _tile_start(point, draws.random(), length, side)
        for point, length, side in zip(aim, source, tiles[level], strict=True)
    )
    return left, top, *tiles[level]


def _tile_start(aim: float, within: float, length: int, side: int) -> int:
    """Put the point `aim` of the source at `within` of the tile, as far as the edges allow."""
    if (spare := length - side) <= 0:
        return int(within * spare)
    return min(max(int(aim * length - within * side), 0), spare)


@HostKernel
def draw_views(
    key: int, index: int, sources: list[Size], size: Size, ranges: ViewRanges
) -> Sequence[View]:
    """Return a view of each source, given their sizes. Native code gives plain tuples."""
    return list(_sample_views(Draws(key + _VIEWS, index), sources, size, ranges))


def _sample_views(
    draws: Draws, sources: list[Size], size: Size, ranges: ViewRanges
) -> Iterator[View]:
    cut_x, cut_y = (int(0.2 * n) + draws.below(int(0.8 * n) - int(0.2 * n) + 1) for n in size)
    aspect = size[0] / size[1]
    for place, (width, height) in enumerate(sources):
        zooms = draws.random(), draws.random()  # both axes share them
        pad_across = max(height * aspect - width, 0) / 2 if ranges.letter_box else 0
        pad_down = max(width / aspect - height, 0) / 2 if ranges.letter_box else 0
        across = _draw_insets(draws, width, zooms, pad_across, ranges)
        down = _draw_insets(draws, height, zooms, pad_down, ranges)
        mirror = draws.coin() and ranges.flip
        x, y = (0, size[0], 0), (0, size[1], 0)
        if len(sources) == MOSAIC_VIEWS:
            right, below = place % 2 == 1, place >= 2
            if draws.coin():
                across, down = across.flush_with(right != mirror), down.flush_with(below)
            seen = _Insets(across.after, across.before) if mirror else across
            x = _mosaic_span(cut_x, size[0], right, seen, width)
            y = _mosaic_span(cut_y, size[1], below, down, height)
        if not across.leave_some_of(width) or not down.leave_some_of(height):
            across = down = _Insets(0, 0)
        window = across.before, down.before, width - sum(across), height - sum(down)
        colour = (
            ranges.hue * (2 * draws.random() - 1),
            random_scale(draws, ranges.saturation),
            random_scale(draws, ranges.exposure),
        )
        yield View(window, (x[2], y[2], x[1], y[1]), x[0], y[0], mirror, colour, draws.bits())


def _draw_insets(
    draws: Draws, length: int, zooms: tuple[float, float], pad: float, ranges: ViewRanges
) -> _Insets:
    """Add up jitter, `resize` and the letter box, truncating after each as Darknet does."""
    # In float32, as in Darknet: there a sixth of 480 pixels is 79.
    one, pixels, factor = np.float32(1), np.float32(length), np.float32(ranges.resize)
    shrink = min(factor, one / factor)
    reach = int(pixels * np.float32(ranges.jitter))
    outmost = int(pixels * (one - one / shrink) / np.float32(2))
    inmost = int(pixels * (one - shrink) / np.float32(2)) if ranges.resize >= 1 else 0

    def inset(zoom: float) -> int:
        shaken = int((2 * draws.random() - 1) * reach)
        return int(int(shaken + outmost + zoom * (inmost - outmost)) - pad)

    return _Insets(*map(inset, zooms))


def _mosaic_span(
    cut: int, length: int, after_cut: bool, insets: _Insets, source_length: int
) -> tuple[int, int, int]:
    """Return, along one axis, a tile's start, its length, and where in its picture it is taken.

    A tile is cropped and not shrunk. It shows the end of its picture that touches the cut, moved
    inward past the picture's padding as far as it can be.
    """
    before, after = (max(-inset * length // source_length, 0) for inset in insets)
    if after_cut:
        return cut, length - cut, min(before, cut)
    return 0, cut, max(length - cut - after, 0)
