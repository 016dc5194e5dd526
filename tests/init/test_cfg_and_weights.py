"""The cfg that `init` writes, and the command that it prints."""

import shlex
from pathlib import Path

import numpy as np
import pytest

from darknetpy.formats.weights import write_weights
from darknetpy.model.spec import read_spec
from darknetpy.paths import shipped_cfgs
from project import run
from support import SHARED, needs_shared

OWN_CFG = """[net] # mine
batch=1
subdivisions=1
width=64
height=64
channels=3
max_batches=500200
policy=steps
steps=400000,450000
scales=.1,.1
[conv]
filters=4
size=3
pad=1
stride=16
batch_normalize=1
activation=leaky
[convolutional]
filters={}
activation=linear
{}
"""
YOLO = "[yolo]\nclasses=5\nanchors=18,24, 30,30\nnum=2\ncounters_per_class=1,2,3,4,5"


@pytest.fixture(autouse=True)
def pets(photo, put):
    for number in range(10):
        photo(f"set/{number}.jpg", f"{number % 2} .5 .5 {0.3 + number / 50} .4\n")
    put("set/classes.txt", "cat\ndog\n")


def save_weights(path, cfg, seen, layers=None):
    count = sum(read_spec(cfg).stored_values()[:layers])
    write_weights(path, seen, [np.random.default_rng(0).uniform(0.01, 0.1, count)])


@pytest.mark.parametrize(
    "head",
    [
        YOLO,
        YOLO.replace("yolo", "Gaussian_yolo"),
        "[region]\nclasses=5\nanchors=9,9, 1,1\nnum=2",
        f"{YOLO}\nmask=1\n[route]\nlayers=0\n[conv]\nfilters=255\n{YOLO}\nmask=1",
    ],
)
def test_a_users_cfg_is_refitted(init, put, head):
    put("mine.cfg", OWN_CFG.format(255, head).replace("\n", "\r\n"))
    made = init("set -model mine.cfg")
    net, last = made.spec.net, made.spec.last_head
    assert (last.classes, net.batch, net.schedule.max_batches) == (2, 64, 2000)
    assert [step for step, _ in net.schedule.steps] == [1600, 1800]
    assert {height for _, height in last.anchors} == {26 / 16 if "region" in head else 26}
    assert sorted(index for one in made.spec.heads for index in one.mask) == [0, 1]
    assert Path("set/mine.cfg").read_text().startswith("[net] # mine\n")


def test_a_users_own_short_schedule_stays(init, put):
    put("mine.cfg", OWN_CFG.format(20, YOLO).replace("500200", "1200"))
    schedule = init("set -model mine.cfg").spec.net.schedule
    assert (schedule.max_batches, schedule.steps[0][0]) == (1200, 960)


@pytest.mark.parametrize("model", [name for name in shipped_cfgs() if name.startswith("yolo")])
def test_every_shipped_detector_passes_check(init, model):
    assert init(f"set -model {model}").spec.last_head.classes == 2


def test_set_reaches_the_heads(init):
    made = init("set -set random=1 -set Jitter=.1 -set batch=12 -model yolov3 -set max_batches=600")
    assert [(head.random, head.jitter) for head in made.spec.heads] == [(1, 0.1)] * 3
    assert (made.spec.net.batch, made.spec.net.schedule.burn_in) == (12, 100)


def test_crowds_raise_max_and_mirrored_classes_end_flipping(init, photo, put):
    grid = [(x / 16, y / 16) for x in range(1, 16) for y in range(1, 16)]
    for stem in "ab":
        photo(f"set/{stem}.jpg", "".join(f"2 {x} {y} .05 .05\n" for x, y in grid))
    put("set/classes.txt", "turn_left\nturn_right\ndot\n")
    spec = init("set -set max=300").spec
    assert spec.last_head.max_boxes == 300
    put("mine.cfg", OWN_CFG.format(20, f"{YOLO}\nmax=90"))
    spec = init("set other -model mine.cfg -fresh").spec
    assert spec.last_head.max_boxes == 225 and not spec.net.augmentation.flip


@pytest.mark.parametrize(
    ("classes", "layers", "anchors", "kept", "clear"),
    [
        (5, None, "18,24, 30,30", True, False),
        (2, None, "18,24, 30,30", True, True),
        (5, None, "2,2, 3,3", False, False),
        (5, 1, "18,24, 30,30", False, True),
    ],
)
def test_weights(darknetpy, init, put, classes, layers, anchors, kept, clear):
    head = f"[yolo]\nclasses={classes}\nanchors={anchors}\nnum=2"
    put("old/mine.cfg", OWN_CFG.format(2 * (classes + 5), head))
    save_weights("old/mine_best.weights", "old/mine.cfg", 64 * 7000, layers)
    made = init("set -weights old/mine_best.weights")
    flags = [*["-clear"] * clear, "-map", "-recipe", "fast"]
    assert made.command[3:] == ["set/mine.cfg", "old/mine_best.weights", *flags]
    assert (made.spec.last_head.anchors == read_spec("old/mine.cfg").last_head.anchors) == kept
    assert "0 errors" in darknetpy(f"check {shlex.join(made.command[2:5])}")


def test_trained_heads_keep_their_anchors_and_lose_no_box_to_an_unused_one(darknetpy, init, put):
    head = "[yolo]\nclasses=5\nmask=2,1\nanchors=19,26, 15,22, 30,30\nnum=3"
    save_weights("mine.weights", put("mine.cfg", OWN_CFG.format(20, head)), 0)
    made = init("set project -model mine.cfg -weights mine.weights")
    head = made.spec.last_head
    assert [head.anchors[index] for index in head.mask] == [(30, 30), (15, 22)]
    assert len(head.anchors) == 2
    assert "no head's mask" not in darknetpy(f"check {shlex.join(made.command[2:4])}")


def test_the_printed_command_fine_tunes_on_converted_labels(init, photo, put):
    photo("set/polygon.jpg", "0 .1 .1 .6 .3 .2 .6")
    put("mine.cfg", OWN_CFG.format(20, YOLO))
    save_weights("other.weights", "mine.cfg", 64 * 7000)
    made = init("set -model mine.cfg -weights other.weights -set batch=2 -set max_batches=2")
    assert "mean average precision" in run(".", *made.command).stdout


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("-model gone.cfg", "does not exist"),
        ("-model bad.cfg", "bad.cfg:15: stride=0 is too small"),
        ("-weights mine.weights -model yolov3-tiny", "yolov3-tiny needs"),
        ("-set randon=1", "Did you mean random?"),
        ("-set batch=1", "cannot train"),
        ("-set channels=4", "1 or 3 channels"),
    ],
)
def test_refusals_write_nothing(darknetpy, put, words, cause):
    put("bad.cfg", OWN_CFG.format(20, YOLO).replace("stride=16", "stride=0"))
    save_weights("mine.weights", put("mine.cfg", OWN_CFG.format(20, YOLO)), 0)
    assert cause in darknetpy(f"init set project {words} -set flip=0", status=1)
    assert not Path("project").exists()


@needs_shared
def test_yolo_fastest_and_its_coco_weights(init):
    weights = SHARED / "data/weights/yolo-fastest/yolo-fastest-1.1.weights"
    made = init(f"set -weights {weights}", clean=False)
    assert made.spec.last_head.classes == 2 and made.command[3] == "set/yolo-fastest-1.1.cfg"
