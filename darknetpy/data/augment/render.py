"""Turns the views of a detector's samples into pixels and truths."""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from darknetpy.data.augment.effects import BACKGROUND, add_noise, blur
from darknetpy.data.augment.rotation import TurnedWindow
from darknetpy.data.augment.sources import Source
from darknetpy.data.augment.views import MIXUP_VIEWS, MOSAIC_VIEWS, Size, View
from darknetpy.data.randomness import Draws
from darknetpy.ops.augment import Pixels, Rectangle, Truths, paint_view, tile_truths, window_truths
from darknetpy.ops.runtime.native import HostKernel

Labels = tuple[Truths, NDArray[np.int64]]  # a `DetectionSet`'s boxes and offsets


class Effects(NamedTuple):
    """The rarer augmentations, which OpenCV applies. Zero turns each off."""

    rotate: float = 0
    blur: int = 0
    gaussian_noise: int = 0


@HostKernel
def render_samples(
    sources: list[list[Source]],
    views: NDArray[np.void],
    labels: Labels,
    mosaic_bound: bool,
    images: Pixels,
    truths: Truths,
) -> None:
    """Write samples that have no effects into a batch's arrays."""
    render_with_effects(sources, views, labels, mosaic_bound, images, truths, Effects())


def render_with_effects(
    sources: list[list[Source]],
    views: NDArray[np.void],
    labels: Labels,
    mosaic_bound: bool,
    images: Pixels,
    truths: Truths,
    effects: Effects,
) -> None:
    """Write samples into a batch's arrays, padding their truths with zeros."""
    _, height, width, _ = images.shape
    truths[:] = 0
    for own, row, image, padded in zip(sources, views.tolist(), images, truths, strict=True):
        count = 0
        for place, (source, view) in enumerate(zip(own, map(View._make, row), strict=False)):
            tile = view.left, view.top, *view.part[2:]
            if not all(tile[2:]):
                continue
            boxes = _shuffled_truths(labels, source.image, view.seed, len(padded))
            pixels, boxes = _render_view(source, boxes, view, (width, height), effects)
            if place and len(own) == MIXUP_VIEWS:
                cv2.addWeighted(image, 0.5, pixels, 0.5, 0, dst=pixels)
            image[_slices(tile)] = pixels
            boxes = boxes[: len(padded) - count]
            if len(own) == MOSAIC_VIEWS:
                shift = view.left - view.part[0], view.top - view.part[1]
                boxes = tile_truths(boxes, *shift, tile if mosaic_bound else None, width, height)
            padded[count : count + len(boxes)] = boxes
            count += len(boxes)


def _shuffled_truths(labels: Labels, image: int, seed: int, most: int) -> Truths:
    boxes, offsets = labels
    rows, draws = list(range(offsets[image], offsets[image + 1])), Draws(seed, 0)
    for row in range(min(len(rows), most)):
        other = row + draws.below(len(rows) - row)
        rows[row], rows[other] = rows[other], rows[row]
    return boxes[rows[:most]]


def _render_view(
    source: Source, truths: Truths, view: View, size: Size, effects: Effects
) -> tuple[Pixels, Truths]:
    """Return the pixels of the view's part, and the truths of its whole picture."""
    draws, mirror = Draws(view.seed, 1), bool(view.mirror)
    mode = (0, BACKGROUND, effects.blur)[draws.below(3)] if effects.blur else 0
    part = (0, 0, *size) if mode else view.part
    if effects.rotate:
        degrees = effects.rotate * (2 * draws.random() - 1)
        turned = TurnedWindow(source.pixels, degrees, view.window, mirror, size)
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
