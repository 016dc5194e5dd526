"""Finds the images that are frames of one video, which a score must not share with training."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from darknetpy.data.sets.copies import source_stem
from darknetpy.data.sets.likeness import details, likeness
from darknetpy.data.sets.survey import ImageFacts

Video = list[int]  # The indices of its frames, in the order of time.

_NUMBERED = re.compile(r"(.*?)([0-9]{1,18})[^0-9]{0,8}")
_OF_A_VIDEO = re.compile(
    r"[-_.](?:mp4|mov|avi|mkv|webm|m4v|wmv|mpe?g|mts)(?![a-z])|(?<![a-z])frames?[-_ .]*$"
    r"|(?<![a-z])(?:video|vid|clip|seq|sequence)[-_ ]*[0-9]+(?:[^0-9]|$)",
    re.IGNORECASE,
)
# Exports deal one video's frames out among such folders.
_SIDE_FOLDER = re.compile(r"(?i)images|(?:obj_)?(?:train|val|test)(?:ing|id|idation)?(?:_data)?")
_LEAST_RUN = 5  # Fewer photos in a row that look alike are a burst, or chance.
_NEARER = 0.4  # Neighbouring frames differ by less than this share of what distant images do.
_CHUNK = 4096


def find_videos(
    images: Sequence[Path], facts: Sequence[ImageFacts | None], photos: Sequence[int]
) -> list[Video]:
    """Return the numbered series that are named as a video's, or whose neighbours look alike.

    `photos` has a number for each image that its copies share.
    """
    thumbnails = {index: known.thumbnail for index, known in enumerate(facts) if known}
    series = list(_numbered_series(images, thumbnails, photos))
    # Each photo stands once, since its copies may be turned or mirrored.
    firsts = [[copies[0] for copies in frames] for _, frames in series]
    pictures = [thumbnails[index] for own in firsts for index in own]
    if len(pictures) < 2:
        return []
    middle = len(pictures) // 2
    distant = np.median(_differences(pictures, pictures[middle:] + pictures[:middle]))
    alike = _differences(pictures[1:], pictures[:-1]) < _NEARER * min(float(distant), 1) - 0.001
    videos, start = [], 0
    for named, frames in series:
        runs = list(_runs(alike[start : start + len(frames) - 1]))
        start += len(frames)
        # A series that is most of the set may be many videos, numbered through.
        whole = sum(map(len, runs)) > len(frames) / 2 and len(frames) <= len(pictures) / 2
        for run in [range(len(frames))] if (named and len(frames) > 1) or whole else runs:
            videos.append([index for place in run for index in frames[place]])
    return videos


def straddles(video: Video, held_out: Sequence[bool | None], videos: int) -> bool:
    """Return whether a video is both trained and scored on. None stands for neither.

    With one or two videos, to score on the end of one is the best that can be done.
    """
    sides = [held_out[index] for index in video if held_out[index] is not None]
    changes = sum(before != after for before, after in pairwise(sides))
    return changes > (1 if videos <= 2 else 0)


def folders_without_sides(image: Path) -> tuple[str, ...]:
    return tuple(name for name in image.parts[:-1] if not _SIDE_FOLDER.fullmatch(name))


def _numbered_series(
    images: Sequence[Path], thumbnails: dict[int, bytes], photos: Sequence[int]
) -> Iterator[tuple[bool, list[list[int]]]]:
    """Yield whether a series is named as a video's, and the copies of each of its frames."""
    numbered: dict[tuple[tuple[str, ...], str], list[tuple[int, int]]] = defaultdict(list)
    for index in thumbnails:
        if match := _NUMBERED.fullmatch(source_stem(images[index].stem)):
            numbered[folders_without_sides(images[index]), match[1]].append((int(match[2]), index))
    for (folders, prefix), members in sorted(numbered.items()):
        named = any(_OF_A_VIDEO.search(name) for name in (prefix, *folders[-1:]))
        firsts: dict[int, int] = {}
        clashes = sum(
            photos[first] != photos[index] and images[first].parent != images[index].parent
            for number, index in members
            for first in [firsts.setdefault(number, index)]
        )
        parts: dict[Path | None, list[tuple[int, int]]] = defaultdict(list)
        for number, index in members:  # Where numbers repeat, each folder counts for itself.
            parts[images[index].parent if clashes else None].append((number, index))
        for part in parts.values():
            by_number = groupby(sorted(part), key=lambda member: member[0])
            yield named, [[index for _, index in copies] for _, copies in by_number]


def _differences(first: Sequence[bytes], second: Sequence[bytes]) -> NDArray[np.float32]:
    """Return 0 for each pair of thumbnails that are the same, and about 1 for unrelated ones."""
    chunks = (slice(start, start + _CHUNK) for start in range(0, len(first), _CHUNK))
    return 1 - np.concatenate([likeness(details(first[x]), details(second[x])) for x in chunks])


def _runs(alike: NDArray[np.bool_]) -> Iterator[range]:
    """Yield the long stretches of frames that each look like the next."""
    cuts = [0, *(np.flatnonzero(~alike) + 1).tolist(), len(alike) + 1]
    return (range(start, end) for start, end in pairwise(cuts) if end - start >= _LEAST_RUN)
