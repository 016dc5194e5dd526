"""Darknet's augmented training samples for detectors."""

from __future__ import annotations

import sys
from collections.abc import Sequence

import numpy as np

from darknetpy.data.augment.render import Effects, render_samples, render_with_effects
from darknetpy.data.augment.sources import Source, Sources
from darknetpy.data.augment.views import (
    MIXUP_VIEWS,
    MOSAIC_VIEWS,
    VIEW,
    Mixing,
    Size,
    ViewRanges,
    choose_images,
    draw_views,
)
from darknetpy.data.randomness import Purpose, generator, random_scale, torch_seed
from darknetpy.data.sets.dataset import DetectionSet
from darknetpy.model.spec import NetworkSpec
from darknetpy.model.training_sizes import training_sizes
from darknetpy.ops.augment import Pixels, Truths

_SIZE_PERIOD = 10  # iterations between changes of size under `random=`
_FINAL_ITERATIONS = 100  # those at the end, which use the largest size
_HELD_BYTES = 6 << 20  # of freshly decoded images, which a thread gathers to render in one call


class DetectionSamples:
    """An endless list of samples, each a function of the seed, its index and the size."""

    def __init__(
        self,
        dataset: DetectionSet,
        spec: NetworkSpec,
        seed: int,
        rotate: float = 0,
        mixing_ends: int | None = None,
    ) -> None:
        """`rotate` is the largest angle by which a source is turned, in degrees.

        From the sample of index `mixing_ends` on, there is no mosaic and no mixup.
        """
        self.dataset, self.seed, self.mixing_ends = dataset, seed, mixing_ends
        self.net, self.head, self.options = spec.net, spec.last_head, spec.net.augmentation
        self._sizes = training_sizes(spec)
        self.truth_shape: tuple[int, ...] = (self.head.max_boxes, 5)
        net, head, options = self.net, self.head, self.options
        detail = max(self.sizes()[-1])
        self.sources = Sources(dataset.images, net.shape.channels, dataset.list_path, detail)
        self._key = torch_seed(seed, Purpose.SAMPLE)
        self._mixed_views = MOSAIC_VIEWS if options.mosaic else MIXUP_VIEWS if options.mixup else 1
        colours = options.hue, options.saturation, options.exposure
        self._ranges = ViewRanges(head.jitter, head.resize, net.letter_box, options.flip, *colours)
        self._effects = Effects(rotate, options.blur, options.gaussian_noise)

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
        """Return the sizes that `size_at` can give, the largest last."""
        return self._sizes

    def sample(self, index: int, size: Size) -> tuple[Pixels, Truths]:
        """Return a sample's pixels and its truths, of which there are at most `max`."""
        images = np.empty((1, *size[::-1], self.net.shape.channels), np.uint8)
        truths = np.empty((1, *self.truth_shape), np.float32)
        self.fill([index], images, truths)
        return images[0], truths[0, : np.count_nonzero(truths[0, :, 2])]

    def fill(self, indices: Sequence[int], images: Pixels, truths: Truths) -> None:
        """Write these samples into a batch's arrays, padding their truths with zeros."""
        end = sys.maxsize if self.mixing_ends is None else self.mixing_ends
        mixing = Mixing(self._mixed_views, self.net.batch, end)
        sources, start, held = self.sources, 0, 0
        cached, pending = sources.cached, []
        for stop, chosen in enumerate(choose_images(self._key, indices, len(cached), mixing), 1):
            own = []
            for image in chosen:
                if not (source := cached[image]):
                    source = sources.read(image) or self._substitute(indices[stop - 1])
                    held += source.pixels.nbytes
                own.append(source)
            pending.append(own)
            if held > _HELD_BYTES or stop == len(indices):
                self._render(indices[start:stop], pending, images[start:stop], truths[start:stop])
                pending, start, held = [], stop, 0

    def _substitute(self, index: int) -> Source:
        """Return the image that takes the place of a lost one in this sample."""
        return self.sources.draw(generator(self.seed, Purpose.SAMPLE, index))

    def _render(
        self, indices: Sequence[int], sources: list[list[Source]], images: Pixels, truths: Truths
    ) -> None:
        views = np.zeros((len(indices), MOSAIC_VIEWS), VIEW)
        draw_views(self._key, indices, sources, images.shape[2:0:-1], self._ranges, views)
        labels, bound = (self.dataset.boxes, self.dataset.offsets), self.options.mosaic_bound
        if any(self._effects):
            render_with_effects(sources, views, labels, bound, images, truths, self._effects)
        else:
            render_samples(sources, views, labels, bound, images, truths)
