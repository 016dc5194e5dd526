"""Small exports to run `init` on, and what it made of them."""

import shlex
import zlib
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import pytest

from darknetpy.cli.main import main
from darknetpy.formats.datafile import read_data
from darknetpy.formats.labels import darknet_finds, find_label, read_labels
from darknetpy.formats.lists import read_list
from darknetpy.formats.names import read_names
from darknetpy.model.spec import read_spec


class Made(NamedTuple):
    command: list[str]
    names: list[str]
    train: list[Path]
    valid: list[Path]
    said: str

    @property
    def spec(self):
        return read_spec(self.command[3])

    @property
    def stems(self):
        return [sorted(path.stem for path in side) for side in (self.train, self.valid)]

    @property
    def all_stems(self):
        return sorted(path.stem for path in self.train + self.valid)

    def boxes(self, stem, size=(200, 100)):
        """An image's objects as name, left, top, right, bottom, read as Darknet would."""
        (image,) = (path for path in self.train + self.valid if path.stem == stem)
        assert darknet_finds(image, find_label(image))
        width, height = size
        return [
            (self.names[class_id], *np.round(corners * (width, height, width, height), 1).tolist())
            for x, y, w, h, class_id, _ in read_labels(find_label(image)).boxes
            for corners in [np.array([x - w / 2, y - h / 2, x + w / 2, y + h / 2])]
        ]


@pytest.fixture
def darknetpy(tmp_path, monkeypatch, capsys):
    """Runs a command in this process, in an empty folder, and gives all that it printed."""
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        ended = main(shlex.split(line))
        out, err = capsys.readouterr()
        assert ended == status, err + out
        return (err + out).replace(f"{tmp_path}/", "")

    return run


@pytest.fixture
def init(darknetpy):
    """Runs `init`. Only files of an earlier run may change. With `clean`, `check` finds nothing."""
    written = set()

    def files():
        return {path for path in Path().rglob("*") if path.is_file()}

    def run(words="set", clean=True):
        before = {path: path.read_bytes() for path in files() - written}
        said = darknetpy(f"init {words}")
        assert {path: path.read_bytes() for path in before} == before
        written.update(files() - set(before))
        command = shlex.split(said.splitlines()[-1])[1:]
        if clean:
            report = darknetpy(f"check {shlex.join(command[2:4])}")
            assert report.endswith("0 errors, 0 warnings.\n"), report
            Path("check_samples.jpg").unlink(missing_ok=True)
        data = read_data(command[2])
        names = read_names(data.file("names" if "names" in data else "labels"))
        train, valid = (read_list(data.file(x)) if x in data else [] for x in ("train", "valid"))
        return Made(command, names, train, valid, said)

    return run


@pytest.fixture
def put(darknetpy):
    def write(path, content):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_bytes(content if isinstance(content, bytes) else content.encode())
        return Path(path)

    return write


@pytest.fixture
def photo(put):
    """Writes a picture that differs with its path or `of`, and with `rows` a label file beside."""

    def write(path, rows=None, size=(200, 100), of=None):
        rng = np.random.default_rng(zlib.crc32(str(of or path).encode()))
        pixels = cv2.resize(rng.integers(0, 256, (8, 8, 3), np.uint8), size)
        if rows is not None:
            put(Path(path).with_suffix(".txt"), rows)
        return put(path, cv2.imencode(Path(path).suffix, pixels)[1].tobytes())

    return write
