"""Darknet's augmented training samples for classifiers."""

from __future__ import annotations

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from darknetpy.data.augment.sources import Sources
from darknetpy.data.augment.views import Size
from darknetpy.data.media.images import Pixels
from darknetpy.data.randomness import Purpose, generator, random_scale
from darknetpy.data.sets.class_set import ClassSet
from darknetpy.data.stream import Samples
from darknetpy.errors import DarknetError
from darknetpy.model.spec import NetworkSpec

Sample = tuple[Pixels, NDArray[np.float32]]  # with a target for each class

_USUAL_BLUR = 15  # the size that blur=1 stands for


class ClassSamples(Samples):
    """An endless list of samples, each a function of the seed and its index."""

    def __init__(self, dataset: ClassSet, spec: NetworkSpec, classes: int, seed: int) -> None:
        self.dataset, self.seed, self.options = dataset, seed, spec.net.augmentation
        channels, height, width = spec.net.shape
        self.size = width, height
        self.truth_shape, self.tree = (classes,), spec.tree
        options = self.options
        if self.tree and (options.mixup or options.cutmix or options.mosaic):
            raise DarknetError(
                "the targets of a class tree cannot be mixed: remove mixup, cutmix and mosaic",
                spec.path,
            )
        stretch = max(options.aspect, 1 / max(options.aspect, 0.01))
        detail = math.ceil(max(options.min_crop, options.max_crop) * stretch)
        self.sources = Sources(dataset.images, channels, dataset.list_path, detail)

    def size_at(self, iteration: int, max_batches: int | None = None) -> Size:
        return self.size

    def sizes(self) -> list[Size]:
        return [self.size]

    def sample(self, index: int, size: Size, closing: bool = False) -> Sample:
        rng, options = generator(self.seed, Purpose.SAMPLE, index), self.options
        ways = [
            (options.mixup, self._mixup),
            (options.cutmix, self._cutmix),
            (options.mosaic, self._mosaic),
        ]
        mixers = [mix for wanted, mix in ways if wanted]
        make = mixers[rng.integers(len(mixers))] if mixers and rng.random() < 0.5 else self._single
        image, targets = make(rng, size)
        if options.blur and rng.random() < 0.25:
            side = _USUAL_BLUR if options.blur == 1 else options.blur | 1
            cv2.GaussianBlur(image, (side, side), 0, dst=image)
        return image, targets

    def _single(self, rng: np.random.Generator, size: Size) -> Sample:
        options = self.options
        source, _, chosen = self.sources.draw(rng)
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        image = cv2.warpAffine(source, self._draw_crop(rng, source, size), size, flags=flags)
        image = recolour(
            np.asarray(image, np.uint8).reshape(*size[::-1], -1),
            options.hue * (2 * rng.random() - 1),
            random_scale(rng, options.saturation),
            random_scale(rng, options.exposure),
        )
        return image, self._targets(self.dataset.class_ids[chosen])

    def _targets(self, class_ids: tuple[int, ...]) -> NDArray[np.float32]:
        if self.tree:
            return self.tree.targets(class_ids)
        (classes,), smoothing = self.truth_shape, self.options.label_smooth_eps
        targets = np.full(classes, smoothing / max(classes - 1, 1), np.float32)
        targets[list(class_ids)] = 1 - smoothing
        return targets

    def _draw_crop(self, rng: np.random.Generator, source: Pixels, size: Size) -> np.ndarray:
        """The map from the sample's pixels to the source's: a turned square, squeezed to `size`."""
        options, side = self.options, max(size)
        height, width = source.shape[:2]
        aspect = random_scale(rng, options.aspect)
        low, high = sorted((options.min_crop, options.max_crop))
        scale = rng.integers(low, high + 1) / max(int(min(height, width * aspect)), 1)
        angle = math.radians(options.angle * (2 * rng.random() - 1))
        slack = (np.array([width / aspect, height]) * scale - side).clip(0) / 2
        corner = slack * (2 * rng.random(2) - 1) - side / 2
        steps = (side - 1) / np.maximum(np.array(size) - 1, 1)
        if options.flip and rng.random() < 0.5:
            corner[0], steps[0] = corner[0] + side - 1, -steps[0]
        cos, sin = math.cos(angle), math.sin(angle)
        turn = np.array([[cos, -sin], [sin, cos]]) * (aspect / scale, 1 / scale)
        return np.column_stack([turn * steps, turn @ corner + (width / 2, height / 2)])

    def _mixup(self, rng: np.random.Generator, size: Size) -> Sample:
        (image, targets), (other, others) = self._single(rng, size), self._single(rng, size)
        cv2.addWeighted(image, 0.5, other, 0.5, 0, dst=image)
        return image, (targets + others) / 2

    def _cutmix(self, rng: np.random.Generator, size: Size) -> Sample:
        across, down = (rng.integers(int(0.3 * side), int(0.8 * side) + 1) for side in size)
        left, top = rng.integers(size[0] - across), rng.integers(size[1] - down)
        return self._patched(rng, size, np.s_[top : top + down, left : left + across])

    def _mosaic(self, rng: np.random.Generator, size: Size) -> Sample:
        x, y = (rng.integers(int(0.2 * side), int(0.8 * side) + 1) for side in size)
        return self._patched(rng, size, np.s_[:y, x:], np.s_[y:, :x], np.s_[y:, x:])

    def _patched(self, rng: np.random.Generator, size: Size, *parts: tuple[slice, slice]) -> Sample:
        """A sample with these parts taken from others, and its targets weighted by area."""
        image, own = self._single(rng, size)
        targets = own.copy()
        for part in parts:
            other, others = self._single(rng, size)
            image[part] = other[part]
            targets += (others - own) * (other[part].size / other.size)
        return image, targets


def recolour(image: Pixels, hue: float, saturation: float, exposure: float) -> Pixels:
    """Change the colours in HSV. Unlike a detector's the hue wraps, and values are cut last."""
    if (hue, saturation, exposure) == (0, 1, 1):
        return image
    if image.shape[2] < 3:
        return (image * np.float32(exposure)).round().clip(0, 255).astype(np.uint8)
    hsv = np.asarray(cv2.cvtColor(image.astype(np.float32), cv2.COLOR_RGB2HSV), np.float32)
    hsv[..., 0] = (hsv[..., 0] + 360 * hue) % 360
    hsv[..., 1] *= saturation
    hsv[..., 2] *= exposure
    rgb = cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)
    return np.asarray(cv2.convertScaleAbs(np.maximum(rgb, 0, out=rgb)), np.uint8)
