"""Makes a detector's samples: chooses their images, draws their views and renders them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from darknetpy.data.augment.effects import BACKGROUND, add_noise, blur
from darknetpy.data.augment.rotation import TurnedWindow
from darknetpy.data.augment.sources import Source
from darknetpy.data.augment.views import (
    MIXUP_VIEWS,
    MOSAIC_VIEWS,
    Mixing,
    Size,
    View,
    ViewRanges,
    choose_images,
    draw_tile,
    draw_views,
)
from darknetpy.data.randomness import Draws
from darknetpy.ops.augment import Pixels, Rectangle, Truths, paint_view, tile_truths, window_truths
from darknetpy.ops.runtime.native import HostKernel


class Effects(NamedTuple):
    """The rarer augmentations, which OpenCV applies. Zero turns each off."""

    rotate: float = 0
    blur: int = 0
    gaussian_noise: int = 0


class Settings(NamedTuple):
    """What all the samples of a run share."""

    key: int  # of the random draws
    mixing: Mixing
    ranges: ViewRanges
    mosaic_bound: bool
    boxes: Truths  # a `DetectionSet`'s, with its offsets
    offsets: NDArray[np.int64]
    closing_ranges: ViewRanges  # for the end of a run, when no sample is mixed either
    tiles: Sequence[Size] = ()  # a tile's size in the source's pixels, at each scale
    lots: Sequence[int] = ()  # images, each as many times as its chance; if none, all are alike


NO_EFFECTS = Effects()


@HostKernel
def make_samples(
    settings: Settings,
    cached: list[Source | None],
    read: Callable[[int, int], Source],
    indices: Sequence[int],
    images: Pixels,
    truths: Truths,
    closing: bool,
    effects: Effects = NO_EFFECTS,
) -> None:
    """Write samples into a batch's arrays, padding their truths with zeros.

    `read(image, index)` gives an image that is not cached. Only this reference takes `effects`.
    """
    key, size = settings.key, images.shape[2:0:-1]
    mixing = settings.mixing._replace(views=1) if closing else settings.mixing
    ranges = settings.closing_ranges if closing else settings.ranges
    lots = settings.lots or range(len(cached))
    for index, image, padded in zip(indices, images, truths, strict=True):
        chosen = [lots[lot] for lot in choose_images(key, index, len(lots), mixing)]
        sources = [cached[place] or read(place, index) for place in chosen]
        parts = [_shown_part(settings, index, *placed) for placed in enumerate(sources)]
        drawn = draw_views(key, index, [part[2:] for part in parts], size, ranges)
        views = list(map(_view_of_part, map(View._make, drawn), parts))
        _render_sample(settings, sources, views, effects, image, padded)


def _shown_part(settings: Settings, index: int, place: int, source: Source) -> Rectangle:
    """Return the whole source, or under `-tile` a tile of it."""
    height, width, _ = source.pixels.shape
    if not settings.tiles:
        return 0, 0, width, height
    first, end = settings.offsets[source.image : source.image + 2]
    truths = settings.boxes[first:end]
    return draw_tile(settings.key, index, place, (width, height), truths, settings.tiles)


def _view_of_part(view: View, part: Rectangle) -> View:
    left, top, width, height = view.window
    return view._replace(window=(left + part[0], top + part[1], width, height))


def _render_sample(
    settings: Settings,
    sources: list[Source],
    views: list[View],
    effects: Effects,
    image: Pixels,
    truths: Truths,
) -> None:
    height, width, _ = image.shape
    count, truths[:], tiled = 0, 0, bool(settings.tiles)
    for place, (source, view) in enumerate(zip(sources, views, strict=True)):
        tile = view.left, view.top, *view.part[2:]
        if not all(tile[2:]):
            continue
        boxes = _shuffled_truths(settings, source.image, view.seed, len(truths))
        pixels, boxes = _render_view(source, boxes, view, (width, height), effects, tiled)
        if place and len(sources) == MIXUP_VIEWS:
            cv2.addWeighted(image, 0.5, pixels, 0.5, 0, dst=pixels)
        image[_slices(tile)] = pixels
        boxes = boxes[: len(truths) - count]
        if len(sources) == MOSAIC_VIEWS:
            shift = view.left - view.part[0], view.top - view.part[1]
            bound = tile if settings.mosaic_bound else None
            boxes = tile_truths(boxes, *shift, bound, width, height)
        truths[count : count + len(boxes)] = boxes
        count += len(boxes)


def _shuffled_truths(settings: Settings, image: int, seed: int, most: int) -> Truths:
    boxes, offsets = settings.boxes, settings.offsets
    rows, draws = list(range(offsets[image], offsets[image + 1])), Draws(seed, 0)
    for row in range(min(len(rows), most)):
        other = row + draws.below(len(rows) - row)
        rows[row], rows[other] = rows[other], rows[row]
    return boxes[rows[:most]]


def _render_view(
    source: Source, truths: Truths, view: View, size: Size, effects: Effects, tiled: bool
) -> tuple[Pixels, Truths]:
    """Return the pixels of the view's part, and the truths of its whole picture."""
    draws, mirror = Draws(view.seed, 1), bool(view.mirror)
    mode = (0, BACKGROUND, effects.blur)[draws.below(3)] if effects.blur else 0
    part = (0, 0, *size) if mode else view.part
    if effects.rotate:
        degrees = effects.rotate * (2 * draws.random() - 1)
        turned = TurnedWindow(source.pixels, degrees, view.window, mirror, size, tiled)
        image, truths = turned.pixels(source.mean, part), turned.truths(truths)
        whole = 0, 0, *part[2:]
        image = paint_view(image, whole, source.mean, part[2:], False, whole, view.colour)
    else:
        height, width = source.pixels.shape[:2]
        image = paint_view(source.pixels, view.window, source.mean, size, mirror, part, view.colour)
        truths = window_truths(truths, width, height, view.window, mirror, *size)
    if mode:
        image = np.ascontiguousarray(blur(image, mode, truths)[_slices(view.part)])
    if effects.gaussian_noise and draws.coin():
        image = add_noise(image, effects.gaussian_noise, np.random.default_rng(draws.bits()))
    return image, truths


def _slices(rectangle: Rectangle) -> tuple[slice, slice]:
    left, top, width, height = rectangle
    return slice(top, top + height), slice(left, left + width)
