import os
from pathlib import Path

import numpy as np
import pytest

from darknetpy.data.sets.dataset import load_difficult_set, load_training_set, load_validation_set
from darknetpy.errors import DarknetError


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


def test_missing_labels_are_backgrounds_unless_all_are(project, caplog):
    labels = sorted(project.glob("images/train*.txt"))
    for label in labels[1:]:
        label.unlink()
    assert len(load_training_set("train.txt", 3, 200)) == 40
    assert "39 images without a label file" in caplog.text
    labels[0].write_text("")
    assert load_training_set("train.txt", 3, 200).truths(0).shape == (0, 5)
    assert "every label file is empty" in caplog.text
    labels[0].unlink()
    with pytest.raises(DarknetError, match="no image has a label file"):
        load_training_set("train.txt", 3, 200)


def test_max_cutting_boxes_is_told(project, caplog):
    load_training_set("train.txt", 3, 4)
    assert not caplog.text
    load_training_set("train.txt", 3, 3)
    assert "max=3 cuts boxes from 8 images" in caplog.text


def test_validation_keeps_every_truth(edit, caplog):
    edit("images/valid1.txt", "", "0 .5 .5 0 0\n0 1.1 .5 .4 .4\n")
    os.remove("images/valid0.jpg")
    dataset = load_validation_set("valid.txt", 3)
    assert (len(dataset), dataset.unreadable) == (10, {0})
    assert_truths_are_their_files(dataset)
    assert all(name in caplog.text for name in ("valid0.jpg", "valid1.txt:1", "valid1.txt:2"))


def test_difficult_boxes_need_no_images(project, monkeypatch):
    os.remove("images/valid0.jpg")
    Path("hard.txt").write_text("".join(f"images/hard{n}.jpg\n" for n in range(10)))
    Path("images/hard4.txt").write_text("1 .5 .5 .5 .5\n")
    monkeypatch.chdir("..")
    validation = load_validation_set("project/valid.txt", 3)
    difficult = load_difficult_set("project/hard.txt", validation, 3)
    assert np.diff(difficult.offsets).tolist() == [0] * 4 + [1] + [0] * 5
    with pytest.raises(DarknetError, match="line for line"):
        load_difficult_set("project/train.txt", validation, 3)
