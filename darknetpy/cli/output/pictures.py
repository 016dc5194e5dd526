"""Where the pictures of `detector test` go. None of them ever costs an input image."""

from __future__ import annotations

import logging
import os
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from darknetpy.cli.image_inputs import ImageInputs
from darknetpy.data.media.images import Pixels, write_image
from darknetpy.formats.atomic import atomic_write, make_folder, numbering
from darknetpy.formats.outputs import same_file
from darknetpy.formats.printable import printable

logger = logging.getLogger(__name__)

_NAME = "predictions"


class PictureWriter:
    """Darknet's one predictions.jpg, or with a folder NAME_predictions.jpg for each input."""

    def __init__(self, inputs: ImageInputs, folder: str | None) -> None:
        self.source = inputs.folder
        self.folder = Path(folder or _NAME) if folder or inputs.are_many else None
        if self.folder:
            make_folder(self.folder)
        if self.source and inputs.paths:
            inputs.paths = [path for path in inputs.paths if not self._is_earlier_result(path)]
        self._taken = set(map(os.path.realpath, inputs.paths or ()))
        self._more_may_come = inputs.paths is None
        # For each path that we have written, a copy of what it held before.
        self._replaced: dict[str, Path | None] = {}
        self._copies: TemporaryDirectory[str] | None = None

    def protect(self, image: str) -> None:
        """Call before an input is read. A late line of a list may name a file that we replaced."""
        self._taken.add(real := os.path.realpath(image))
        if copy := self._replaced.pop(real, None):
            with atomic_write(real) as file:
                file.write(copy.read_bytes())

    def save(self, image: str, picture: Pixels) -> None:
        wanted = Path(f"{_NAME}.jpg")
        if self.folder:
            parent, source = Path(image).parent, self.source
            below = parent.relative_to(source) if source and parent.is_relative_to(source) else ""
            wanted = self.folder / below / f"{Path(image).stem}_{wanted}"
            make_folder(wanted.parent)
        paths = (wanted.with_stem(wanted.stem + number) for number in numbering("_"))
        path = next(
            free
            for free in paths
            if os.path.realpath(free) not in self._taken and not same_file(free, image)
        )
        real = os.path.realpath(path)
        if path != wanted and real not in self._replaced:
            logger.info("%s is taken, so the picture is %s.", printable(wanted), printable(path))
        if self.folder:
            self._taken.add(real)
        if real not in self._replaced:
            self._replaced[real] = self._set_aside(path) if self._more_may_come else None
        write_image(path, picture)

    def close(self) -> None:
        if self._copies:
            self._copies.cleanup()

    def _set_aside(self, path: Path) -> Path | None:
        if not path.is_file():
            return None
        self._copies = self._copies or TemporaryDirectory(prefix="darknetpy-")
        return shutil.copyfile(path, Path(self._copies.name, os.urandom(16).hex()))

    def _is_earlier_result(self, image: str) -> bool:
        """Unless the results' own folder is the input, a second run leaves them out."""
        assert self.folder and self.source
        inside = Path(image).resolve().is_relative_to(self.folder.resolve())
        is_input = self.source.resolve().is_relative_to(self.folder.resolve())
        return inside and not is_input and f"_{_NAME}" in Path(image).stem
