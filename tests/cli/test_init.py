"""`init` on the layouts that labelling tools export."""

import shlex
import shutil
from pathlib import Path

import pytest

from darknetpy.formats.datafile import read_data
from darknetpy.formats.lists import read_list
from darknetpy.formats.names import read_names
from darknetpy.model.spec import read_spec
from project import run
from support import SHARED, needs_shared

NAMES = "cat\nno\n"


@pytest.fixture
def labelled(cli, scene):
    def write(images, count=10, labels=None):
        for number in range(count):
            scene(f"{images}/{number}.jpg")
            path = Path(labels or images, f"{number}.txt")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{number % 2} .5 .5 {0.1 + number / 50} .25\n")

    return write


@pytest.fixture
def init(cli):
    """Gives what the suggested command names. No file of the user's may have changed."""

    def call(*words):
        before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
        out, err = cli("init", *map(str, words))
        assert {path: path.read_bytes() for path in before} == before
        command = shlex.split(out.splitlines()[-1])[1:]
        data = read_data(command[2])
        names = read_names(data.file("names" if "names" in data else "labels"))
        train, valid = (read_list(data.file(key)) for key in ("train", "valid"))
        assert not set(train) & set(valid)
        return command, names, train, valid, err

    return call


def test_a_plain_folder(init, labelled, scene):
    labelled("my set")
    scene("my set/unlabelled.jpg")
    Path("my set/classes.txt").write_text(NAMES)
    command, names, train, valid, err = init("my set")
    assert command[:4] == ["detector", "train", "my set/obj.data", "my set/yolov4-tiny.cfg"]
    assert command[4:] == ["yolov4-tiny", "-map", "-recipe", "fast"]
    assert (names, len(train), len(valid)) == (["cat", "no"], 8, 2)
    assert "1 image without a label file left out" in err
    spec = read_spec(command[3])
    assert (spec.last_head.classes, spec.net.schedule.max_batches) == (2, 1000)
    assert [step for step, _ in spec.net.schedule.steps] == [800, 900]
    assert spec.net.shape[1:] == (288, 576)


def test_the_project_trains_from_any_folder(init, labelled):
    labelled("set")
    settings = "-weights none -width 64 -height 32 -set batch=2 -set max_batches=2"
    command, names, *_ = init("set", Path("new").absolute(), *settings.split())
    assert names == ["class0", "class1"]
    Path("elsewhere").mkdir()
    assert "mean average precision" in run("elsewhere", *command).stdout
    assert Path("new/backup/yolov4-tiny_final.weights").is_file()


def test_a_users_files_of_our_names_are_spared(init, labelled):
    labelled("set")
    Path("set/yolov4-tiny.cfg").write_text("mine")
    Path("set/obj.data").write_text("classes = 2\n")
    command, *_ = init("set")
    assert command[2:4] == ["set/obj-2.data", "set/yolov4-tiny-2.cfg"]
    files = sorted(Path("set").iterdir())
    assert init("set")[0] == command and sorted(Path("set").iterdir()) == files


def test_cvat(init, labelled):
    labelled("set/obj_train_data")
    Path("set/obj.names").write_text(NAMES)
    Path("set/obj.data").write_text("classes = 2\ntrain = data/train.txt\n")
    Path("set/train.txt").write_text("data/obj_train_data/0.jpg\n")
    _, names, train, valid, _ = init("set")
    assert (names, len(train), len(valid)) == (["cat", "no"], 8, 2)


def test_roboflow_keeps_its_split(init, labelled):
    for part, count in (("train", 5), ("valid", 3), ("test", 2)):
        labelled(f"set/{part}", count)
        Path(f"set/{part}/_darknet.labels").write_text(NAMES)
    _, names, train, valid, _ = init("set", "-model", "yolov2-tiny")
    assert names == ["cat", "no"]
    assert [path.parent.name for path in train + valid] == ["train"] * 5 + ["valid"] * 3
    assert len(read_list("set/test.txt")) == 2


@pytest.mark.parametrize("listed", ["['cat', no]", "\n  1: no\n  0: cat  # first"])
def test_images_and_labels_folders_with_yaml(init, labelled, listed):
    for part, count in (("train", 5), ("val", 3)):
        labelled(f"set/images/{part}", count, f"set/labels/{part}")
    Path("set/data.yaml").write_text(f"nc: 2\nnames: {listed}\n")
    _, names, train, valid, _ = init("set")
    assert (names, len(train), len(valid)) == (["cat", "no"], 5, 3)


def test_a_malformed_row_stays_out_of_the_validation_list(init, labelled):
    labelled("set", 30)
    with open("set/3.txt", "a") as file:
        file.write("0 .5 .5\n")
    _, _, train, _, err = init("set", "-valid_share", "1")
    assert [path.name for path in train] == ["3.jpg"]
    assert "3.txt:2" in err


def test_a_classifier(cli, init, scene):
    for name in ("owl", "cat"):
        for number in range(5):
            scene(f"set/{name}/{number}.png")
    command, names, train, valid, _ = init(
        "set", "-model", "darknet19", "-width", 32, "-height", 32
    )
    assert (command[0], names, len(train), len(valid)) == ("classifier", ["cat", "owl"], 8, 2)
    assert "2 images of 2 classes" in cli("check", *command[2:4]).out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("missing", "this is no folder"),
        ("bare", "no image has a label file"),
        ("one", "two labelled images"),
        ("set -model yolov9", "choose one of"),
        ("set -model darknet19", "is a classifier"),
        ("set -width 400", "width=384 or 416"),
        ("set -names short.txt", "class 1 is out of range"),
    ],
)
def test_refusals_write_nothing(cli, labelled, scene, words, message):
    labelled("set")
    labelled("one", 1)
    scene("bare/a.jpg")
    Path("short.txt").write_text("cat\n")
    before = set(Path().rglob("*"))
    assert message in cli(f"init {words}", status=1).err
    assert set(Path().rglob("*")) == before


@needs_shared
def test_bccd(cli, init):
    shutil.copytree(SHARED / "data/bccd/images", "images", copy_function=shutil.copyfile)
    Path("images").chmod(0o755)
    command, names, train, valid, _ = init("images", "-names", SHARED / "data/bccd/obj.names")
    assert (names, len(train), len(valid)) == (["Platelets", "RBC", "WBC"], 291, 73)
    cli("check", *command[2:4])
