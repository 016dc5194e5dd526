"""Past a limit, the refusal comes within a cap on memory and on processor time."""

import os
import resource
import struct
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest

from darknetpy.data.media.images import probe_image, read_image
from darknetpy.errors import DarknetError
from darknetpy.formats import limits
from project import TRAIN, run


def cap():
    resource.setrlimit(resource.RLIMIT_DATA, (768 << 20,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))


def refusal(project):
    words = "detector", "map", "obj.data", "net.cfg", "net.weights"
    return run(project, *words, status=1, preexec_fn=cap).stdout


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("net.cfg", limits.MAX_TEXT_BYTES),
        ("images/valid0.txt", limits.MAX_TEXT_BYTES),
        ("valid.txt", limits.MAX_LIST_BYTES),
        ("net.weights", 4 * limits.MAX_PARAMETERS + 20),
    ],
)
def test_file_sizes(project, name, size):
    os.truncate(name, size + 4)
    assert f"{name}: too large" in refusal(project)


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("net.cfg", "width=32", "width=1000000", "at most 16,384"),
        ("net.cfg", "filters=8", "filters=1000000000", "at most 131,072"),
        ("net.cfg", "[convolutional]", "[conv]\nfilters=99999\n" * 2 + "[conv]", "parameters"),
        ("net.cfg", "[convolutional]", "[upsample]\n" * 12 + "[conv]", "values for one image"),
        ("net.cfg", "", "[dropout]\n" * 100_000, "too many layers"),
        ("images/valid0.txt", "", "0 1 1 1 1\n" * 1_500_000, "too many boxes"),
        ("images/valid0.txt", "", "0 1 1 1 1 " * 1_500_000, "too many boxes"),
    ],
    ids=range(7),
)
def test_counts_and_sizes(project, edit, name, old, new, cause):
    edit(name, old, new)
    output = refusal(project)
    assert name in output and cause in output


def test_too_many_boxes_for_training(project, edit):
    edit("net.cfg", "", "max=999999999\n")
    output = run(project, *TRAIN, status=1, preexec_fn=cap).stdout
    assert "net.cfg" in output and "at most 100,000" in output


@pytest.mark.parametrize("reader", [read_image, probe_image])
@pytest.mark.parametrize(
    ("suffix", "layout"),
    [(".png", ">II"), (".jpg", ">HH"), (".bmp", "<II"), (".ppm", "")],
)
def test_a_small_file_that_claims_many_pixels(tmp_path, reader, suffix, layout):
    content = cv2.imencode(suffix, np.zeros((77, 77, 3), np.uint8))[1].tobytes()
    old, new = (struct.pack(layout, n, n) if layout else b"%d %d" % (n, n) for n in (77, 20_000))
    content = content.replace(old, new, 1)
    if suffix == ".png":
        content = content[:29] + struct.pack(">I", zlib.crc32(content[12:29])) + content[33:]
    Path(tmp_path, "a").write_bytes(content)
    with pytest.raises(DarknetError, match="too large"):
        reader(tmp_path / "a")
