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


def test_corners_are_told_from_large_centred_boxes(darknetpy):
    only_boxes("0 .5 .5 .8 .8\n1 .45 .52 .7 .6\n2 .5 .5 .6 .9\n")
    assert darknetpy("check obj.data").endswith("0 errors, 0 warnings.\n")
    for rows in ("0 .1 .2 .6 .7\n", "0 .62 .64 .7 .7\n"):
        only_boxes(rows)
        assert "seem to hold corners" in darknetpy("check obj.data")
    only_boxes("0 .05 .6 .3 .2\n1 .7 .3 .2 .2\n")
    assert "top left corner" in darknetpy("check obj.data")


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ("steps=400000,450000", "never drops. Try steps=4800,5400"),
        ("steps=4800,54000", "does not drop at 54000"),
        ("steps=5400,4800", "must rise"),
        ("steps=480,540", "almost no rate"),
        ("burn_in=6000", "Try burn_in=1000"),
        ("learning_rate=0", "learns nothing"),
        ("", "0 warnings"),
    ],
)
def test_schedules_that_waste_a_run(darknetpy, settings, advice):
    usual = f"max_batches=6000 policy=steps steps=4800,5400 scales=.1,.1 {settings}"
    flags = " ".join(f"-set {one}" for one in usual.split())
    output = darknetpy(f"check obj.data net.cfg {flags}")
    assert advice in output if settings else not re.search("steps|burn_in|learning_rate", output)


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("net.cfg", "batch=4", "batch=1", "batch=1 is for detection"),
        ("net.cfg", "max_batches=2", "", "needs max_batches"),
        ("net.cfg", "channels=3", "channels=4", "1 or 3 channels"),
        ("net.cfg", "[net]", "[net]\nadversarial_lr=1", "not supported"),
        ("obj.data", "", "savelast=0\n", "savelast=0 is too small"),
        ("obj.data", "train", "backup=obj.names/runs\ntrain", "cannot write"),
    ],
)
def test_what_train_refuses_is_an_error(darknetpy, edit, name, old, new, cause):
    edit(name, old, new)
    assert cause in darknetpy("check obj.data net.cfg", status=1)


def test_a_size_that_random_would_reach_is_tried(darknetpy):
    layers = "[conv]\nfilters=4\n[maxpool]\nsize=64\nstride=64\n[upsample]\nstride=64\n"
    layers += "[route]\nlayers=-1,0\n[conv]\nfilters=8\n[yolo]\nclasses=3\nanchors=20,20\n"
    Path("net.cfg").write_text(tiny_cfg(layers, width=64, height=64))
    darknetpy("check obj.data net.cfg")
    assert "[route]" in darknetpy("check obj.data net.cfg -set random=1", status=1)


def test_a_cfg_for_detection_with_its_weights_is_no_error(darknetpy):
    assert "warning: net.cfg:1: batch=1" in darknetpy(CHECK, "-set", "batch=1")


def test_16_bit_images_are_named_only_if_they_lose_their_contrast(darknetpy):
    ramp = np.linspace(0, 1, 64 * 64).reshape(64, 64)
    thermal = (7400 + 300 * ramp).astype(np.uint16)
    thermal[0, 0] = 65535
    pictures = [
        (".tiff", thermal),
        (".png", np.dstack([4095 * ramp] * 3).astype(np.uint16)),
        (".png", (65535 * ramp).astype(np.uint16)),
        (".tiff", (10 * ramp).astype(np.uint8)),
    ]
    for number, (suffix, pixels) in enumerate(pictures):
        Path(f"images/train{number}.jpg").write_bytes(cv2.imencode(suffix, pixels)[1])
    assert "2 images with 16-bit values" in darknetpy("check obj.data")


def test_boxes_that_lie_on_each_other(darknetpy):
    Path("images/train1.txt").write_text("0 .5 .5 .4 .4\n2 .502 .1 .1 .1\n0 .505 .5 .4 .41\n")
    Path("images/train2.txt").write_text("0 .5 .5 .4 .4\n1 .5 .5 .4 .4\n")
    Path("images/train3.txt").write_text("0 .5 .5 .4 .4\n0 .5 .55 .4 .4\n1 .5 .5 .3 .3\n")
    output = darknetpy("check obj.data")
    assert re.search(r"1 near-duplicate box .*\n  images/train1.txt\n", output)
    assert re.search(r"1 box with two classes .*\n  images/train2.txt\n", output)
    assert output.endswith("2 warnings.\n")


def test_altered_copies_in_both_lists(darknetpy, edit):
    photo = cv2.resize(np.random.default_rng(0).integers(0, 256, (9, 9, 3), np.uint8), (320, 240))
    for name, pixels, x in (
        ("train1", photo, 0.3),
        ("valid1", cv2.resize(photo, (160, 120))[:, ::-1], 0.7),
        ("valid2", photo // 2 * 2, 0.4),  # the same scene, in which the object has moved
    ):
        cv2.imwrite(f"images/{name}.jpg", pixels)
        Path(f"images/{name}.txt").write_text(f"0 {x} .5 .2 .2\n")
    other = cv2.resize(np.random.default_rng(1).integers(0, 256, (9, 9, 3), np.uint8), (99, 99))
    for key, name in (("train", "a_jpg.rf.0f3c9a11"), ("valid", "a_jpg.rf.77b0e2d4")):
        cv2.imwrite(f"images/{key}3.jpg", other if key == "train" else np.rot90(other) // 2)
        for suffix in (".jpg", ".txt"):
            os.rename(f"images/{key}3{suffix}", f"images/{name}{suffix}")
        edit(f"{key}.txt", f"{key}3.", f"{name}.")
    output = darknetpy("check obj.data")
    assert "in both lists for 2 images" in output
    assert "valid1.jpg has the same source as images/train1.jpg" in output


def test_classes_that_a_mirror_swaps_and_an_anchor_in_no_mask(darknetpy, edit):
    Path("obj.names").write_text("Left hand\nRight hand\nface\n")
    only_boxes("0 .5 .5 .25 .25\n")
    head = "[conv]\nfilters=8\nstride=16\n[yolo]\nmask=1\nanchors=8,8, 10,10\nnum=2\nclasses=3\n"
    Path("net.cfg").write_text(tiny_cfg(head))
    output = darknetpy("check obj.data net.cfg")
    assert "Set flip=0" in output and "40 boxes of 40 would never be learnt" in output
    output = darknetpy("check obj.data net.cfg -set flip=0 -set iou_thresh=.2")
    assert "flip" not in output and "never be learnt" not in output


def test_anchors_are_blamed_only_if_others_would_fit_better(darknetpy):
    only_boxes("0 .5 .5 .9 .1\n1 .5 .5 .1 .9\n")
    head = "[conv]\nfilters=8\nstride=16\n[yolo]\nclasses=3\nanchors={}\n"
    for anchors, blamed in (("16,16", False), ("1,1", True)):
        Path("net.cfg").write_text(tiny_cfg(head.format(anchors)))
        assert ("fit the boxes poorly" in darknetpy("check obj.data net.cfg")) == blamed
