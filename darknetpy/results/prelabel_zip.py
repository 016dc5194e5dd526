"""The zip that `label` writes: images, with their guesses for each labelling tool."""

from __future__ import annotations

import hashlib
import logging
import re
from collections.abc import Sequence
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import cv2

from darknetpy.data.media.image_headers import JPEG_START, exif_orientation
from darknetpy.data.media.images import Pixels, decode_image
from darknetpy.data.sets.annotations.guesses import GUESSES_FILE, guesses_json
from darknetpy.data.sets.annotations.records import class_name
from darknetpy.errors import DarknetError
from darknetpy.formats.atomic import atomic_write, make_folder, numbering
from darknetpy.paths import cache_folder
from darknetpy.results.prelabel_formats import (
    GuessedImage,
    cvat_xml,
    label_studio_interface,
    label_studio_tasks,
)
from darknetpy.results.prelabels import Guess, certainty

logger = logging.getLogger(__name__)

ORDER_FILE = "least-certain-first.txt"

# Such characters cannot be in XML, or in a file's name on Windows.
_UNFIT = re.compile(r'[\x00-\x1f\x7f\ud800-\udfff\ufffe\uffff<>:"/\\|?*]')
_QUALITY = 95


class PrelabelZip:
    def __init__(self, archive: ZipFile, names: Sequence[str], model: str) -> None:
        self._archive, self._model = archive, model
        self._names = [class_name(name) or str(index) for index, name in enumerate(names)]
        self._stems: set[str] = set()
        self.images: list[GuessedImage] = []

    def add_file(
        self, path: Path, content: bytes, size: tuple[int, int], guesses: list[Guess]
    ) -> GuessedImage:
        """Add a file as it is; or an upright copy, where the tools might show it otherwise."""
        is_jpeg = content.startswith(JPEG_START)
        usual = (".jpg", ".jpeg") if is_jpeg else (".png",)
        suffix = path.suffix if path.suffix.lower() in usual else usual[0]
        if not (is_jpeg or content.startswith(b"\x89PNG")) or exif_orientation(content) != 1:
            content = _encoded(decode_image(content, path, 3), usual[0])
        stems = path.stem, f"{path.parent.name}_{path.stem}"
        return self._add(GuessedImage(self._free(*stems) + suffix, size, guesses), content)

    def add_frame(self, video: str, frame: int, pixels: Pixels, guesses: list[Guess]) -> None:
        name = self._free(f"{video}_frame_{frame:06d}") + ".jpg"
        size = pixels.shape[1], pixels.shape[0]
        self._add(GuessedImage(name, size, guesses, frame), _encoded(pixels, ".jpg"))

    def _free(self, *stems: str) -> str:
        """CVAT reads one flat folder, and tells images apart by their stems."""
        fit = [_UNFIT.sub("_", stem) for stem in stems]
        tried = (stem + number for number in numbering("-") for stem in fit)
        stem = next(stem for stem in tried if stem.casefold() not in self._stems)
        self._stems.add(stem.casefold())
        return stem

    def _add(self, image: GuessedImage, content: bytes) -> GuessedImage:
        self._archive.writestr(f"images/{image.name}", content)
        self.images.append(image)
        return image

    def finish(self) -> None:
        """Write the labels, with the least certain images first."""
        self.images.sort(key=lambda image: certainty(image.guesses))
        images, names = self.images, self._names
        rows = {x.name: [(names[own.class_id], *own.row) for own in x.guesses] for x in images}
        guesses = guesses_json(self._model, rows, names).encode()
        for name, content in {
            "annotations.xml": cvat_xml(images, names),
            "label-studio/tasks.json": label_studio_tasks(images, names, self._model),
            # CVAT would take a file named .xml for annotations.
            "label-studio/interface.txt": label_studio_interface(names),
            ORDER_FILE: "".join(f"images/{image.name}\n" for image in images).encode(),
            GUESSES_FILE: guesses,
        }.items():
            self._archive.writestr(name, content, ZIP_DEFLATED)
        _remember(guesses)


def _encoded(pixels: Pixels, suffix: str) -> bytes:
    options = [cv2.IMWRITE_JPEG_QUALITY, _QUALITY] if suffix == ".jpg" else []
    return cv2.imencode(suffix, cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), options)[1].tobytes()


def _remember(guesses: bytes) -> None:
    """No tool's export brings the guesses file back, so `init` also looks for it in the cache."""
    try:
        folder = make_folder(cache_folder() / "guesses", "Set DARKNETPY_CACHE to another.")
        with atomic_write(folder / f"{hashlib.sha256(guesses).hexdigest()}.json") as file:
            file.write(guesses)
    except DarknetError as error:
        logger.warning("%s Or put the zip's %s beside the corrected labels.", error, GUESSES_FILE)
