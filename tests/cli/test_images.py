"""`detector test` and `detect` on single images, lists and folders."""

import json
import os
from pathlib import Path

import pytest

from darknetpy.data.media.images import read_image
from darknetpy.machine import threads_limited

RED_LINE = "red: 100%\t(left_x:   32   top_y:   32   width:   32   height:   16)"


def files_in(folder):
    return sorted(p.relative_to(folder).as_posix() for p in Path(folder).rglob("*") if p.is_file())


def test_one_image(cli, spots, scene):
    image = scene("a.png", red=[(1, 2)])
    out, err = cli(f"detector test {spots} a.png -ext_output")
    assert RED_LINE in out.splitlines()
    assert err.count("No window is opened") == 1
    drawn = read_image("predictions.jpg")
    assert drawn.shape == image.shape
    assert drawn[47, 32:64].mean() > 50  # the box's lower edge


def test_a_list_on_stdin_goes_on_after_a_bad_line(cli, spots, scene):
    scene("a b.png", red=[(1, 2)])
    scene("c.png", blue=[(0, 0)])
    lines = b'\xef\xbb\xbf"a b.png"\r\n\r\nmissing.png\nc.png'
    out, err = cli(f"detector test {spots} -out r.json", stdin=lines, status=1)
    assert "missing.png: the image does not exist" in err
    assert out.count("Enter Image Path: ") == 5
    frames = json.loads(Path("r.json").read_text())
    assert [(f["frame_id"], f["filename"], f["objects"][0]["name"]) for f in frames] == [
        (1, "a b.png", "red"),
        (3, "c.png", "blue"),
    ]


def test_a_folder_gets_a_picture_for_each_image_and_a_second_run_skips_them(cli, spots, scene):
    for name in ("a.png", "a.jpg", "sub/a.png"):
        scene(name, red=[(0, 0)])
    for _ in range(2):
        assert cli(f"detector test {spots} .").out.count("Predicted in") == 3
        assert files_in("predictions") == [
            "a_predictions.jpg", "a_predictions_2.jpg", "sub/a_predictions.jpg",
        ]  # fmt: skip


def test_several_threads_give_a_folders_results_in_order(cli, spots, scene):
    for number in range(7):
        scene(f"in/{number}.png", red=[(number % 4, number // 4)])
    Path("in/3.png").write_bytes(b"cut")
    for threads in 1, 4:
        with threads_limited(threads):
            assert "3.png" in cli(f"detector test {spots} in -out {threads}.json", status=1).err
    frames = json.loads(Path("4.json").read_text())
    assert [frame["frame_id"] for frame in frames] == [1, 2, 3, 5, 6, 7]
    assert frames == json.loads(Path("1.json").read_text())


def test_out_folder_with_a_list(cli, spots, scene):
    scene("x/a.png")
    scene("y/a.png")
    cli(f"detector test {spots} -out_folder out", stdin=b"x/a.png\ny/a.png\n")
    assert files_in("out") == ["a_predictions.jpg", "a_predictions_2.jpg"]


@pytest.mark.parametrize(
    ("words", "stdin"),
    [
        ("predictions.jpg", b""),
        ("link.jpg", b""),
        ("", b"predictions.jpg\na.png\n"),
        ("", b"a.png\n./predictions.jpg\na.png\n"),
        ("-out_folder .", b"a.png\na_predictions.jpg\n"),
        (". -out_folder .", b""),
    ],
)
def test_no_input_is_overwritten(cli, spots, scene, words, stdin):
    scene("a.png", red=[(1, 2)])
    precious = "a_predictions.jpg" if "out_folder" in words else "predictions.jpg"
    scene(precious, blue=[(3, 3)])
    os.symlink(precious, "link.jpg")
    before = Path(precious).read_bytes()
    out, _ = cli(f"detector test {spots} {words}", stdin=stdin)
    assert Path(precious).read_bytes() == before
    assert "blue: 100%" in out


@pytest.mark.parametrize("victim", ["a.png", "spots.weights"])
def test_out_cannot_name_an_input(cli, spots, scene, victim):
    scene("a.png")
    before = Path(victim).read_bytes()
    assert victim in cli(f"detector test {spots} a.png -out {victim}", status=1).err
    assert Path(victim).read_bytes() == before


def test_save_labels_spares_an_image_named_like_its_labels(cli, spots, scene):
    scene("a.png", red=[(0, 0)])
    before = Path("a.png").rename("a.txt").read_bytes()
    cli(f"detector test {spots} a.txt -save_labels", status=1)
    assert Path("a.txt").read_bytes() == before


def test_hank_ais_spellings(cli, spots, scene):
    scene("a.png", red=[(1, 2)], blue=[(0, 0)])
    flags = "--noshow --EXT-OUTPUT --threshold 0.5 --skip-classes=1,5-8 --nocolor"
    out, err = cli(f"detector test {flags} {spots} a.png")
    assert out.splitlines()[-1] == RED_LINE
    assert "blue" not in out
    assert "warning" not in err
    assert "window" not in err


def test_detect_finds_names(cli, spots, scene):
    scene("a.png", blue=[(0, 0)])
    command = "detect spots.cfg spots.weights a.png"
    out, err = cli(command)
    assert "\n1: 100%" in out
    assert "Classes are numbered" in err
    Path("spots.names").write_text("rouge\nbleu\n")
    assert "bleu: 100%" in cli(command).out
    Path("cfg").mkdir()
    Path("cfg/coco.data").write_text("names = obj.names\n")
    assert "blue: 100%" in cli(command).out
