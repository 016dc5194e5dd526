"""Finds the images that are copies of one photo, which must not be both trained and scored on."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from darknetpy.data.sets.survey import THUMBNAIL_SIDE, ImageFacts

Pair = tuple[int, int]

_ROBOFLOW = re.compile(r"(.+?)(?:[_.](?i:jpe?g|png|bmp|webp|tiff?))?\.rf\.[0-9a-zA-Z]{4}")
_AUGMENTED = re.compile(r"(.*[0-9].*?)[-_]aug(?:mented)?(?:[-_]?[0-9]+)?")
_CHANGE = (
    r"(?:aug(?:ment(?:ed)?)?|copy|[hv]?flip(?:ped)?|mirror(?:ed)?|rot(?:ated?)?|blur(?:red)?"
    r"|nois[ey]|bright(?:ness)?|dark|contrast|gr[ae]y|resized?|scaled?|shear|crop(?:ped)?)"
)
_CHANGED = re.compile(
    rf"(.+?)(?:[-_ .(]+{_CHANGE}(?:[-_ (]*(?:[0-9]+|[hv]|lr|ud))?\)?)+"
    rf"|{_CHANGE}(?: of |[-_]?[0-9]*[-_])(.+)",
    re.IGNORECASE,
)
_MOST_NAMED_ALIKE = 64  # Roboflow makes up to 50 copies. More share a name by coincidence.

# Resizing or saving again moves a thumbnail by a grey level or two, and a box by a pixel.
_GREY_LEVELS = 4
_BOX_SHIFT = 0.02
_HASHES = 3  # An image that flips a bit of one hash is still found by another.
_COMPARED = 4  # The latest images with the same hash; a bound keeps the search linear.
_CHUNK = 4096


def photo_numbers(
    images: Sequence[Path], facts: Sequence[ImageFacts | None], boxes: Sequence[NDArray[np.float32]]
) -> list[int]:
    """Return a number for each image, which it shares with the copies of the same photo.

    Copies have the same bytes; or names as augmenting tools give them; or the same look and boxes,
    perhaps resized or mirrored. `boxes` has each image's rows of x, y, w, h and class.
    """
    parents = list(range(len(images)))

    def root(index: int) -> int:
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    same_bytes = _grouped((one.digest, i) for i, one in enumerate(facts) if one)
    pairs = [(group[0], other) for group in same_bytes for other in group[1:]]
    for first, second in (*pairs, *_named_alike(images), *_looking_alike(facts, boxes)):
        parents[root(second)] = root(first)
    return [root(index) for index in range(len(images))]


def _grouped(keyed: Iterable[tuple[Hashable, int]]) -> Iterable[list[int]]:
    groups = defaultdict(list)
    for key, index in keyed:
        groups[key].append(index)
    return groups.values()


def _named_alike(images: Sequence[Path]) -> Iterator[Pair]:
    stems = [image.stem for image in images]
    folders_with: dict[str, dict[Path, int]] = defaultdict(dict)
    for index, image in enumerate(images):
        folders_with[stems[index]][image.parent] = index
    sources = []
    for index, stem in enumerate(stems):
        if certain := _ROBOFLOW.match(stem) or _AUGMENTED.fullmatch(stem):
            source = certain[1]
            sources.append((source, index))
        elif changed := _CHANGED.fullmatch(stem):
            source = changed[1] or changed[2]  # `car_dark` is a copy only if there is a `car`.
        else:
            continue
        originals = folders_with.get(source, {})
        if images[index].parent in originals:
            yield originals[images[index].parent], index
        elif len(originals) == 1:
            yield next(iter(originals.values())), index
    for group in _grouped(sources):
        if len(group) <= _MOST_NAMED_ALIKE:
            yield from ((group[0], other) for other in group[1:])


def _looking_alike(
    facts: Sequence[ImageFacts | None], boxes: Sequence[NDArray[np.float32]]
) -> Iterator[Pair]:
    """Frames of a fixed camera look alike too, so the boxes must agree as well."""
    distinct = {one.digest: (i, one.thumbnail) for i, one in enumerate(facts) if one}
    thumbnails = {i: thumbnail for i, thumbnail in distinct.values() if len(boxes[i])}
    seen: dict[int, tuple[int, ...]] = {}
    for index, views in _hashes(thumbnails):
        classes = np.sort(boxes[index][:, 4]).tobytes()
        keys = [[hash((classes, *one)) for one in enumerate(view)] for view in views]
        for other in {other for view in keys for key in view for other in seen.get(key, ())}:
            if _same_look(thumbnails[index], thumbnails[other]) and _same_boxes(
                boxes[index], boxes[other]
            ):
                yield other, index
        for key in keys[0]:
            seen[key] = (index, *seen.get(key, ()))[:_COMPARED]


def _hashes(thumbnails: dict[int, bytes]) -> Iterator[tuple[int, list[list[int]]]]:
    """Yield each image that has detail, with the hashes of each of its mirrored views."""
    indices, half = list(thumbnails), THUMBNAIL_SIDE // 2
    for start in range(0, len(indices), _CHUNK):
        chunk = indices[start : start + _CHUNK]
        pixels = _pixels(b"".join(thumbnails[index] for index in chunk))
        # Plain pictures, such as drawings on white, are all alike at this size.
        detailed = (abs(np.diff(pixels)) > 2).mean(axis=(1, 2)) > 0.4
        cells = pixels.reshape(-1, half, 2, half, 2).sum(axis=(2, 4))
        bright = _views(cells > np.median(cells, axis=(1, 2), keepdims=True))
        bits = bright.reshape(len(chunk), -1, half * half) << np.arange(half * half) // _HASHES
        hashes = np.stack([bits[..., first::_HASHES].sum(-1) for first in range(_HASHES)], -1)
        yield from ((chunk[row], hashes[row].tolist()) for row in np.flatnonzero(detailed))


def _pixels(thumbnails: bytes) -> NDArray[np.int16]:
    shape = -1, THUMBNAIL_SIDE, THUMBNAIL_SIDE
    return np.frombuffer(thumbnails, np.uint8).reshape(shape).astype(np.int16)


def _views(pictures: NDArray) -> NDArray:
    """Return (pictures, 4, height, width): as they are, and mirrored in each way."""
    mirrored = pictures[:, :, ::-1]
    return np.stack([pictures, mirrored, pictures[:, ::-1], mirrored[:, ::-1]], 1)


def _same_look(first: bytes, second: bytes) -> bool:
    differences = abs(_views(_pixels(first)) - _pixels(second))
    return bool(differences.max(axis=(2, 3)).min() <= _GREY_LEVELS)


def _same_boxes(first: NDArray[np.float32], second: NDArray[np.float32]) -> bool:
    # Distances from the middle, and sizes, do not change in a mirror.
    a, b = (np.sort(abs(one[:, :4] - (0.5, 0.5, 0, 0)), axis=0) for one in (first, second))
    return a.shape == b.shape and bool(abs(a - b).max() <= _BOX_SHIFT)
