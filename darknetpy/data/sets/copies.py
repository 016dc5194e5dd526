"""Finds the images that are copies of one photo, which must not be both trained and scored on."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import combinations
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from darknetpy.data.sets.likeness import (
    details,
    find_landmarks,
    likeness_when_moved,
    share_landmarks,
)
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

# Values of likeness_when_moved. Augmented copies of real photos have a median of 0.88, and 95% are
# over 0.57. Different photos have 0.5, and 99% are under 0.75.
_CERTAIN, _USUAL_FOR_COPIES, _LIKELY, _POSSIBLE = 0.9, 0.8, 0.65, 0.4
_LEAST_SAMPLE = 8  # Of the names' groups, those needed to judge whether names hold in a set.

# Resizing or saving again moves a thumbnail by a grey level or two, and a box by a pixel.
_GREY_LEVELS = 4
_BOX_SHIFT = 0.02
_HASHES = 3  # An image that flips a bit of one hash is still found by another.
_COMPARED = 4  # The latest images with the same hash; a bound keeps the search linear.
_CHUNK = 4096


class Groups:
    """Items numbered from 0, which are joined pair by pair."""

    def __init__(self, count: int) -> None:
        self._parents = list(range(count))

    def of(self, item: int) -> int:
        parents = self._parents
        while parents[item] != item:
            parents[item] = parents[parents[item]]
            item = parents[item]
        return item

    def join(self, first: int, second: int) -> None:
        self._parents[self.of(second)] = self.of(first)

    def numbers(self) -> list[int]:
        """Return, for each item, a number that it shares with the others of its group."""
        return [self.of(item) for item in range(len(self._parents))]


def photo_numbers(
    images: Sequence[Path], facts: Sequence[ImageFacts | None], boxes: Sequence[NDArray[np.float32]]
) -> list[int]:
    """Return a number for each image, which it shares with the copies of the same photo.

    Copies have the same bytes; or the same look and boxes, perhaps resized or mirrored; or names as
    augmenting tools give them, and pixels that bear it out. `boxes` has each image's rows of x, y,
    w, h and class.
    """
    photos = Groups(len(images))
    for first, *others in _grouped((known.digest, i) for i, known in enumerate(facts) if known):
        for other in others:
            photos.join(first, other)
    for pair in _looking_alike(facts, boxes):
        photos.join(*pair)
    _join_augmented(photos, images, {i: known.thumbnail for i, known in enumerate(facts) if known})
    return photos.numbers()


def _grouped(keyed: Iterable[tuple[Hashable, int]]) -> Iterable[list[int]]:
    groups = defaultdict(list)
    for key, index in keyed:
        groups[key].append(index)
    return groups.values()


def _join_augmented(photos: Groups, images: Sequence[Path], thumbnails: dict[int, bytes]) -> None:
    """Names only say where to look: downloaders call many different photos Image_1.jpg."""

    def score(first: int, second: int) -> float:
        return likeness_when_moved(*details([thumbnails[first], thumbnails[second]]))

    landmarks = lru_cache(_MOST_NAMED_ALIKE)(lambda index: find_landmarks(images[index]))
    readable = ([index for index in group if index in thumbnails] for group in _named_alike(images))
    groups = [group for group in readable if 1 < len(group) <= _MOST_NAMED_ALIKE]
    sample = [score(group[0], group[-1]) for group in groups[:: len(groups) // 200 + 1]]
    names_hold = len(sample) >= _LEAST_SAMPLE and np.median(sample) >= _USUAL_FOR_COPIES
    enough = _LIKELY if names_hold else _CERTAIN
    for group in groups:
        doubtful = []
        for pair in combinations(group, 2):
            if photos.of(pair[0]) != photos.of(pair[1]):
                if (likeness := score(*pair)) >= enough:
                    photos.join(*pair)
                elif likeness >= _POSSIBLE:
                    doubtful.append((likeness, *pair))
        for _, first, second in sorted(doubtful, reverse=True)[: 2 * len(group)]:
            apart = photos.of(first) != photos.of(second)
            if apart and share_landmarks(landmarks(first), landmarks(second)):
                photos.join(first, second)


def _named_alike(images: Sequence[Path]) -> Iterator[list[int]]:
    """Yield the images that an augmenting tool may have named after one source, with that."""
    stems = [image.stem for image in images]
    with_stem: dict[str, list[int]] = defaultdict(list)
    named_after: dict[str, list[int]] = defaultdict(list)
    for index, stem in enumerate(stems):
        with_stem[stem].append(index)
        if (source := source_stem(stem)) != stem:
            named_after[source].append(index)
    for source, copies in named_after.items():
        group = with_stem.get(source, []) + copies
        if len(group) <= _MOST_NAMED_ALIKE:
            yield group
        else:
            yield from _grouped((images[index].parent, index) for index in group)


def source_stem(stem: str) -> str:
    """Return a file's stem without what an augmenting tool may have added to it."""
    match = _ROBOFLOW.match(stem) or _AUGMENTED.fullmatch(stem) or _CHANGED.fullmatch(stem)
    return (match[1] or match[2]) if match else stem


def _looking_alike(
    facts: Sequence[ImageFacts | None], boxes: Sequence[NDArray[np.float32]]
) -> Iterator[Pair]:
    """Frames of a fixed camera look alike too, so the boxes must agree as well."""
    distinct = {known.digest: (i, known.thumbnail) for i, known in enumerate(facts) if known}
    thumbnails = {i: thumbnail for i, thumbnail in distinct.values() if len(boxes[i])}
    seen: dict[int, tuple[int, ...]] = {}
    for index, views in _hashes(thumbnails):
        classes = np.sort(boxes[index][:, 4]).tobytes()
        keys = [[hash((classes, *part)) for part in enumerate(view)] for view in views]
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
    a, b = (np.sort(abs(rows[:, :4] - (0.5, 0.5, 0, 0)), axis=0) for rows in (first, second))
    return a.shape == b.shape and bool(abs(a - b).max() <= _BOX_SHIFT)
