"""The picture that `check` draws: a few images with their boxes, as the network will see them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from darknetpy.data.augment.detection_samples import DetectionSamples
from darknetpy.data.augment.tiling import scales_of_set
from darknetpy.data.media.drawing import draw_boxes
from darknetpy.data.media.images import Pixels, read_image
from darknetpy.data.sets.dataset import DetectionSet
from darknetpy.infer.predict import letter_box_size
from darknetpy.model.spec import NetworkSpec

Sample = tuple[Pixels, NDArray[np.float32]]

_SIDE = 400  # Of an image without a network; a smaller input is enlarged to about this.
_LARGEST_SIDE = 1280
_COLUMNS = 4
_SAMPLES = 16
_GAP = 4


def sample_sheet(
    dataset: DetectionSet,
    names: Sequence[str],
    spec: NetworkSpec | None,
    training: DetectionSet | None,
    tiles: bool,
) -> Pixels | None:
    """Return a grid of images with their boxes, or None if no image is readable.

    With `spec`, they are the network's input. With `training` too, half are augmented samples,
    which `tiles` cuts as `train -tile` does.
    """
    augmented = list(_augmented(training, spec, tiles)) if spec and training else []
    chosen = _choose(dataset, _SAMPLES - len(augmented))
    samples = [_at_input(dataset, index, spec) for index in chosen] + augmented
    if not samples:
        return None
    cells = [_drawn(*sample, names) for sample in samples]
    down, across = (max(cell.shape[axis] for cell in cells) + _GAP for axis in (0, 1))
    rows, columns = math.ceil(len(cells) / _COLUMNS), min(len(cells), _COLUMNS)
    sheet = np.full((rows * down, columns * across, 3), 40, np.uint8)
    for place, cell in enumerate(cells):
        height, width = cell.shape[:2]
        top = place // _COLUMNS * down + (down - height) // 2
        left = place % _COLUMNS * across + (across - width) // 2
        sheet[top : top + height, left : left + width] = cell
    return sheet


def _augmented(training: DetectionSet, spec: NetworkSpec, tiles: bool) -> Iterator[Sample]:
    size = spec.net.shape.width, spec.net.shape.height
    scales = scales_of_set(training, size) if tiles else ()
    samples = DetectionSamples(training, spec, seed=0, tile_scales=scales)
    for index in range(_SAMPLES // 2):
        yield samples.sample(index, size)


def _at_input(dataset: DetectionSet, index: int, spec: NetworkSpec | None) -> Sample:
    """Stretch an image, or put it in a letter box, with no more smoothing than detection has."""
    image = read_image(dataset.images[index], spec.net.shape.channels if spec else 3)
    own_size, truths = (image.shape[1], image.shape[0]), dataset.truths(index).copy()
    if not spec:
        size = letter_box_size(*own_size, _SIDE, _SIDE)
        return np.asarray(cv2.resize(image, size, interpolation=cv2.INTER_AREA), np.uint8), truths
    channels, height, width = spec.net.shape
    size = letter_box_size(*own_size, width, height) if spec.net.letter_box else (width, height)
    left, top = (width - size[0]) // 2, (height - size[1]) // 2
    pixels = np.full((height, width, channels), 128, np.uint8)
    resized = cv2.resize(image, size, interpolation=cv2.INTER_LINEAR)
    pixels[top : top + size[1], left : left + size[0]] = resized.reshape(*size[::-1], channels)
    truths[:, :4] = (truths[:, :4] * (size * 2) + (left, top, 0, 0)) / ((width, height) * 2)
    return pixels, truths


def _drawn(pixels: Pixels, truths: NDArray[np.float32], names: Sequence[str]) -> Pixels:
    """Enlarge a small input by whole pixels, which shows how few of them an object has."""
    side = max(pixels.shape[:2])
    if (scale := min(max(_SIDE // side, 1), _LARGEST_SIDE / side)) != 1:
        size = [max(round(length * scale), 1) for length in pixels.shape[1::-1]]
        how = cv2.INTER_NEAREST if scale > 1 else cv2.INTER_AREA
        pixels = np.asarray(cv2.resize(pixels, size, interpolation=how), np.uint8)
    ids = truths[:, 4].astype(int).tolist()
    return draw_boxes(np.atleast_3d(pixels), truths[:, :4], ids, [names[i] for i in ids])


def _choose(dataset: DetectionSet, count: int) -> list[int]:
    """Pick an image of each of the rarest classes, then others from all along the list."""
    _, first_rows, counts = np.unique(dataset.boxes[:, 4], return_index=True, return_counts=True)
    rare_rows = first_rows[np.argsort(counts, kind="stable")][: count // 2]
    rare = (np.searchsorted(dataset.offsets, rare_rows, side="right") - 1).tolist()
    readable = [index for index in range(len(dataset)) if index not in dataset.unreadable]
    spread = readable[:: max(len(readable) // count, 1)]
    return [i for i in dict.fromkeys(rare + spread) if i not in dataset.unreadable][:count]
