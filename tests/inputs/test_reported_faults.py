"""Faults that Darknet's users have reported, through the command line."""

import io
import json
import os
import re
import shutil
import struct
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from darknetpy.formats.weights import read_weights, write_weights
from darknetpy.model.spec import read_spec
from project import TINY_LAYERS, step_lines

MAP = "detector map obj.data net.cfg net.weights -iou_thresh .1"
TEST = "detector test obj.data net.cfg net.weights -thresh .1"
TRAIN = "detector train obj.data net.cfg -seed 1"
TEXTS = ["obj.data", "net.cfg", "obj.names", "valid.txt", "images/valid0.txt"]


def score(output):
    lines = [line for line in output.splitlines() if re.search("_count =|TP =|mAP@", line)]
    assert len(lines) > 4
    return lines


@pytest.fixture
def unchanged(darknetpy):
    """Asserts that `map` still gives what it gave on the clean project."""
    clean = score(darknetpy(MAP))
    assert "= 0.000000" not in clean[-1]

    def check(line=MAP):
        output = darknetpy(line)
        assert score(output) == clean
        return output

    return check


def move_images(new_image, new_label):
    """Lay the validation set out anew; `{}` stands for an image's number."""
    for number in range(10):
        for suffix, new in ((".jpg", new_image), (".txt", new_label)):
            os.renames(f"images/valid{number}{suffix}", new.format(number))
    Path("valid.txt").write_text("".join(new_image.format(n) + "\n" for n in range(10)))


@pytest.mark.parametrize(
    ("end", "last", "encoding"),
    [
        ("\r\n", "", "utf-8"),
        ("\r\n", "\r\n", "utf-16"),
        ("\n", "\n", "utf-8-sig"),
        ("  \n", "  \n", "utf-8"),
        ("\n", "\n\n", "utf-8"),
    ],
)
def test_line_ends_marks_spaces_and_blank_lines_change_nothing(unchanged, end, last, encoding):
    for path in map(Path, TEXTS):
        path.write_bytes((end.join(path.read_text().splitlines()) + last).encode(encoding))
    assert "warning" not in unchanged()


def test_a_backup_folder_with_spaces_and_a_cfg_with_dots(darknetpy, edit):
    edit("obj.data", "backup = backup", "backup = My Drive/b")
    os.rename("net.cfg", "v1.1.cfg")
    darknetpy(TRAIN.replace("net.cfg", "v1.1.cfg"))
    assert Path("My Drive/b/v1.1_final.weights").is_file()


def test_an_impossible_backup_folder_is_found_before_the_first_step(darknetpy, edit):
    edit("obj.data", "backup = backup", "backup = obj.names/b")
    output = darknetpy(TRAIN, status=1)
    assert "obj.names/b" in output and not step_lines(output)


@pytest.mark.parametrize(
    ("image", "label"),
    [
        ("cat_images/my_raw_{}.jpg", "cat_images/my_raw_{}.txt"),
        ("d/images/{}.jpg", "d/labels/{}.txt"),
        ("a.jpg.{}.jpg", "a.jpg.{}.txt"),
        ("{}.tif", "{}.txt"),
    ],
)
def test_labels_are_found_in_each_usual_layout(unchanged, image, label):
    move_images(image, label)
    assert ("labels folder" in unchanged()) == ("labels" in label)


def test_a_list_without_any_label_file_is_refused(darknetpy):
    move_images("d/images/{}.jpg", "d/other/{}.txt")
    assert "no image has a label file" in darknetpy(MAP, status=1)


def test_a_project_is_read_from_another_folder(unchanged):
    os.chdir("..")
    unchanged(re.sub(r"(obj|net)\.", r"project/\1.", MAP))


@pytest.mark.parametrize(("old", "new"), [(" ", ", "), (r"\.", ","), (r"(?m)^(\d) ", r"\1.0 ")])
def test_other_separators_and_float_classes_are_read(unchanged, old, new):
    for label in Path("images").glob("*.txt"):
        label.write_text(re.sub(old, new, label.read_text()))
    unchanged()


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("0 .5 .5 .4 .4 .9", "has 6"),
        ("3 .5 .5 .4 .4", "count from 1"),
        ("0 1.2 .5 .1 .1", "outside"),
    ],
)
def test_a_bad_row_stops_scoring(darknetpy, edit, row, cause):
    edit("images/valid1.txt", "", row)
    assert re.search(f"valid1.txt:1: .*{cause}", darknetpy(MAP, status=1))


def test_training_skips_a_bad_row_unless_it_is_scored(darknetpy, edit):
    edit("images/valid1.txt", "", "3 .5 .5 .4 .4")
    edit("images/train1.txt", "", "3 .5 .5 .4 .4\n0 1.0 1.0 .5 .5")
    output = darknetpy(f"{TRAIN} -map", status=1)
    assert "valid1.txt:1: " in output and not step_lines(output)
    assert darknetpy(TRAIN).count("train1.txt:1: ") == 1
    assert "train1.txt:1: " in Path("bad_label.list").read_text()


def test_labelimgs_classes_file_is_no_label(darknetpy, unchanged):
    Path("images/classes.txt").write_text("disc\n")
    assert "warning" not in unchanged()
    assert re.search(r"(?m)^ +2( +\d+){4}  triangle$", darknetpy("check obj.data"))


def test_phone_photos_are_turned_upright(unchanged):
    exif = Image.Exif()
    exif[0x112] = 6
    for path in Path("images").glob("valid*.jpg"):
        stored = np.rot90(cv2.imread(str(path))[:, :, ::-1])
        Image.fromarray(stored).save(path, "PNG", exif=exif)
    unchanged()


def test_damaged_images_are_named_once(darknetpy):
    for split in ("train", "valid"):
        os.truncate(f"images/{split}0.jpg", 0)
        os.truncate(f"images/{split}2.jpg", 900)
    assert "2 of 10 images cannot be used" in darknetpy(f"{TRAIN} -map", status=1)
    Path("valid.txt").write_text(Path("valid.txt").read_text() + "images/valid1.jpg\n" * 30)
    output = darknetpy(f"{TRAIN} -map -map_every 1")
    assert [output.count(f"{x}.jpg") for x in ("train0", "train2", "valid0", "valid2")] == [1] * 4
    repeated = len(Path("images/valid1.txt").read_text().splitlines())
    assert f"unique_truth_count = {20 + 30 * repeated} " in output


def test_a_colour_backbone_for_a_grey_network_is_refused(darknetpy):
    os.truncate("net.weights", 20 + 4 * read_spec("net.cfg").stored_values()[0])
    assert "a backbone of 1 layer" in darknetpy("check obj.data net.cfg net.weights")
    assert "channels" in darknetpy(f"{TRAIN} net.weights -set channels=1", status=1)


def test_the_first_of_duplicate_keys_wins(unchanged, edit):
    edit("net.cfg", "filters=24", "filters=24 #x\nfilters=255")
    assert "duplicate key filters" in unchanged()


def test_a_decimal_comma_in_the_rate_is_read(darknetpy, edit):
    edit("net.cfg", "learning_rate=0.002", "learning_rate = 0,00065")
    edit("net.cfg", "steps=600,720", "steps=4800.0,5400.0")
    output = darknetpy(f"{TRAIN} -set burn_in=0")
    assert "read as 0.00065" in output and step_lines(output)[0].rate == 0.00065


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("classes=3", "classes=4", r"filters=24 on line \d+ should be 27"),
        (", 34,34", "", r"net.cfg:\d+: .*anchors"),
    ],
)
def test_a_half_edited_head_is_refused(darknetpy, edit, old, new, message):
    edit("net.cfg", "", "[route]\nlayers=0\n" + TINY_LAYERS)
    edit("net.cfg", old, new)
    assert re.search(message, darknetpy(TRAIN, status=1))


def test_finished_weights_overwrite_nothing(darknetpy):
    write_weights("net.weights", 10**7, [read_weights("net.weights").values])
    os.mkdir("backup")
    Path("backup/net_final.weights").write_text("precious")
    assert "-clear" in darknetpy(f"{TRAIN} net.weights", status=1)
    assert Path("backup/net_final.weights").read_text() == "precious"


@pytest.mark.parametrize(("size", "cause"), [(0, "empty"), (500, "truncated"), (None, "HTML")])
def test_bad_downloads_are_named_for_what_they_are(darknetpy, size, cause):
    content = Path("net.weights").read_bytes()[:size] if size is not None else b"<html>\n" * 99
    Path("net.weights").write_bytes(content)
    for line in (MAP, f"{TEST} images/valid0.jpg"):
        assert re.search(f"net.weights: .*{cause}", darknetpy(line, status=1))


def test_the_short_header_is_read_and_the_long_one_written(darknetpy, unchanged):
    path = Path("net.weights")
    path.write_bytes(struct.pack("<4i", 0, 1, 0, 4) + path.read_bytes()[20:])
    unchanged()
    darknetpy(f"{TRAIN} net.weights")
    assert Path("backup/net_final.weights").read_bytes()[:20] == struct.pack("<3iQ", 0, 2, 5, 8)


def detections(darknetpy, image="images/valid0.jpg"):
    darknetpy(f"{TEST} -out out.json", image)
    return json.loads(Path("out.json").read_text())[0]


def test_the_cfgs_mask_is_obeyed(darknetpy, edit):
    def widths():
        objects = detections(darknetpy)["objects"]
        return min(one["relative_coordinates"]["width"] for one in objects)

    edit("net.cfg", "anchors=16,16, 24,24, 34,34\nnum=3", "anchors=1,1, 2,2, 3,3, 4,4\nnum=4")
    before = widths()
    edit("net.cfg", "mask=0,1,2", "mask=1,2,3")
    assert widths() == pytest.approx(2 * before, rel=0.3)


def test_scaled_yolo_keys_are_read_and_others_are_warned_of(darknetpy, edit):
    before = detections(darknetpy)
    edit("net.cfg", "activation=linear", "activation=logistic")
    edit("net.cfg", "", "new_coords=1\nobj_pw=1\n")
    assert detections(darknetpy) != before
    assert re.findall(r"unknown key (\w+)", darknetpy(MAP)) == ["obj_pw"]


def test_backslashes_and_quotes_survive_in_json(darknetpy, edit):
    edit("obj.names", "disc", 'a "b"\\n é')
    found = detections(darknetpy, shutil.copy("images/valid0.jpg", 'new\\t"x".jpg'))
    assert found["filename"] == 'new\\t"x".jpg'
    assert 'a "b"\\n é' in {one["name"] for one in found["objects"]}


def test_saved_labels_spare_the_image_and_the_truth(darknetpy):
    truth, image = Path("images/valid0.txt").read_text(), Path("images/valid0.webp")
    cv2.imwrite(str(image), cv2.imread("images/valid0.jpg"))
    content = image.read_bytes()
    for _ in range(2):
        darknetpy(f"{TEST} {image} -save_labels")
    assert image.read_bytes() == content and Path("images/valid0.txt").read_text() == truth


@pytest.mark.parametrize(
    "line",
    [
        f"{TEST} images/valid0.jpg -out predictions.jpg",
        "partial net.cfg net.weights predictions.jpg 1",
    ],
)
def test_no_other_output_replaces_an_image(darknetpy, line):
    shutil.copy("images/valid1.jpg", "predictions.jpg")
    assert "image" in darknetpy(line, status=1)
    assert Path("predictions.jpg").read_bytes() == Path("images/valid1.jpg").read_bytes()


def test_paths_on_standard_input(darknetpy, monkeypatch):
    lines = '\ufeffimages\\valid0.jpg\r\n\r\n"images/valid2.jpg" \r\n'
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(lines.encode())))
    assert darknetpy(TEST).count("Predicted in") == 2
