import os
import re
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from darknetpy.data.media.drawing import class_colour
from darknetpy.data.media.images import read_image
from project import tiny_cfg

CHECK = "check obj.data net.cfg net.weights"


def only_boxes(rows):
    for label in Path("images").glob("*.txt"):
        label.write_text(rows)


def test_counts_and_picture(darknetpy):
    output = darknetpy("check obj.data")
    assert "40 images, 80 boxes, 8 backgrounds, 0 duplicates, 0 unreadable" in output
    assert output.endswith("0 errors, 0 warnings.\n")
    squares = [len(re.findall("(?m)^1 ", x.read_text())) for x in Path("images").glob("train*.txt")]
    assert re.search(rf"1 +{sum(squares)} +{np.count_nonzero(squares)} +\d+ +\d+  square", output)
    picture = read_image("check_samples.jpg").astype(int)
    assert (abs(picture - class_colour(1)).max(axis=2) < 12).sum() > 500


def test_faults_of_every_file_come_in_one_report(darknetpy, edit):
    edit("net.cfg", "filters=24", "filters=255")
    edit("obj.names", "disc\n", "")
    edit("images/valid1.txt", "", "0 .5 .5 .1\n")
    Path("net.weights").write_text("<html>\n")
    Path("images/train1.jpg").write_bytes(Path("images/train1.jpg").read_bytes()[:900])
    output = darknetpy(CHECK, status=1)
    for part in ("should be 24", "2 names", "valid1.txt:1", "HTML", "train1.jpg", "4 errors"):
        assert part in output
    assert "valid1.txt:1" in Path("bad_label.list").read_text()


def test_duplicates_and_overlap_are_found_by_content(darknetpy, edit):
    shutil.copy("images/train0.jpg", "images/train5.jpg")
    shutil.copy("images/train7.jpg", "images/valid2.jpg")
    edit("images/train1.txt", "", "0 .5 .5 .5 .5\n1 .5 .5 .5 .5\n0 .5 .5 .5 .5\n")
    output = darknetpy("check obj.data")
    assert "images/train5.jpg is the same as images/train0.jpg" in output
    assert "images/valid2.jpg is the same as images/train7.jpg" in output
    assert "1 image in both lists" in output and "1 duplicate box" in output


@pytest.mark.parametrize(
    ("head", "iou"),
    [("[yolo]\nmask=0\nanchors=8,16, 16,16\nnum=2", "50.0%"), ("[region]\nanchors=1,1", "100.0%")],
)
def test_anchor_fit(darknetpy, head, iou):
    only_boxes("0 .5 .5 .5 .5\n")
    Path("net.cfg").write_text(tiny_cfg(f"[conv]\nfilters=8\nstride=16\n{head}\nclasses=3\n"))
    output = darknetpy("check obj.data net.cfg")
    assert f"mean IoU {iou}" in output and "2 classes without boxes" in output


def test_small_boxes_shrink_further_in_a_letter_box(darknetpy):
    only_boxes("0 .5 .5 .5 .05\n")
    cv2.imwrite("images/train0.jpg", np.zeros((50, 200, 3), np.uint8))
    assert "1 box under 1 pixel" not in darknetpy(CHECK)
    assert "1 box under 1 pixel; 40 under 4" in darknetpy(CHECK, "-set", "letter_box=1")


def test_rotated_photos_and_a_labellers_other_classes(darknetpy):
    exif = Image.Exif()
    exif[0x112] = 6
    Image.new("RGB", (300, 200)).save("images/train4.jpg", exif=exif)
    Path("images/classes.txt").write_text("square\ndisc\n")
    output = darknetpy("check obj.data")
    assert "1 image turned by EXIF" in output and "128x128 to 200x300" in output
    assert "classes.txt: the labelling tool's classes differ" in output


def test_training_settings_and_backbones(darknetpy, edit):
    edit("net.cfg", "batch=4", "batch=5")
    os.truncate("net.weights", 20 + 4 * (4 * 8 + 8 * 27))
    output = darknetpy(CHECK)
    assert "does not divide" in output and "a backbone of 1 layer" in output


def test_a_listed_image_is_not_drawn_over(darknetpy, edit):
    shutil.copy("images/train0.jpg", "check_samples.jpg")
    edit("train.txt", "", "check_samples.jpg\n")
    darknetpy("check obj.data")
    assert Path("check_samples.jpg").read_bytes() == Path("images/train0.jpg").read_bytes()


def test_names_stay_text(darknetpy, edit):
    edit("obj.names", "disc", "\x9b2Jdi\x07sc")
    edit("train.txt", "", "$(touch hacked)\x1b[2J.jpg\n")
    output = darknetpy("check obj.data")
    assert "\\x9b2Jdi\\x07sc" in output and "$(touch hacked)\\x1b[2J.jpg" in output
    assert output.replace("\n", "").isprintable() and not os.path.exists("hacked")
