"""No photo and no video is on both sides, and nothing is a copy by its name alone."""

import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

ROW = "0 .5 .5 .3 .4\n"


def sources(made, side):
    return {stem.removeprefix("aug_3_")[:2] for stem in made.on(side)}


@pytest.fixture
def altered(picture):
    """Gives a photo as an augmenting tool alters it: 0 is the photo itself."""

    def draw(of, how):
        pixels = picture(of, (256, 256), cells=14)
        if how == 1:
            return np.rot90(pixels[:, ::-1] // 4 * 3)
        turn = cv2.getRotationMatrix2D((118, 135), 12, 1.2)
        return cv2.warpAffine(pixels, turn, (256, 256)) if how else pixels

    return draw


@pytest.fixture
def film(photo, picture):
    """Writes the frames of a camera that pans, under the names that `path(number)` gives."""

    def write(of, path, frames=10, step=2):
        wide = picture(of, (128 + 60 * step, 128), cells=12)
        for number in range(frames):
            photo(path(number), ROW, wide[:, number * step :][:, :128])

    return write


@pytest.mark.parametrize(
    "names",
    [
        ("{}_jpg.rf.0a1b2c3d", "{}_jpg.rf.99887766", "{}_jpg.rf.0a1b2c3d_jpg.rf.77aa77aa"),
        ("{}", "{}_flipped", "{}_rot90_blur"),
        ("{}_aug_0", "{}_aug_1", "{}_aug2"),
        ("{}", "{} - Copy (2)", "aug_3_{}"),
    ],
)
def test_augmented_copies_stay_on_one_side(init, photo, altered, names):
    for number in range(10):
        for how, name in enumerate(names):
            photo(f"set/{name.format(f'p{number}')}.jpg", ROW, altered(number, how))
    made = init()
    assert (len(sources(made, "train")), len(sources(made, "valid")), len(made.sides)) == (8, 2, 30)


def test_namesakes_are_told_from_copies_in_one_export(init, photo, altered):
    for of, side in enumerate(["valid", "train", "train", "train"]):
        photo(f"set/{side}/Image_1_jpg.rf.{of:04}.jpg", ROW, altered(of, 0))
    photo("set/train/Image_1_jpg.rf.copy.jpg", ROW, altered(0, 2))
    made = init()
    assert [stem[-4:] for stem in made.on("train")] == ["0001", "0002", "0003"]
    assert "rf.copy.jpg is a copy of set/valid/Image_1_jpg.rf.0000.jpg" in made.said
    assert len(init("set all -keep_split -fresh").on("train")) == 4


def test_copies_by_look_stay_on_one_side(init, photo, picture):
    for number in range(10):
        photo(f"set/{number}a large.png", "0 .3 .5 .2 .2", picture(number, (400, 300), 8))
        photo(f"set/{number}a small.jpg", "0 .7 .5 .2 .2", picture(number, (200, 150), 8)[:, ::-1])
    made = init("set -valid_share .5")
    assert len(sources(made, "train")) == len(sources(made, "valid")) == 5


def test_a_stated_split_that_is_mostly_copies_is_drawn_anew(init, photo, picture):
    for stem in "abc":
        photo(f"set/train/{stem}.jpg", ROW)
        photo(f"set/valid/{stem}{stem}.jpg", ROW, picture(stem))
    photo("set/valid/d.jpg", ROW)
    made = init()
    assert len(made.sides) == 4 and "split is not used" in made.said


def test_the_same_file_twice(init, photo, picture):
    for stem, of in zip("abcde", "aabbc", strict=True):
        photo(f"set/{stem}.jpg", "0 .2 .2 .1 .1" if stem == "d" else ROW, picture(of))
    made = init()
    assert sorted(made.sides) == list("acde")
    assert "1 duplicate image left out" in made.said and "since the labels differ" in made.said


@pytest.mark.parametrize("seed", range(3))
def test_rare_classes_are_on_both_sides(init, photo, seed):
    for number in range(20):
        photo(f"set/{number}.jpg", f"{min(number // 2, 3)} .5 .5 .3 .4")
    made = init(f"set -seed {seed}")
    assert sorted(made.boxes[stem][0] for stem in made.on("valid")) == made.names


def test_a_classifier_keeps_copies_together_and_names_loose_images(init, photo, altered):
    for stem in ("owl/aa", "owl/bb"):
        photo(f"set/{stem}.jpg", pixels=altered(stem, 0))
        photo(f"set/{stem}_flip.jpg", pixels=altered(stem, 1))
    for stem in ("cat/cc", "cat/dd", "loose"):
        photo(f"set/{stem}.jpg")
    made = init("set -model darknet19")
    assert [len(made.on(side)) for side in ("train", "valid")] == [3, 3]
    assert len(sources(made, "valid")) == 2 and "set/loose.jpg" in made.said


@pytest.mark.parametrize(
    ("name", "step"),
    [
        ("v{}_mp4-{}_jpg.rf.0a1b2c3d", 40),  # named as frames, though none looks like the next
        ("v{}_frame_{:06}", 40),
        ("v{}_{:03}", 2),
    ],
)
def test_each_video_stays_on_one_side(darknetpy, init, film, name, step):
    for video in range(5):
        film(video, lambda number, v=video: f"set/{name.format(v, number)}.jpg", step=step)
    made = init()
    assert (len(sources(made, "train")), len(sources(made, "valid"))) == (4, 1)
    assert "0 with other frames" in darknetpy("check set/obj.data")


def test_an_export_that_deals_out_frames_is_split_anew(darknetpy, init, film):
    sides = ["train", "train", "valid", "train", "test"] * 2
    for video in range(5):
        film(video, lambda number, v=video: f"set/{sides[number]}/images/v{v}_{number}.jpg")
    assert init("set stated -keep_split").on("valid")[:2] == ["v0_2", "v0_7"]
    report = darknetpy("check stated/obj.data")
    assert "10 of 10 images are frames of a video that is trained on" in report
    made = init("set drawn")
    assert [len(sources(made, side)) for side in ("train", "valid", "test")] == [3, 1, 1]
    assert "split is not used" in made.said and "0 warnings" in darknetpy("check drawn/obj.data")


def test_the_end_of_a_single_video_is_held_out(darknetpy, init, film):
    film("one", lambda number: f"set/frame_{number:03}.jpg", frames=30)
    made = init()
    assert made.on("valid") == [f"frame_{number:03}" for number in range(24, 30)]
    assert "No whole video can be spared" in made.said
    assert "0 with other frames" in darknetpy("check set/obj.data")


def test_a_video_that_ends_empty_is_scored_on_a_frame_with_boxes(init, photo):
    for number, rows in enumerate([ROW, ROW, ""]):
        photo(f"set/frame_{number}.jpg", rows)
    made = init()
    assert [made.boxes[stem] for stem in made.on("valid")] == [["class0"]]


def test_numbered_photos_are_no_video(init, photo):
    for number in range(20):
        photo(f"set/IMG_{number}.jpg", ROW)
    made = init()
    assert len(made.on("valid")) == 4 and "video" not in made.said
    shutil.copytree("set", Path("far/away/other"), ignore=shutil.ignore_patterns("*obj*", ".*"))
    for name in ("train.txt", "valid.txt"):
        Path("far/away/other", name).unlink()
    assert init("far").sides == made.sides


def test_a_set_without_a_split_is_scored_beside_one_that_has(init, voc):
    for number in range(10):
        voc(f"set/dogs/{'valid' if number < 3 else 'train'}/d{number}.jpg", "dog")
        voc(f"set/owls/o{number}.jpg", "owl")
    made = init()
    assert [made.boxes[stem][0] for stem in made.on("valid")] == ["dog"] * 3 + ["owl"] * 2


def test_a_stated_test_list_is_written(init, photo):
    for number, side in enumerate(["train"] * 3 + ["valid"] * 2 + ["test"]):
        photo(f"set/{side}/{number}.jpg", ROW)
    made = init()
    assert made.on("test") == ["5"] and "1 for a last test" in made.said
