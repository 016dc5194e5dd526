"""The images from which training samples are made: decoded, cached, and waited for."""

from __future__ import annotations

import logging
import math
import os
import threading
import time
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from darknetpy.data.media.images import Pixels, decode_image, image_bytes
from darknetpy.data.prefetch import reading
from darknetpy.errors import DarknetError
from darknetpy.formats.limits import MAX_BAD_SHARE

logger = logging.getLogger(__name__)

DISK_WAIT = 10.0  # seconds, before an image that cannot be read counts as lost
_RETRY_PERIOD = 0.1
# A photo is decoded at a reduced scale only while its shorter side keeps this many times the
# network's longer one, which leaves detail for most crops, and at least this many pixels.
_DETAIL_MARGIN, _LEAST_SIDE = 1.5, 480
_ENTRY_BYTES = 1024  # what the objects around a cached image take
_BOOKKEEPING = threading.Lock()  # not in `Sources`, which a DataLoader's workers get as a pickle


class Source(NamedTuple):
    pixels: Pixels
    mean: tuple[int, ...]  # the colour that pads it, in four channels
    image: int  # its place in the list


def file_stamp(path: Path) -> tuple[int, int]:
    """Return a file's length and time of modification, which change when it is replaced."""
    try:
        status = os.stat(path)
    except OSError:
        return -1, -1
    return status.st_size, status.st_mtime_ns


class Sources:
    """Reads a list's images for any number of threads. `cache_bytes` may be set at any time.

    Images are drawn uniformly, so no choice of which to keep beats keeping the first that come.
    """

    def __init__(
        self, images: Sequence[Path], channels: int, list_path: Path, detail: int | None
    ) -> None:
        """A sample shows a whole image across `detail` pixels. None keeps images at full size."""
        self.images, self.channels, self.list_path = images, channels, list_path
        self.cache_bytes, self.cached_bytes = 0, 0
        self.cached: list[Source | None] = [None] * len(images)
        self._by_path: dict[Path, Source] = {}  # a list may name an image many times, to weight it
        self._stamps = list(
            map(file_stamp, images)
        )  # as the files were when their labels were read
        self._checksums: dict[int, int] = {}
        self._least_side = max(math.ceil(_DETAIL_MARGIN * detail), _LEAST_SIDE) if detail else 0
        self._lost: set[int] = set()
        self._named: set[Path] = set()
        self._began = time.time()

    def read(self, image: int) -> Source | None:
        """Return an image, or None if it is lost. Raise if too many of the list's are."""
        if source := self.cached[image]:
            return source
        with reading(path := self.images[image]):
            source = self._by_path.get(path) or self._read_patiently(image)
        return source and self._keep(source._replace(image=image))

    def draw(self, rng: np.random.Generator) -> Source:
        """Return an image that is not lost, chosen uniformly."""
        while not (source := self.read(int(rng.integers(len(self.images))))):
            pass
        return source

    def _keep(self, source: Source) -> Source:
        path, needed = self.images[source.image], source.pixels.nbytes + _ENTRY_BYTES
        with _BOOKKEEPING:
            if path not in self._by_path:
                if self.cached_bytes + needed > self.cache_bytes:
                    return source
                self._by_path[path] = source
                self.cached_bytes += needed
            self.cached[source.image] = source._replace(pixels=self._by_path[path].pixels)
        return source

    def _read_patiently(self, image: int) -> Source | None:
        """Wait out a brief outage, so that it changes no sample."""
        path, deadline = self.images[image], time.monotonic() + DISK_WAIT
        while True:
            content = None
            try:
                content = image_bytes(path)
                pixels = decode_image(content, path, self.channels, self._least_side)
            except DarknetError as error:
                may_recover = image not in self._lost and (content is None or self._changed(path))
                if not may_recover or time.monotonic() >= deadline:
                    self._give_up(image, error, survey=may_recover)
                    return None
                time.sleep(_RETRY_PERIOD)
            else:
                break
        if not self._is_as_labelled(image, content):
            cause = "it was replaced after its labels were read: -resume reads both again"
            self._give_up(image, DarknetError(cause, path), survey=False)
            return None
        self._lost.discard(image)
        return Source(pixels, tuple(map(round, cv2.mean(pixels))), image)

    def _is_as_labelled(self, image: int, content: bytes) -> bool:
        """Tell whether a file is untouched since the start, or has the same content again."""
        if file_stamp(self.images[image]) != self._stamps[image]:
            return zlib.crc32(content) == self._checksums.get(image)
        if image not in self._checksums:
            self._checksums[image] = zlib.crc32(content)
        return True

    def _changed(self, path: Path) -> bool:
        """Tell whether a file was touched during the run, and so may be in the midst of a copy."""
        try:
            return os.stat(path).st_ctime >= self._began - 1
        except OSError:
            return True

    def _give_up(self, image: int, error: DarknetError, survey: bool) -> None:
        """Count an image as lost, and with `survey` all that are missing, to wait only once."""
        allowed = MAX_BAD_SHARE * len(self.images)
        self._lost.add(image)
        for other, path in enumerate(self.images if survey else ()):
            if len(self._lost) > allowed:
                break
            if path not in self._by_path and not os.access(path, os.R_OK):
                self._lost.add(other)
        if len(self._lost) > allowed:
            raise DarknetError(
                f"over {MAX_BAD_SHARE:.0%} of the images of this list can no longer be read, or "
                f"were replaced: check that their disk is still there.\n  {error}",
                self.list_path,
            )
        with _BOOKKEEPING:
            if self.images[image] not in self._named:
                self._named.add(self.images[image])
                logger.warning("%s. The image is skipped.", str(error).rstrip("."))
