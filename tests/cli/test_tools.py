"""`partial`, `average`, `ops`, `speed`, and the commands that we lack."""

import re
from pathlib import Path

import numpy as np
import pytest

from darknetpy.formats.weights import read_weights, write_weights
from support import SHARED, needs_shared

CFG = """[net]
width=8
height=8
channels=2
[convolutional]
filters=4
size=1
batch_normalize=1
[maxpool]
size=2
stride=2
[convolutional]
filters=4
groups=2
size=1
[connected]
output=3
"""
FIRST_LAYER, VALUES = 4 * 4 + 8, 24 + 12 + 195


@pytest.fixture
def values(cli):
    Path("net.cfg").write_text(CFG)
    drawn = np.random.default_rng(0).uniform(0.1, 1, (3, VALUES)).astype(np.float32)
    for number, own in enumerate(drawn):
        write_weights(f"{number}.weights", 100 + number, [own])
    return drawn


def test_partial(cli, values):
    cli("partial net.cfg 0.weights net.conv.2 2")
    backbone = read_weights("net.conv.2")
    assert backbone.seen == 0
    assert np.array_equal(backbone.values, values[0, :FIRST_LAYER])


def test_partial_takes_weights_with_another_head(cli, values):
    write_weights("foreign.weights", 0, [-values[0, :-1]])
    assert "negative variances" in cli("partial net.cfg foreign.weights out 3", status=1).err
    Path("net.cfg").write_text(CFG.replace("output=3", "output=5"))
    assert "warning" not in cli("partial net.cfg 0.weights out 3").err
    assert np.array_equal(read_weights("out").values, values[0, :36])
    assert "truncated or of another network" in cli("partial net.cfg 0.weights out 4", status=1).err


@needs_shared
def test_partial_gives_darknets_backbone(cli):
    stem = SHARED / "data/weights/yolo-fastest/yolo-fastest-1.1"
    cli("partial", f"{stem}.cfg", f"{stem}.weights", "out", "109")
    assert Path("out").read_bytes() == Path(f"{stem}.conv.109").read_bytes()


def test_average(cli, values):
    cli("average net.cfg mean.weights 0.weights 1.weights 2.weights")
    mean = read_weights("mean.weights")
    assert mean.seen == 100
    np.testing.assert_allclose(mean.values, values.mean(0), rtol=1e-6)


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("partial net.cfg 0.weights 0.weights 2", 1, "an input too"),
        ("partial net.cfg 0.weights out 5", 1, "keep 1 to 4"),
        ("partial net.cfg 0.weights out two", 2, "`layers` must be a whole number"),
        ("average net.cfg 0.weights 1.weights", 2, "two weights files or more"),
        ("average net.cfg 0.weights 0.weights 1.weights", 1, "an input too"),
        ("nightmare net.cfg 0.weights", 2, "does not have Darknet's `nightmare`"),
        ("classifier valid10 a.data net.cfg", 2, "`classifier valid` scores one centre crop"),
    ],
)
def test_refusals_change_nothing(cli, values, line, status, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in cli(line, status=status).err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_ops_counts_as_darknet_does(cli, values):
    out, _ = cli("ops net.cfg")
    assert f"Floating Point Operations: {2 * (4 * 2 * 64 + 4 * 4 * 16 + 64 * 3)}\n" in out
    assert "ignores groups" in out


def test_speed(cli, values):
    out, err = cli("speed net.cfg 3")
    assert re.search(r"\n3 evals, \S+ Seconds\nSpeed: \S+ sec/eval\nSpeed: \S+ Hz\n", out)
    assert "untrained" not in err
