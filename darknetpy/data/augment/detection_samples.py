"""Darknet's augmented training samples for detectors."""

from __future__ import annotations

import math
from typing import NamedTuple

import cv2
import numpy as np

from darknetpy.data.augment import effects
from darknetpy.data.augment.rotation import TurnedWindow
from darknetpy.data.augment.sources import Sources
from darknetpy.data.augment.window import Insets, draw_insets
from darknetpy.data.randomness import Purpose, generator, mixes, random_scale
from darknetpy.data.sets.dataset import DetectionSet
from darknetpy.model.spec import NetworkSpec
from darknetpy.ops.augment import Pixels, Rectangle, Truths, cut_window, tile_truths, window_truths

Size = tuple[int, int]  # width, height

_SIZE_PERIOD = 10  # iterations between changes of size under `random=`
_FINAL_ITERATIONS = 100  # those at the end, which use the largest size


class _View(NamedTuple):
    """A source image, and how it is to be seen."""

    image: Pixels
    truths: Truths
    insets: Insets
    mirror: bool
    degrees: float


class DetectionSamples:
    """An endless list of samples, each a function of the seed, its index and the size."""

    def __init__(
        self, dataset: DetectionSet, spec: NetworkSpec, seed: int, rotate: float = 0
    ) -> None:
        """`rotate` is the largest angle by which a source is turned, in degrees."""
        self.dataset, self.seed, self.rotate = dataset, seed, rotate
        self.net, self.head, self.options = spec.net, spec.last_head, spec.net.augmentation
        self.truth_shape = (self.head.max_boxes, 5)
        self._sources = Sources(dataset.images, self.net.shape.channels, dataset.list_path)

    def size_at(self, iteration: int) -> Size:
        """The input size for the step after `iteration` iterations."""
        _, height, width = self.net.shape
        if not self.head.random:
            return width, height
        start = iteration - iteration % _SIZE_PERIOD
        scale = self.head.size_factor
        if 0 < start <= self.net.schedule.max_batches - _FINAL_ITERATIONS:
            scale = random_scale(generator(self.seed, Purpose.SIZE, start), scale)
        across, down = self.net.scaled_size(scale)
        return (
            (width, height) if scale < 1 and (across > width or down > height) else (across, down)
        )

    def sizes(self) -> list[Size]:
        """The sizes that `size_at` can give, the largest last."""
        _, height, width = self.net.shape
        factor = self.head.size_factor
        scales = np.geomspace(1 / factor, factor, 200).tolist() if factor else []
        return sorted({(width, height), *map(self.net.scaled_size, scales)}, key=math.prod)

    def sample(self, index: int, size: Size) -> tuple[Pixels, Truths]:
        """The picture and at most `max` truths."""
        rng = generator(self.seed, Purpose.SAMPLE, index)
        may_mix = self.options.mosaic or self.options.mixup
        mixed = may_mix and mixes(self.seed, index, self.net.batch)
        if mixed and self.options.mosaic:
            return self._mosaic(rng, size)
        image, truths = self._render(rng, self._draw_view(rng, size), size, (0, 0, *size))
        if mixed:
            second, more = self._render(rng, self._draw_view(rng, size), size, (0, 0, *size))
            cv2.addWeighted(image, 0.5, second, 0.5, 0, dst=image)
            truths = np.concatenate([truths, more])[: self.head.max_boxes]
        return image, truths

    def _draw_view(self, rng: np.random.Generator, size: Size) -> _View:
        chosen, image = self._sources.draw(rng)
        truths = rng.permutation(self.dataset.truths(chosen))[: self.head.max_boxes]
        height, width = image.shape[:2]
        aspect = size[0] / size[1] if self.net.letter_box else None
        insets = draw_insets(rng, width, height, self.head.jitter, self.head.resize, aspect)
        mirror = self.options.flip and rng.random() < 0.5
        degrees = rng.uniform(-self.rotate, self.rotate) if self.rotate else 0
        return _View(image, truths, insets, mirror, degrees)

    def _render(
        self, rng: np.random.Generator, view: _View, size: Size, part: Rectangle
    ) -> tuple[Pixels, Truths]:
        """The pixels of `part` of the finished picture, and the truths of all of it."""
        options = self.options
        height, width = view.image.shape[:2]
        window = view.insets.window(width, height)
        padded = view.degrees or min(view.insets) < 0
        fill = tuple(map(round, cv2.mean(view.image))) if padded else (0, 0, 0, 0)
        blur = (0, effects.BACKGROUND, options.blur)[rng.integers(3)] if options.blur else 0
        needed = (0, 0, *size) if blur else part
        if view.degrees:
            turned = TurnedWindow(view.image, view.degrees, window, view.mirror, size)
            image, truths = turned.pixels(fill, needed), turned.truths(view.truths)
        else:
            image = cut_window(view.image, window, fill, *size, view.mirror, needed)
            truths = window_truths(view.truths, width, height, window, view.mirror, *size)
        image = effects.recolour(
            image,
            options.hue * (2 * rng.random() - 1),
            random_scale(rng, options.saturation),
            random_scale(rng, options.exposure),
        )
        if blur:
            image = np.ascontiguousarray(effects.blur(image, blur, truths)[_slices(part)])
        if options.gaussian_noise and rng.random() < 0.5:
            image = effects.add_noise(image, options.gaussian_noise, rng)
        return image, truths

    def _mosaic(self, rng: np.random.Generator, size: Size) -> tuple[Pixels, Truths]:
        """Four pictures, cropped and not shrunk: each shows the corner that touches the cut."""
        width, height = size
        cut_x, cut_y = (int(rng.integers(int(0.2 * side), int(0.8 * side) + 1)) for side in size)
        canvas = np.empty((height, width, self.net.shape.channels), np.uint8)
        truths = np.empty((0, 5), np.float32)
        for below, right in ((False, False), (False, True), (True, False), (True, True)):
            view = self._draw_view(rng, size)
            if rng.random() < 0.5:
                view = view._replace(insets=view.insets.flush_with(right != view.mirror, below))
            pads = view.insets[:2][::-1] if view.mirror else view.insets[:2]
            x, across, from_x = _tile_span(cut_x, width, right, pads, view.image.shape[1])
            y, down, from_y = _tile_span(cut_y, height, below, view.insets[2:], view.image.shape[0])
            if not across or not down:
                continue
            tile = x, y, across, down
            canvas[_slices(tile)], own = self._render(
                rng, view, size, (from_x, from_y, across, down)
            )
            own = own[: self.head.max_boxes - len(truths)]
            bound = tile if self.options.mosaic_bound else None
            truths = np.concatenate(
                [truths, tile_truths(own, x - from_x, y - from_y, bound, *size)]
            )
        return canvas, truths


def _tile_span(
    cut: int, length: int, after_cut: bool, insets: tuple[int, ...], source_length: int
) -> tuple[int, int, int]:
    """Along one axis: a tile's start, its length, and where in its picture it is taken from.

    The crop moves inward past the picture's padding, as far as it can.
    """
    before, after = (max(-inset * length // source_length, 0) for inset in insets)
    if after_cut:
        return cut, length - cut, min(before, cut)
    return 0, cut, max(length - cut - after, 0)


def _slices(rectangle: Rectangle) -> tuple[slice, slice]:
    left, top, width, height = rectangle
    return slice(top, top + height), slice(left, left + width)
