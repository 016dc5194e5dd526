"""A detector whose answers are known: it finds the cells of a 4x4 grid that hold red or blue."""

import io
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from darknetpy.cli.main import main
from darknetpy.data.media.images import write_image
from darknetpy.formats.weights import write_weights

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
anchors=8,8
"""


class Output(NamedTuple):
    out: str
    err: str


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command in this process, in an empty folder, and checks its exit status."""
    monkeypatch.chdir(tmp_path)
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)

    def run(line, *more, status=0, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        ended = main([*line.split(), *more])
        output = Output(*capsys.readouterr())
        assert ended == status, output.err[-2000:]
        return output

    return run


@pytest.fixture
def scene():
    """Draws a 128x64 picture with spots at (column, row), and saves it if given a path."""

    def draw(path=None, red=(), blue=()):
        image = np.zeros((64, 128, 3), np.uint8)
        for channel, cells in ((0, red), (2, blue)):
            for column, row in cells:
                image[16 * row + 4 :, 32 * column + 8 :][:8, :16, channel] = 255
        if path:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            write_image(path, image, quality=100)
        return image

    return draw


@pytest.fixture
def spots(cli):
    """Writes that detector, and gives the three arguments that name it."""
    Path("spots.cfg").write_text(SPOTS_CFG)
    Path("obj.names").write_text("red\nblue\n")
    Path("obj.data").write_text("names = obj.names\ntrain = list.txt\nvalid = list.txt\n")
    kernel = np.zeros((7, 3))
    kernel[4:] = [40, 0, 40], [40, 0, 0], [0, 0, 40]
    write_weights("spots.weights", 640, [np.array([0, 0, 0, 0, -20, -20, -20]), kernel])
    return "obj.data spots.cfg spots.weights"
