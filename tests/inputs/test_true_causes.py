"""A message names the true cause, and its advice comes from the user's own files."""

import os
import re
from pathlib import Path

import numpy as np
import pytest

from darknetpy.errors import DarknetError
from darknetpy.formats.printable import mistyped
from darknetpy.formats.weights import write_weights
from darknetpy.model.spec import read_spec
from support import ROOT

MAP = "detector map obj.data net.cfg net.weights"
DATA_YAML = b"train: train.txt\nval: valid.txt\nnc: 3\nnames: [a, b, c]\n"


@pytest.mark.parametrize(
    ("name", "content", "kind"),
    [
        *((name, DATA_YAML, "a data.yaml, .*darknetpy init") for name in ("obj.data", "obj.names")),
        ("obj.data", b"images/a.jpg\nimages/b.jpg\n", "an image list"),
        ("net.cfg", b"# YOLOv5\nnc: 80\nbackbone:\n  [[-1, 1]]\n", "a model's YAML file"),
        ("net.cfg", b"classes = 3\ntrain = train.txt\n", "a .data file, .*order"),
        ("net.cfg", b"\0\0\0\0\2\0\0\0\5\0\0\0" + bytes(40), "a binary weights file"),
        ("valid.txt", b'{"images": [], "annotations": []}', "a COCO JSON file, .*init"),
        ("valid.txt", b"images/valid0.jpg 1,2,30,40,0\n", "a list of images with their boxes"),
        ("net.weights", b"[net]\nbatch=1\n", "a cfg file, .*order"),
        ("net.weights", b"PK\3\4" + bytes(26) + b"best/data.pkl", "a PyTorch model"),
        ("net.weights", b"\x08\x07\x12\x07pytorch\x1a", "an ONNX model"),
        ("net.weights", b"\0\0\0\x20ftypisom\0\0\2\0", "a video"),
    ],
    ids=range(12),
)
def test_a_file_of_another_kind_is_called_what_it_is(darknetpy, name, content, kind):
    Path(name).write_bytes(content)
    assert re.search(f"error: {name}: this is {kind}", darknetpy(MAP, status=1))


@pytest.mark.parametrize(
    ("present", "advice"),
    [
        ("net.weights.txt", "Did you mean net.weights.txt?"),
        ("net.wieghts", "Did you mean net.wieghts?"),
        ("net_last.weights", "Its folder has net_last.weights."),
        ("notes", "Check the path."),
    ],
)
def test_a_missing_file_is_looked_for_in_its_folder(darknetpy, present, advice):
    os.rename("net.weights", present)
    assert f"does not exist. {advice}" in darknetpy(MAP, status=1)


@pytest.mark.parametrize(
    ("word", "known", "meant"),
    [
        ("momentun", "momentum decay", "momentum"),
        ("mpa", "map max", "map"),
        ("int8", "points", None),
        ("fp8", "fp16 fp32", None),
        ("siou", "giou diou ciou", None),
        ("o", "i c", None),
        ("learning_rate_decay", "learning_rate learning_rate_min", None),
    ],
)
def test_only_a_slip_of_the_finger_gets_a_suggestion(word, known, meant):
    assert mistyped(word, known.split()) == meant


@pytest.mark.parametrize(
    ("size", "advice"),
    [
        ({"width": "400"}, "stride of 32: width=384 or 416"),
        ({"width": "400", "height": "300"}, "width=384 or 416, and height=288 or 320"),
    ],
)
def test_a_size_that_does_not_suit_the_network_gets_sizes_that_do(size, advice):
    with pytest.raises(DarknetError, match=advice):
        read_spec(ROOT / "cfg/yolov4-tiny.cfg", size)


def test_a_wrong_route_is_not_blamed_on_the_size(project):
    text = (ROOT / "cfg/yolov4-tiny.cfg").read_text()
    Path("a.cfg").write_text(text.replace("layers=-1,-11", "layers=-1,3"))
    with pytest.raises(DarknetError, match="joins layers of different sizes"):
        read_spec("a.cfg", {"width": "400"})


@pytest.mark.parametrize(
    ("changes", "advice"),
    [
        ({"classes=3": "classes=80", "filters=24": "filters=255"}, "classes=80, with filters=255"),
        ({"classes=3": "classes=1", "filters=24": "filters=18"}, "classes=1, with filters=18"),
        ({"channels=3": "channels=1"}, "fits this cfg with channels=1"),
        ({"filters=8": "filters=7"}, "It fits other.cfg."),
    ],
)
def test_weights_of_another_length_are_told_what_they_fit(darknetpy, changes, advice):
    text = Path("net.cfg").read_text()
    for old, new in changes.items():
        text = text.replace(old, new)
    Path("other.cfg").write_text(text)
    write_weights("net.weights", 0, [np.ones(sum(read_spec("other.cfg").stored_values()))])
    output = darknetpy(MAP, status=1)
    assert advice in output and "truncated" not in output
