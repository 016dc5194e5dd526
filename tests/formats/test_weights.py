import errno
import os
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from darknetpy.errors import DarknetError
from darknetpy.formats.atomic import atomic_write, remove_leftovers
from darknetpy.formats.weights import count_layers, read_weights, write_weights
from support import ROOT, SHARED, needs_shared

HEADER = struct.pack("<3iQ", 0, 2, 5, 1 << 40)
SIZES = [4, 0, 6, 2, 0]


def body(count):
    return np.arange(count, dtype="<f4").tobytes()


@pytest.mark.parametrize(
    ("header", "seen", "transposed"),
    [
        (HEADER, 1 << 40, False),
        (struct.pack("<3iQ", 1, 0, 0, 7), 7, False),
        (struct.pack("<3iI", 0, 1, 0, 3 << 30), 3 << 30, False),
        (struct.pack("<3fI", 0.001, 0.9, 0.0005, 7), 7, True),
    ],
)
def test_headers(put, header, seen, transposed):
    weights = read_weights(put("a", header + body(3)))
    assert (weights.seen, weights.transposed) == (seen, transposed)
    assert weights.values.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (HEADER[:18], "truncated"),
        (HEADER + body(3)[:-1], "truncated"),
        (b"<!doctype html><title>Quota</title>", "HTML"),
        (b"version https://git-lfs.github.com/spec/v1\n", "LFS"),
        (b"[net]\nbatch=1\nwidth=416\nheight=416\n", "a cfg file"),
        (b"404: Not Found", "text"),
        (b"PK\3\4" + bytes(40), "zip archive"),
        (b"\x80\x02\x8a\nl\xfc\x9cF\xf9 j\xa8P\x19." + bytes(40), "PyTorch"),
        (b"\x93NUMPY\1\0" + bytes(40), "not a Darknet"),
        (HEADER + struct.pack("<3f", 1, np.nan, -np.inf), "2 of its 3 values are not finite"),
    ],
    ids=range(11),
)
def test_what_is_not_weights(put, content, cause):
    with pytest.raises(DarknetError, match=f"a.weights: .*{cause}"):
        read_weights(put("a.weights", content))


@pytest.mark.parametrize(("count", "layers"), [(12, 5), (10, 3), (4, 1)])
def test_a_backbone_ends_with_a_layer(put, count, layers):
    assert count_layers(read_weights(put("a", HEADER + body(count))), SIZES, "b", True) == layers


@pytest.mark.parametrize(
    ("count", "partial", "cause"),
    [(13, True, "too long"), (7, True, "inside layer 2"), (0, True, "header"), (4, False, "backb")],
)
def test_weights_that_do_not_fit(put, count, partial, cause):
    with pytest.raises(DarknetError, match=cause) as caught:
        count_layers(read_weights(put("a", HEADER + body(count))), SIZES, "net.cfg", partial)
    assert f"has {count} values, and net.cfg needs 12" in str(caught.value)


@needs_shared
def test_darknets_own_file_is_written_back_byte_for_byte(tmp_path):
    source = SHARED / "data/weights/yolo-fastest/yolo-fastest-1.1.weights"
    weights = read_weights(source)
    write_weights(tmp_path / "a", weights.seen, [weights.values])
    assert (tmp_path / "a").read_bytes() == source.read_bytes()


def test_a_failed_write_leaves_the_old_file_and_nothing_else(put, monkeypatch):
    path = put("a.weights", "old")
    with pytest.raises(DarknetError, match="NaN"):
        write_weights(path, 0, [np.ones(9), np.array([np.nan])])

    def disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(DarknetError, match=r"a.weights: cannot write .*No space"):
        write_weights(path, 0, [np.ones(9)])
    assert (os.listdir(), path.read_text()) == (["a.weights"], "old")


def test_a_killed_writers_leftover_is_removed_but_not_a_live_ones(put):
    path = put("v1_last.weights", "old")
    code = (
        "import os, sys; from darknetpy.formats.atomic import atomic_write\n"
        "with atomic_write(sys.argv[1]) as file: file.write(b'new'); os._exit(9)"
    )
    subprocess.run([sys.executable, "-c", code, path.absolute()], cwd=ROOT)
    remove_leftovers(".", "v2")
    assert (len(os.listdir()), path.read_text()) == (2, "old")
    with atomic_write("v1_best.weights"):
        remove_leftovers(".", "v1")
    assert sorted(os.listdir()) == ["v1_best.weights", "v1_last.weights"]


def test_links_and_permissions_survive_a_write(put):
    target = put("disk/a", "old")
    target.chmod(0o640)
    Path("link").symlink_to(target)
    with atomic_write("link") as file:
        file.write(b"new")
    assert Path("link").is_symlink()
    assert (target.read_text(), target.stat().st_mode & 0o777) == ("new", 0o640)
