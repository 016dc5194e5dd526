import os
from pathlib import Path

import cv2
import numpy as np
import pytest

from darknetpy.data.sets.dataset import (
    load_difficult_set,
    load_training_set,
    load_validation_set,
    refuse_unreadable,
)
from darknetpy.errors import DarknetError
from darknetpy.formats.lists import read_list


def assert_truths_are_their_files(dataset):
    for index, image in enumerate(dataset.images):
        rows = np.array(image.with_suffix(".txt").read_text().split(), np.float32).reshape(-1, 5)
        np.testing.assert_array_equal(dataset.truths(index), np.roll(rows, -1, 1))


def test_a_clean_set_is_silent(project, caplog):
    assert_truths_are_their_files(load_training_set("train.txt", 3, 200))
    assert not caplog.text and not list(project.glob("bad*"))


@pytest.mark.parametrize("report", [True, False])
def test_training_skips_a_few_faults_and_names_each_once(project, edit, caplog, report):
    sound = Path("images/train3.txt").read_text()
    edit("images/train3.txt", "", "7 .5 .5 .1 .1\n0 .5 .5 0 .1\n")
    edit("train.txt", "", "images/train3.jpg\n")
    Path("images/train0.jpg").write_bytes(b"")
    dataset = load_training_set("train.txt", 3, 200, report)
    Path("images/train3.txt").write_text(sound)
    assert len(dataset) == 40 and not dataset.unreadable
    assert_truths_are_their_files(dataset)
    if not report:
        assert not caplog.text and not list(project.glob("bad*"))
        return
    for place in ("train0.jpg", "train3.txt:3", "train3.txt:4", "1 image ", "2 label rows"):
        assert caplog.text.count(place) == 1
    assert Path("bad.list").read_text() == "images/train0.jpg\n"
    assert len(Path("bad_label.list").read_text().splitlines()) == 2


def test_training_stops_past_five_per_cent_of_images(project):
    os.remove("images/train0.jpg"), os.remove("images/train1.jpg")
    assert len(load_training_set("train.txt", 3, 200)) == 38
    os.remove("images/train2.jpg")
    with pytest.raises(DarknetError, match=r"(?s)3 of 40 images.*train2.jpg.*Line 3 of train.txt"):
        load_training_set("train.txt", 3, 200)


def test_training_stops_past_five_per_cent_of_rows(edit):
    edit("images/train1.txt", "", "0 9 9 9 9\n" * 4)
    assert len(load_training_set("train.txt", 3, 200).boxes) == 80
    edit("images/train1.txt", "", "0 9 9 9 9\n")
    with pytest.raises(DarknetError, match="5 of 85 label rows"):
        load_training_set("train.txt", 3, 200)


@pytest.mark.parametrize(
    "load", [lambda *words: load_training_set(*words, None), load_validation_set]
)
def test_missing_labels_are_backgrounds_unless_most_are(project, caplog, load):
    labels = sorted(project.glob("images/train*.txt"))
    for label in labels[:20]:
        label.unlink()
    assert len(load("train.txt", 3)) == 40
    assert "20 images without a label file" in caplog.text
    labels[20].unlink()
    with pytest.raises(DarknetError, match=r"21 of 40 images have no label file.*an empty label"):
        load("train.txt", 3)
    for label in labels[21:]:
        label.unlink()
    with pytest.raises(DarknetError, match="no image has a label file"):
        load("train.txt", 3)


def test_there_is_no_training_on_empty_labels(project):
    for label in project.glob("images/train*.txt"):
        label.write_text("")
    with pytest.raises(DarknetError, match="every label file is empty"):
        load_training_set("train.txt", 3, None)


def test_scoring_stops_past_five_per_cent_of_images(project):
    images = read_list("train.txt")
    images[0].unlink(), images[1].write_bytes(b"")
    assert len(load_validation_set("train.txt", 3).unreadable) == 2
    refuse_unreadable("train.txt", images)
    images[2].unlink()
    with pytest.raises(DarknetError, match="3 of 40 images cannot be used"):
        load_validation_set("train.txt", 3)
    with pytest.raises(DarknetError, match="3 of 40 images cannot be used"):
        refuse_unreadable("train.txt", images)


def test_scoring_needs_a_valid_key(darknetpy, edit):
    edit("obj.data", "valid", "#valid")
    assert "Add a line 'valid = PATH'" in darknetpy(
        "detector map obj.data net.cfg net.weights", status=1
    )


def test_two_pictures_cannot_share_a_label_file(edit, caplog):
    edit("train.txt", "", "images/train2.png\n")
    cv2.imwrite("images/train2.png", cv2.imread("images/train2.jpg"))
    assert len(load_training_set("train.txt", 3, None)) == 41 and not caplog.text
    cv2.imwrite("images/train2.png", cv2.imread("images/train3.jpg"))
    assert "train2" not in {image.stem for image in load_training_set("train.txt", 3, None).images}
    assert "train2.jpg and train2.png are different pictures" in caplog.text
    with pytest.raises(DarknetError, match="share this label file"):
        load_validation_set("train.txt", 3)


def test_ignored_regions_are_loaded_for_scoring_only(project):
    Path("images/valid3.ignore").write_text("-1 .5 .25 .5 .125\n")
    dataset = load_validation_set("valid.txt", 3)
    assert dataset.ignored(3).tolist() == [[0.5, 0.25, 0.5, 0.125, -1]]
    assert dataset.ignored(2).shape == load_training_set("valid.txt", 3, None).ignored(3).shape
    assert dataset.ignored(2).shape == (0, 5)


def test_max_cutting_boxes_is_told(project, caplog):
    load_training_set("train.txt", 3, 4), load_training_set("train.txt", 3, None)
    assert not caplog.text
    load_training_set("train.txt", 3, 3)
    assert "max=3 cuts boxes from 8 images" in caplog.text


def test_validation_keeps_every_truth(edit, caplog):
    edit("images/valid1.txt", "", "0 .5 .5 0 0\n0 1.1 .5 .4 .4\n")
    edit("valid.txt", "", Path("train.txt").read_text())
    os.remove("images/valid0.jpg")
    dataset = load_validation_set("valid.txt", 3)
    assert (len(dataset), dataset.unreadable) == (50, {0})
    assert_truths_are_their_files(dataset)
    assert all(name in caplog.text for name in ("valid0.jpg", "valid1.txt:1", "valid1.txt:2"))


def test_difficult_boxes_need_no_images(project, monkeypatch):
    Path("hard.txt").write_text("".join(f"images/hard{n}.jpg\n" for n in range(10)))
    Path("images/hard4.txt").write_text("1 .5 .5 .5 .5\n")
    monkeypatch.chdir("..")
    validation = load_validation_set("project/valid.txt", 3)
    difficult = load_difficult_set("project/hard.txt", validation, 3)
    assert np.diff(difficult.offsets).tolist() == [0] * 4 + [1] + [0] * 5
    with pytest.raises(DarknetError, match="line for line"):
        load_difficult_set("project/train.txt", validation, 3)
