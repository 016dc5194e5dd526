"""`shrink`, on a clock by which a network's time is its input's area."""

from pathlib import Path

import pytest

import darknetpy
from darknetpy.api import shrinking
from darknetpy.cli.main import main
from darknetpy.errors import DarknetError
from darknetpy.model.smaller_inputs import smaller_inputs
from darknetpy.model.spec import read_spec
from project import save_lively_weights, tiny_project

FILES = "obj.data", "net.cfg", "net.weights"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tiny_project(tmp_path, batch=1))
    save_lively_weights("net.cfg", "net.weights")
    monkeypatch.setattr(
        shrinking,
        "least_seconds",
        lambda works: [work.func.width * work.func.height * 1e-5 for work in works],
    )


def test_sizes_fall_in_steps_of_the_stride_near_the_shape():
    shapes = [spec.net.shape for spec in smaller_inputs(read_spec("yolov4-tiny"), 16 / 9)]
    assert [(shape.width, shape.height) for shape in shapes[:3]] == [
        (512, 288),
        (480, 256),
        (448, 256),
    ]


def test_the_files_are_a_plain_faster_model_that_is_no_worse_than_the_resized_one(capsys):
    before = {name: Path(name).read_bytes() for name in FILES}
    assert (
        main(["shrink", *FILES, "-speedup", "2", "-time", "2s", "-out", "a/small", "-nogpu"]) == 0
    )
    net = read_spec("a/small.cfg").net
    _, height, width = net.shape
    assert 32 * 32 / 3 < width * height <= 32 * 32 / 2 and net.batch == 1
    score = darknetpy.evaluate("obj.data", "a/small.weights", device="cpu").map
    assert (
        f"After: {width}x{height}, {width * height / 100:.1f} ms an image, mAP@0.50 {score:.4f}"
        in capsys.readouterr().out
    )
    resized = {"width": width, "height": height}
    assert score >= darknetpy.evaluate(*FILES, overrides=resized, device="cpu").map
    assert Path("backup/small_shrunk_final.weights").exists()
    assert {name: Path(name).read_bytes() for name in FILES} == before


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"out": "net"}, "is not overwritten"),
        ({"fps": 50}, "already does 50"),
        ({"speedup": 500}, "ask for less"),
        ({"speedup": 2, "fps": 30}, "one of them"),
    ],
)
def test_what_cannot_be_done_is_refused_before_training(options, words):
    with pytest.raises(DarknetError, match=words):
        darknetpy.shrink(*FILES, gpus="cpu", **options)
    assert not Path("backup").exists()
