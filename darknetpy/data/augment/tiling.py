"""Chooses the scales at which `train -tile` cuts pictures, and how often it takes each picture."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from darknetpy.data.media.images import image_size
from darknetpy.data.sets.dataset import DetectionSet

_SMALL, _LARGE = 10, 98  # the percentiles of the boxes that the scales must serve
_LEAST_SIDE = 12  # network pixels, below which a box is hard to find
_MOST_OF_A_TILE = 0.75  # of its side. A further scale halves the samples that show small boxes.
_IMAGES_MEASURED = 1000
_USUAL_LOTS, _MOST_LOTS = 3, 15  # for a picture's boxes. The cap keeps a lone rare box from ruling.


def tile_scales(
    box_sizes: ArrayLike, image_sizes: ArrayLike, network_size: tuple[int, int]
) -> tuple[float, ...]:
    """Return network pixels per picture pixel, as powers of two from 1 down, the finest first.

    Sizes are rows of width and height, in the pictures' own pixels. The result is empty if the
    small boxes are large enough when a usual picture is fitted to the network whole.
    """
    boxes = np.asarray(box_sizes, float).reshape(-1, 2)
    if not len(boxes):
        return ()
    whole = (network_size / np.median(np.reshape(image_sizes, (-1, 2)), axis=0)).min()
    small = np.percentile(np.sqrt(boxes.prod(1)), _SMALL)
    large = np.percentile((boxes / network_size).max(1), _LARGE)
    if whole >= 1 or small * whole >= _LEAST_SIDE:
        return ()
    scales = [1.0]
    while small * scales[0] / 2 >= _LEAST_SIDE:
        scales[0] /= 2
    while large * scales[-1] > _MOST_OF_A_TILE and scales[-1] > whole:
        scales.append(scales[-1] / 2)
    return tuple(scales)


def scales_of_set(dataset: DetectionSet, network_size: tuple[int, int]) -> tuple[float, ...]:
    """Return the `tile_scales` of a training set, from images spread evenly over it."""
    chosen = range(0, len(dataset), -(-len(dataset) // _IMAGES_MEASURED))
    sizes = {index: image_size(dataset.images[index]) for index in chosen}
    boxes = [dataset.truths(index)[:, 2:4] * size for index, size in sizes.items()]
    return tile_scales(np.concatenate(boxes), list(sizes.values()), network_size)


def image_lots(dataset: DetectionSet) -> list[int]:
    """Return each image's index once, and again for its boxes, of which every class weighs alike.

    A tile shows little of a picture, so one with many boxes has more to show than one with few.
    """
    images = np.arange(len(dataset))
    _, classes, counts = np.unique(dataset.boxes[:, 4], return_inverse=True, return_counts=True)
    owners = np.repeat(images, np.diff(dataset.offsets))
    shares = np.bincount(owners, 1 / counts[classes], len(images)) / max(len(counts), 1)
    more = np.minimum(_USUAL_LOTS * len(images) * shares, _MOST_LOTS).round().astype(int)
    return np.repeat(images, 1 + more).tolist()
