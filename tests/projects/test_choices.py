"""What `init` chooses from the images and boxes, and what `check` advises and draws."""

import re
from pathlib import Path

import numpy as np
import pytest

from darknetpy import init as new_project
from darknetpy.api.project_check import check
from darknetpy.data.media.images import read_image
from darknetpy.data.sets.findings import harm_of_mirroring
from darknetpy.errors import DarknetError
from darknetpy.formats.model_record import file_sha256
from darknetpy.formats.weights import read_weights, write_weights
from darknetpy.model import official
from darknetpy.model.devices import CPU
from darknetpy.model.sources import official_backbone
from darknetpy.model.spec import read_spec
from darknetpy.project import duration
from darknetpy.project.cfgs.run_length import detector_length
from project import tiny_cfg


@pytest.fixture
def frames(photo, picture):
    """Writes six images of one size, with square objects of about `pixels`."""

    def write(size, pixels):
        for number in range(6):
            w, h = ((pixels + number / 4) / side for side in size)
            photo(f"set/{number}.jpg", f"0 .5 .5 {w} {h}\n0 .2 .2 {w} {h}", picture(number, size))

    return write


@pytest.mark.parametrize(
    ("size", "pixels", "model", "network", "tiles"),
    [
        ((640, 600), 80, "yolov4-tiny", (416, 416), False),
        ((1280, 720), 100, "yolov4-tiny", (544, 320), False),
        ((720, 1280), 100, "yolov4-tiny", (320, 544), False),
        ((1280, 720), 16, "yolov4-tiny", (704, 384), False),
        ((640, 512), 5, "yolov4-tiny-3l", (640, 512), False),
        ((1920, 1080), 12, "yolov4-tiny", (416, 416), True),
    ],
)
def test_the_input_suits_the_boxes(darknetpy, init, frames, size, pixels, model, network, tiles):
    frames(size, pixels)
    made = init()
    assert made.command[3:5] == [f"set/{model}.cfg", "yolov4-tiny"]
    assert (made.spec.net.shape.width, made.spec.net.shape.height) == network
    assert ("-tile" in made.command) == tiles
    if tiles:
        assert min(min(anchor) for anchor in made.spec.last_head.anchors) >= 8
    assert check(*made.command[2:5]).warnings == []


def test_saved_weights_of_a_related_model_start_it_only_if_they_are_official(
    darknetpy, init, frames, monkeypatch
):
    frames((64, 64), 20)
    write_weights("saved.weights", 0, [np.ones(sum(read_spec("yolov4-tiny").stored_values()), "f")])
    words = "set -model yolov4-tiny-3l -weights saved.weights -width 64 -height 64"
    with pytest.raises(DarknetError, match="too short"):
        new_project("set", model="yolov4-tiny-3l", weights="saved.weights")

    entry = official.OFFICIAL["yolov4-tiny"]._replace(sha256=file_sha256("saved.weights"))
    monkeypatch.setitem(official.OFFICIAL, "yolov4-tiny", entry)
    spec = init(words).spec
    weights = read_weights("saved.weights")
    assert official_backbone(spec, weights).values.size == sum(spec.stored_values()[:29])
    assert official_backbone(read_spec("yolov7-tiny"), weights) is None


def test_a_given_size_or_model_stays_and_check_advises(darknetpy, init, frames):
    frames((640, 512), 4)
    made = init("set -model yolov3-tiny -width 320 -height 320")
    assert made.spec.net.shape[1:] == (320, 320) and made.command[4] == "yolov3-tiny"
    assert "-tile" in made.command
    Path("mine.cfg").write_text(Path("set/yolov3-tiny.cfg").read_text())
    report = darknetpy("check set/obj.data mine.cfg")
    assert re.search(r"100% of the boxes are under 4 pixels.*Try width=544 and height=416", report)
    assert "three heads" in report


def test_the_command_suits_the_start(init, frames):
    frames((128, 128), 40)
    tuned, scratch = init("set tuned"), init("set scratch -weights none")
    assert tuned.command[4:] == ["yolov4-tiny", "-map", "-recipe", "fast"]
    assert scratch.command[4:] == tuned.command[5:]
    assert [x.spec.net.schedule.max_batches for x in (tuned, scratch)] == [1000, 2000]
    assert tuned.spec.net.batch == 16 and re.search(r"about \d+ \w+ on this machine", tuned.said)
    assert init("set grey -set channels=1").command[4] == "-map"
    assert init("set other -model yolov4-csp").command[4] == "-map"


@pytest.mark.parametrize(
    ("images", "batch", "fine_tunes", "iterations"),
    [(827, 16, True, 5200), (827, 16, False, 16_000), (118_000, 64, False, 140_000)],
)
def test_lengths(images, batch, fine_tunes, iterations):
    assert detector_length(images, batch, fine_tunes) == iterations


def test_the_estimate_follows_the_work(monkeypatch, put):
    monkeypatch.setattr(duration, "product_speed", lambda: 1e11)
    small, large = (
        duration.training_seconds(read_spec("yolov4-tiny", {"width": x, "max_batches": y}), CPU)
        for x, y in (("416", "100"), ("832", "300"))
    )
    assert large == pytest.approx(6 * small)
    words = [duration.in_words(seconds) for seconds in (5, 1400, 9000, 500_000)]
    assert words == ["1 minute", "25 minutes", "2 hours", "6 days"]
    assert duration.convolution_seconds(read_spec(put("net.cfg", tiny_cfg())), "cpu") > 0


@pytest.mark.parametrize(
    ("names", "mirrors"),
    [
        ("0 1 2 3 4 5 6 7 8 9", False),
        ("plate A B C", False),
        ("digit_3 digit_5", False),
        ("10H 2C AS", False),
        ("stop speed_limit_30 speed_limit_50", False),
        ("turn_left turn_right stop", False),
        ("nine ten jack queen king ace", True),
        ("class0 class1", True),
        ("猫 狗", True),
        ("x cat dog", True),
    ],
)
def test_letters_and_digits_are_not_mirrored(init, photo, put, names, mirrors):
    put("set/classes.txt", names.replace(" ", "\n"))
    rows = "".join(f"{class_id} .5 .5 .3 .3\n" for class_id in range(len(names.split())))
    for stem in "ab":
        photo(f"set/{stem}.jpg", rows)
    assert init().spec.net.augmentation.flip == mirrors == (not harm_of_mirroring(names.split()))


def test_check_draws_what_the_network_gets(init, photo, put):
    for number in range(10):
        photo(
            f"set/{number}.png", "0 .5 .5 .4 .4", np.full((50, 200, 3), (0, number, 250), np.uint8)
        )
    put("net.cfg", tiny_cfg(width=40, height=40))
    init("set -model net.cfg")

    def first_and_last(**overrides):
        assert check("set/obj.data", "set/net.cfg", overrides=overrides, picture="sheet.png").ok
        sheet = read_image("sheet.png")
        assert sheet.shape == (4 * 404, 4 * 404, 3)
        return sheet[20, 20].tolist(), sheet[-200, -100].tolist()

    stretched, augmented = first_and_last()
    assert stretched[0] == 250 and augmented[0::2] != stretched[0::2]
    assert first_and_last(letter_box=1)[0] == [128, 128, 128]
    assert len(set(first_and_last(channels=1)[0])) == 1


def test_check_from_python_writes_nothing_and_raises_nothing(init, frames):
    frames((128, 128), 40)
    made = init()
    Path(f"set/{made.on('valid')[0]}.txt").write_text("0 .5 .5\n")
    before = set(Path().rglob("*"))
    report = check("set/obj.data")
    assert not report.ok and "expected 5 columns" in report.errors[0]
    assert (report.names, report.boxes["train"], report.images["train"]) == (["class0"], [10], [5])
    assert set(Path().rglob("*")) == before and "1 error" in str(report)


def test_check_names_a_flawed_jpeg(darknetpy, init, frames):
    frames((128, 128), 40)
    init()
    content = Path("set/2.jpg").read_bytes()
    Path("set/2.jpg").write_bytes(content.replace(b"\xff\xda", b"junk\xff\xda", 1))
    assert re.search(r"1 flawed JPEG.*\n  set/2.jpg: Corrupt JPEG", darknetpy("check set/obj.data"))
