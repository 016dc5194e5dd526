"""Gathers a folder as `init` does, without making a project of it."""

import json
import logging
import zlib
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import pytest
from PIL import Image

from darknetpy.errors import DarknetError
from darknetpy.project.reading.detector_set import gather_detector_set


class Read(NamedTuple):
    names: list[str]
    images: dict  # By stem.
    sides: dict
    said: str

    @property
    def boxes(self):
        """Each image's objects as name, left, top, right and bottom in pixels."""
        return {stem: self._in_pixels(image, image.boxes) for stem, image in self.images.items()}

    def ignored(self, stem):
        return self._in_pixels(self.images[stem], self.images[stem].ignored)

    def _in_pixels(self, image, rows):
        size = np.tile((image.facts.width, image.facts.height), 2)
        return [
            (self.names[int(k)] if k >= 0 else "any", *(corners * size).round(1).tolist())
            for x, y, w, h, k in rows.tolist()
            for corners in [np.array([x - w / 2, y - h / 2, x + w / 2, y + h / 2])]
        ]


@pytest.fixture
def put(tmp_path, monkeypatch):
    """Writes bytes, text or JSON below set/."""
    monkeypatch.chdir(tmp_path)

    def write(name, content):
        path = tmp_path / "set" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return write


@pytest.fixture
def photos(put):
    """Writes pictures that differ with their names, and are stored as 200 x 100."""

    def write(*names, size=(200, 100), orientation=1):
        for name in names:
            rng = np.random.default_rng(zlib.crc32(name.encode()))
            pixels = cv2.resize(rng.integers(0, 256, (8, 8, 3), np.uint8), size)
            exif = Image.Exif()
            exif[0x112] = orientation
            path = put(name if Path(name).suffix in (".jpg", ".png") else f"{name}.jpg", b"")
            Image.fromarray(pixels).save(path, exif=exif)

    return write


@pytest.fixture
def read(put, tmp_path, tmp_path_factory, caplog):
    def gather(names=None, **options):
        caplog.clear()
        caplog.set_level(logging.INFO, "darknetpy")
        given = put("../given/own.names", "\n".join(names)) if names else None
        scratch = tmp_path_factory.mktemp("scratch")
        found = gather_detector_set(tmp_path / "set", given, scratch, **options)
        images = {image.path.stem: image for image in found.images}
        assert len(images) == len(found.images)
        sides = {path.stem: side for path, side in found.sides.items()}
        return Read(found.names, images, sides, caplog.text.replace(f"{tmp_path}/set/", ""))

    return gather


@pytest.fixture
def refusal(read, tmp_path):
    def message(**options):
        with pytest.raises(DarknetError) as raised:
            read(**options)
        return str(raised.value).replace(f"{tmp_path}/set/", "")

    return message
