"""A shipped cfg can be named without its path."""

import pytest

import darknetpy
from darknetpy.cli.main import main
from darknetpy.model.spec import read_spec
from project import tiny_cfg
from support import ROOT


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", ["yolov3-tiny.cfg", "yolov3-tiny"])
def test_the_users_own_file_wins(name, tmp_path):
    (tmp_path / "yolov3-tiny").mkdir()  # as for that model's results
    assert read_spec(name).path == ROOT / "cfg/yolov3-tiny.cfg"
    (tmp_path / "yolov3-tiny.cfg").write_text(tiny_cfg())
    assert read_spec(name).net.shape == (3, 32, 32)


def test_commands_and_the_api_take_the_name(capsys):
    assert main(["summary", "yolov3-tiny.cfg"]) == 0
    assert "Total BFLOPS 5.5" in "".join(capsys.readouterr())
    darknetpy.load("yolov3-tiny", device="cpu").save_weights("net.weights")
    assert len(darknetpy.Detector("yolov3-tiny.cfg", "net.weights", device="cpu").names) == 80


@pytest.mark.parametrize("name", ["mine/yolov3-tiny.cfg", "./yolov3-tiny.cfg", "yolov9.cfg"])
def test_a_path_or_an_unknown_name_is_not_replaced(name):
    with pytest.raises(darknetpy.DarknetError) as raised:
        read_spec(name)
    assert str(raised.value.path) == name
