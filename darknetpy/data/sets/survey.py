"""The thorough check of a list: every image is decoded, measured and fingerprinted."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from darknetpy.data.media.image_headers import JPEG_START, exif_orientation
from darknetpy.data.media.images import Pixels, decode_image, image_bytes
from darknetpy.data.prefetch import prefetch
from darknetpy.data.sets.scan import Entry, Scan, scan_entries
from darknetpy.errors import DarknetError
from darknetpy.machine import usable_cores

THUMBNAIL_SIDE = 16

_LOW_CONTRAST = 64  # Grey levels, of 256. Sensors of 14 bits or fewer stay below it.
_TURN = 4096
_CHUNK = 32  # Images for a thread at a time, so that small ones are worth the hand-over.


class ImageFacts(NamedTuple):
    digest: bytes  # Of the file's content.
    width: int
    height: int
    orientation: int  # The EXIF tag, which is 1 unless the picture is stored turned or mirrored.
    thumbnail: bytes  # Grey, and square.
    loses_contrast: bool  # It has 16 bits or more, and little is left of it in 8.


@dataclass(frozen=True)
class Survey:
    scan: Scan
    facts: list[ImageFacts | None]  # For each listed image; None if it is unreadable.


class Surveyor:
    """Decodes each distinct image once, however many lists and names it has."""

    def __init__(self) -> None:
        self._known: dict[bytes, ImageFacts] = {}

    def survey(
        self,
        list_path: Path,
        entries: Sequence[Entry],
        classes: int | None,
        advance: Callable[[int], object],
    ) -> Survey:
        facts: list[ImageFacts | None] = []
        outcomes = self.look_at([image for _, image in entries], advance)

        def take_next(_: Path) -> None:
            outcome = next(outcomes)
            facts.append(outcome if isinstance(outcome, ImageFacts) else None)
            if isinstance(outcome, DarknetError):
                raise outcome

        return Survey(scan_entries(list_path, entries, classes, take_next), facts)

    def look_at(
        self, images: Sequence[Path], advance: Callable[[int], object]
    ) -> Iterator[ImageFacts | DarknetError]:
        """Yield each image's facts, or why it cannot be read. `advance` is told the progress."""
        threads = min(usable_cores(), 8)
        # Decoding and the caller's label reading take turns: at once, they fight for the GIL.
        for turn in _pieces(images, _TURN):
            outcomes = []
            for chunk in prefetch(self._look_at_all, _pieces(turn, _CHUNK), threads, 2 * threads):
                outcomes += chunk
                advance(len(chunk))
            yield from outcomes

    def _look_at_all(self, images: Sequence[Path]) -> list[ImageFacts | DarknetError]:
        return [self._look_at_one(image) for image in images]

    def _look_at_one(self, image: Path) -> ImageFacts | DarknetError:
        try:
            content = image_bytes(image)
            digest = hashlib.sha256(content).digest()
            if digest not in self._known:
                self._known[digest] = _facts(digest, content, decode_image(content, image, 1))
        except DarknetError as fault:
            return DarknetError(fault.message, image)
        return self._known[digest]


def _facts(digest: bytes, content: bytes, grey: Pixels) -> ImageFacts:
    height, width = grey.shape[:2]
    step = max(min(height, width) // 256, 1)
    sample = grey[::step, ::step]
    thumbnail = cv2.resize(sample, (THUMBNAIL_SIDE,) * 2, interpolation=cv2.INTER_AREA).tobytes()
    flat = _loses_contrast(content, sample)
    return ImageFacts(digest, width, height, exif_orientation(content), thumbnail, flat)


def _loses_contrast(content: bytes, grey: Pixels) -> bool:
    # A PNG's bits for each sample are its 25th byte.
    if content.startswith(JPEG_START) or (content.startswith(b"\x89PNG") and content[24] <= 8):
        return False
    darkest, brightest = np.percentile(grey, (0.5, 99.5))  # Sensors have a few stuck pixels.
    if brightest - darkest >= _LOW_CONTRAST:
        return False
    stored = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_ANYDEPTH)
    return stored is not None and stored.itemsize > 1


def _pieces(images: Sequence[Path], size: int) -> Iterator[Sequence[Path]]:
    return (images[start : start + size] for start in range(0, len(images), size))
