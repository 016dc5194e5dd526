"""The thorough check of a list: every image is decoded, measured and fingerprinted."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from darknetpy.data.media.image_headers import exif_orientation
from darknetpy.data.media.images import decode_image, image_bytes
from darknetpy.data.prefetch import prefetch
from darknetpy.data.sets.scan import Entry, Scan, scan_entries
from darknetpy.errors import DarknetError

_TURN = 4096
_CHUNK = 32  # Images for a thread at a time, so that small ones are worth the hand-over.


class ImageFacts(NamedTuple):
    digest: bytes  # Of the file's content.
    width: int
    height: int
    turned: bool  # By an EXIF tag.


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
        outcomes = self._outcomes(entries, advance)

        def take_next(_: Path) -> None:
            outcome = next(outcomes)
            facts.append(outcome if isinstance(outcome, ImageFacts) else None)
            if isinstance(outcome, DarknetError):
                raise outcome

        return Survey(scan_entries(list_path, entries, classes, take_next), facts)

    def _outcomes(
        self, entries: Sequence[Entry], advance: Callable[[int], object]
    ) -> Iterator[ImageFacts | DarknetError]:
        """Decoding and the caller's label reading take turns: at once, they fight for the GIL."""
        threads = min(os.cpu_count() or 1, 8)
        for turn in _pieces(entries, _TURN):
            outcomes = []
            for chunk in prefetch(self._look_at_all, _pieces(turn, _CHUNK), threads, 2 * threads):
                outcomes += chunk
                advance(len(chunk))
            yield from outcomes

    def _look_at_all(self, entries: Sequence[Entry]) -> list[ImageFacts | DarknetError]:
        return [self._look_at(image) for _, image in entries]

    def _look_at(self, image: Path) -> ImageFacts | DarknetError:
        try:
            content = image_bytes(image)
            digest = hashlib.sha256(content).digest()
            if digest not in self._known:
                height, width = decode_image(content, image, channels=1).shape[:2]
                turned = exif_orientation(content) != 1
                self._known[digest] = ImageFacts(digest, width, height, turned)
        except DarknetError as fault:
            return DarknetError(fault.message, image)
        return self._known[digest]


def _pieces(entries: Sequence[Entry], size: int) -> Iterator[Sequence[Entry]]:
    return (entries[start : start + size] for start in range(0, len(entries), size))
