"""Images as the frames of a video: those of a folder, or of a pattern such as `%04d.jpg`."""

from __future__ import annotations

import glob
import logging
import os
import re
from collections.abc import Generator, Sequence
from pathlib import Path

from darknetpy.data.media.images import read_image
from darknetpy.data.media.video_decoding import Decoder, Frame
from darknetpy.errors import DarknetError
from darknetpy.formats.lists import images_in

logger = logging.getLogger(__name__)

NUMBER = re.compile(r"%(\d*)[du]")


class SequenceDecoder(Decoder):
    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = paths

    def frames(self) -> Generator[Frame, None, None]:
        failure = None
        for number, path in enumerate(self._paths):
            try:
                pixels = read_image(path)
            except DarknetError as error:
                self.lost, failure = self.lost + 1, failure or error
            else:
                yield Frame(pixels, number, number / self.rate)
        if failure and self.lost == len(self._paths):
            raise failure
        if failure:
            logger.warning("%s", failure)


def frames_in(folder: str) -> list[Path]:
    """Return the images of a folder, or of the one folder in it that has any, in their order."""
    images = images_in(folder)
    images = [path for path in images if path.parent == Path(folder)] or images
    if len(folders := sorted({path.parent for path in images})) > 1:
        raise DarknetError(f"several folders in it have images. Name one, as {folders[0]}.", folder)
    return sorted(images, key=_natural)


def frames_matching(pattern: str) -> list[Path]:
    """Return the files that a pattern gives for any numbers, in their order."""
    before, digits, after = (part.replace("%%", "%") for part in NUMBER.split(pattern, 1))
    found = glob.glob(f"{glob.escape(before)}[0-9]*{glob.escape(after)}")
    numbers = (path[len(before) : len(path) - len(after)] for path in found)
    paths = [
        Path(f"{before}{number}{after}")
        for number in numbers
        if number.isdecimal() and (not digits or number == str(int(number)).zfill(int(digits)))
    ]
    if not paths:
        near = f" There is {min(found)}: count its digits." if found else " Check the path."
        raise DarknetError(f"no file matches the pattern.{near}", pattern)
    return sorted(paths, key=_natural)


def _natural(path: Path) -> list[str | int]:
    """Sort `9.jpg` before `10.jpg`."""
    parts = re.split(r"(\d+)", os.fspath(path))
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]
