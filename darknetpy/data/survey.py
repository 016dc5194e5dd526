"""The thorough check of a list: every image is decoded, measured and fingerprinted."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from darknetpy.data.image_headers import exif_orientation
from darknetpy.data.images import decode_image, image_bytes
from darknetpy.data.prefetch import prefetch
from darknetpy.data.scan import Entry, Scan, scan_entries
from darknetpy.errors import DarknetError

_CHUNK = 64  # Images for a thread at a time, so that small ones are worth the hand-over.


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
        on_image: Callable[[], object],
    ) -> Survey:
        facts: list[ImageFacts | None] = []
        chunks = (entries[start : start + _CHUNK] for start in range(0, len(entries), _CHUNK))
        threads = min(os.cpu_count() or 1, 8)
        with closing(prefetch(self._look_at_all, chunks, threads, 2 * threads)) as done:
            outcomes: Iterator[ImageFacts | DarknetError] = (x for chunk in done for x in chunk)

            def take_next(_: Path) -> None:
                outcome = next(outcomes)
                on_image()
                facts.append(outcome if isinstance(outcome, ImageFacts) else None)
                if isinstance(outcome, DarknetError):
                    raise outcome

            return Survey(scan_entries(list_path, entries, classes, take_next), facts)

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
