"""Small labelled sets, the commands in this process, and what a project then holds."""

import shlex
import zlib
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import pytest

from darknetpy.cli.main import main
from darknetpy.formats.datafile import read_data
from darknetpy.formats.labels import find_label, read_labels
from darknetpy.formats.lists import read_list
from darknetpy.formats.names import read_names
from darknetpy.formats.weights import write_weights
from darknetpy.model.spec import read_spec
from darknetpy.paths import cache_folder

# It finds the cells of a 4x4 grid that hold red or blue.
SPOTS_CFG = """[net]
width=32
height=32
channels=3
[maxpool]
size=8
stride=8
padding=0
[convolutional]
filters=7
size=1
activation=linear
[yolo]
classes=2
anchors={}
"""


class Made(NamedTuple):
    command: list[str]
    names: list[str]
    sides: dict[str, str]  # By each image's stem.
    boxes: dict[str, list[str]]  # Likewise, the classes of its boxes.
    said: str

    @property
    def spec(self):
        return read_spec(self.command[3])

    def on(self, side):
        return sorted(stem for stem, own in self.sides.items() if own == side)


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    """`label` leaves its guesses in the cache. The built libraries are shared with the real one."""
    from darknetpy.ops.runtime import native

    native.library("cpu")
    cache = tmp_path_factory.mktemp("cache")
    for path in cache_folder().glob("*"):
        if path.name not in ("guesses", "weights"):
            (cache / path.name).symlink_to(path)
    monkeypatch.setenv("DARKNETPY_CACHE", str(cache))


@pytest.fixture
def darknetpy(tmp_path, monkeypatch, capsys):
    """Runs a command in an empty folder, and gives all that it printed."""
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        ended = main(shlex.split(line))
        out, err = capsys.readouterr()
        assert ended == status, err + out
        return (err + out).replace(f"{tmp_path}/", "")

    return run


@pytest.fixture
def init(darknetpy):
    def run(words="set"):
        said = darknetpy(f"init {words}")
        command = shlex.split(said.splitlines()[-1])[1:]
        data = read_data(command[2])
        names = read_names(data.file("names" if "names" in data else "labels"))
        sides, boxes = {}, {}
        for side in (side for side in ("train", "valid", "test") if side in data):
            for image in read_list(data.file(side)):
                assert image.stem not in sides
                sides[image.stem] = side
                rows = read_labels(label).boxes if (label := find_label(image)) else []
                boxes[image.stem] = sorted(names[row.class_id] for row in rows)
        return Made(command, names, sides, boxes, said)

    return run


@pytest.fixture
def put(darknetpy):
    def write(path, content):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_bytes(content if isinstance(content, bytes) else content.encode())
        return Path(path)

    return write


@pytest.fixture
def picture():
    """Gives a smooth picture that depends on a word alone."""

    def draw(of, size=(128, 128), cells=12):
        rng = np.random.default_rng(zlib.crc32(str(of).encode()))
        return cv2.resize(rng.integers(0, 256, (cells, cells, 3), np.uint8), size)

    return draw


@pytest.fixture
def photo(put, picture):
    """Writes the pixels, or a picture that differs with its stem; with `rows`, a label file too."""

    def write(path, rows=None, pixels=None):
        path = Path(path)
        pixels = picture(path.stem) if pixels is None else pixels
        if rows is not None:
            put(path.with_suffix(".txt"), rows)
        return put(path, cv2.imencode(path.suffix, pixels)[1].tobytes())

    return write


@pytest.fixture
def voc(photo, put):
    """Writes a photo with a Pascal VOC file, which has a box for each name."""

    def write(path, *names, pixels=None):
        objects = "".join(
            f"<object><name>{name}</name><bndbox><xmin>{8 + 20 * place}</xmin><ymin>8</ymin>"
            f"<xmax>{40 + 20 * place}</xmax><ymax>60</ymax></bndbox></object>"
            for place, name in enumerate(names)
        )
        photo(path, pixels=pixels)
        name = f"<filename>{Path(path).name}</filename>"
        return put(Path(path).with_suffix(".xml"), f"<annotation>{name}{objects}</annotation>")

    return write


@pytest.fixture
def pretend_training():
    """Leaves weights without a record in a project's backup folder, as an earlier release did."""

    def train(cfg):
        path = Path(cfg).parent / "backup" / f"{Path(cfg).stem}_best.weights"
        write_weights(path, 64_000, [np.full(sum(read_spec(cfg).stored_values()), 0.01)])
        return path

    return train


@pytest.fixture
def spots(put):
    """Writes a detector whose answers are known, and gives the words that name it."""

    def write(anchors="8,8"):
        put("spots.cfg", SPOTS_CFG.format(anchors))
        put("spots.names", "red\nblue\n")
        put("spots.data", "names = spots.names\n")
        kernel = np.zeros((7, 3))
        kernel[4:] = [40, 0, 40], [40, 0, 0], [0, 0, 40]
        write_weights("spots.weights", 640, [np.array([0, 0, 0, 0, -20, -20, -20]), kernel])
        return "spots.cfg spots.weights"

    return write


@pytest.fixture
def scene(photo, picture):
    """Draws a 128x64 picture with spots at (column, row), on a green that differs with its name."""

    def draw(path, red=(), blue=(), level=255, rows=None):
        image = picture(Path(path).stem, (128, 64)) * np.array([0, 1, 0], np.uint8)
        for channel, cells in ((2, red), (0, blue)):
            for column, row in cells:
                image[16 * row + 4 :, 32 * column + 8 :][:8, :16, channel] = level
        return photo(path, rows, image)

    return draw
