"""Darknet's augmented training samples for detectors."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from darknetpy.data.augment.render import NO_EFFECTS, Effects, Settings, make_samples
from darknetpy.data.augment.sources import Source, Sources
from darknetpy.data.augment.tiling import image_lots
from darknetpy.data.augment.views import MIXUP_VIEWS, MOSAIC_VIEWS, Mixing, Size, ViewRanges
from darknetpy.data.randomness import Purpose, generator, random_scale, torch_seed
from darknetpy.data.sample_queue import NativeSampleQueue, SampleQueue
from darknetpy.data.sets.dataset import DetectionSet
from darknetpy.model.spec import NetworkSpec
from darknetpy.model.training_sizes import training_sizes
from darknetpy.ops.augment import Pixels, Truths
from darknetpy.ops.runtime import native

CLOSING_JITTER = 0.1  # Darknet's usual 0.3 can double or halve a box's aspect ratio

_SIZE_PERIOD = 10  # iterations between changes of size under `random=`
_FINAL_ITERATIONS = 100  # those at the end, which use the largest size
_LEAST_CAPACITY = 200  # rows of truths without a `max` key, which is Darknet's default


class DetectionSamples:
    """An endless list of samples, each a function of the seed, its index and the size."""

    def __init__(
        self,
        dataset: DetectionSet,
        spec: NetworkSpec,
        seed: int,
        rotate: float = 0,
        tile_scales: Sequence[float] = (),
    ) -> None:
        """`rotate` is the largest angle by which a source is turned, in degrees.

        With `tile_scales`, a sample shows a tile of each source at one of those scales.
        """
        self.dataset, self.seed = dataset, seed
        self.net, self.head, self.options = spec.net, spec.last_head, spec.net.augmentation
        self._sizes = training_sizes(spec)
        net, head, options = self.net, self.head, self.options
        views = MOSAIC_VIEWS if options.mosaic else MIXUP_VIEWS if options.mixup else 1
        every_box = max(views * int(np.diff(dataset.offsets).max(initial=0)), _LEAST_CAPACITY)
        # `max` cuts a source's boxes before it is cropped, which would leave a tile's unlabelled.
        capacity = every_box if tile_scales or head.max_boxes is None else head.max_boxes
        self.truth_shape: tuple[int, ...] = (capacity, 5)
        detail = None if tile_scales else max(self.sizes()[-1])
        self.sources = Sources(dataset.images, net.shape.channels, dataset.list_path, detail)
        colours = options.hue, options.saturation, options.exposure
        ranges = ViewRanges(head.jitter, head.resize, net.letter_box, options.flip, *colours)
        self._settings = Settings(
            torch_seed(seed, Purpose.SAMPLE),
            Mixing(views, net.batch),
            ranges,
            options.mosaic_bound,
            dataset.boxes,
            dataset.offsets,
            ranges._replace(jitter=min(head.jitter, CLOSING_JITTER)),
            [(round(net.shape.width / s), round(net.shape.height / s)) for s in tile_scales],
            image_lots(dataset) if tile_scales else [],
        )
        self._effects = Effects(rotate, options.blur, options.gaussian_noise)

    def size_at(self, iteration: int, max_batches: int | None = None) -> Size:
        """Return the size after so many iterations. `max_batches` replaces the cfg's."""
        _, height, width = self.net.shape
        if not self.head.random:
            return width, height
        start = iteration - iteration % _SIZE_PERIOD
        scale = self.head.size_factor
        if 0 < start <= (max_batches or self.net.schedule.max_batches) - _FINAL_ITERATIONS:
            scale = random_scale(generator(self.seed, Purpose.SIZE, start), scale)
        across, down = self.net.scaled_size(scale)
        return (
            (width, height) if scale < 1 and (across > width or down > height) else (across, down)
        )

    def sizes(self) -> list[Size]:
        """Return the sizes that `size_at` can give, the largest last."""
        return self._sizes

    def sample(self, index: int, size: Size, closing: bool = False) -> tuple[Pixels, Truths]:
        """Return a sample's pixels and its truths, without padding."""
        images = np.empty((1, *size[::-1], self.net.shape.channels), np.uint8)
        truths = np.empty((1, *self.truth_shape), np.float32)
        self.fill([index], images, truths, closing)
        return images[0], truths[0, : np.count_nonzero(truths[0, :, 2])]

    def fill(
        self, indices: Sequence[int], images: Pixels, truths: Truths, closing: bool = False
    ) -> None:
        """Write these samples into a batch's arrays, padding their truths with zeros."""
        arguments = (
            self._settings,
            self.sources.cached,
            self._read,
            indices,
            images,
            truths,
            closing,
        )
        if self._effects == NO_EFFECTS:
            make_samples(*arguments)
        else:
            make_samples.reference(*arguments, self._effects)

    def open_queue(self, threads: int) -> SampleQueue | NativeSampleQueue:
        """Return a queue in which so many threads do the work of `fill`."""
        if self._effects != NO_EFFECTS or not (library := native.library()):
            return SampleQueue(self.fill, threads)
        queue = library.SampleQueue(self._settings, self.sources.cached, self._read)
        return NativeSampleQueue(queue, threads)

    def _read(self, image: int, index: int) -> Source:
        """Return an image of a sample or, if it is lost, the one that takes its place."""
        source = self.sources.read(image)
        return source or self.sources.draw(generator(self.seed, Purpose.SAMPLE, index))
