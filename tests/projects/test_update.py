"""`init` on a project that it made."""

import json
import shutil
from pathlib import Path

import pytest

from darknetpy import DarknetError
from darknetpy.api.projects import init as init_from_python
from darknetpy.data.sets.dataset import load_training_set, load_validation_set
from darknetpy.formats.datafile import read_data
from darknetpy.formats.lists import read_list
from darknetpy.model.spec import read_spec
from project import tiny_cfg

RELEASED = Path(__file__).parent / "released"


@pytest.fixture
def pets(voc, put):
    for number in range(20):
        voc(f"data/pets/p{number}.jpg", ("dog", "owl")[number % 2])
    put("net.cfg", tiny_cfg(max_batches=0))


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def keeps_sides(before, after):
    return before.sides.items() <= after.sides.items()


def test_nothing_new_changes_nothing(init, pets, pretend_training):
    first = init("data project -model net.cfg")
    pretend_training("project/net.cfg")
    before = files("project")
    assert init("data project")[:4] == init("project")[:4] == first[:4]
    assert files("project") == before


def test_new_images_and_a_class(darknetpy, init, pets, voc, pretend_training):
    first = init("data project -model net.cfg")
    anchors, weights = first.spec.last_head.anchors, pretend_training("project/net.cfg")
    trained = weights.read_bytes()
    for number in range(10):
        voc(f"data/more/n{number}.jpg", "ant", "ant", "owl")
    voc("data/pets/p0.jpg", "dog", "dog")
    Path("data/pets/p1.jpg").unlink(), Path("data/pets/p1.xml").unlink()
    with open("project/obj.data", "a") as file:
        file.write("results = mine\n")
    second = init("data project")
    assert second.names == ["dog", "owl", "ant"] and second.boxes["n3"] == ["ant", "ant", "owl"]
    assert (
        first.sides.pop("p1") and keeps_sides(first, second) and len(second.on("valid")) in (5, 6)
    )
    assert second.spec.last_head.anchors == anchors and second.spec.last_head.classes == 3
    for line in (
        "1 new class: ant",
        "10 new images: 8 for training, 2 for scoring",
        "1 image with changed labels",
        "1 image no longer in the project",
    ):
        assert line in second.said
    assert second.command[2:5] == [
        "project/obj.data", "project/net.cfg", "project/earlier/1/backup/net_best.weights",
    ]  # fmt: skip
    assert "-source_names project/earlier/1/obj.names" in second.said
    assert read_data("project/obj.data").text("results") == "mine"
    pretend_training("project/net.cfg")
    assert Path(second.command[4]).read_bytes() == trained
    earlier = read_data("project/earlier/1/obj.data")
    assert len(read_list(earlier.file("train"))) == 16
    assert read_spec("project/earlier/1/net.cfg").last_head.classes == earlier.integer("classes", 0)


@pytest.mark.parametrize("again", ["data", "moved project", "moved/pets project", "moved"])
def test_images_keep_their_side_when_the_root_moves(init, pets, voc, again):
    first = init(f"data/pets {'project' * ('project' in again)} -seed 5 -model net.cfg")
    for number in range(7):
        voc(f"data/pets/n{number}.jpg", "dog")
    if "moved" in again:
        Path("data").rename("moved")
    second = init(again)
    assert keeps_sides(first, second) and len(second.sides) == 27
    assert not keeps_sides(first, init(f"{again} -fresh"))


def test_an_image_that_is_saved_again_or_comes_back_keeps_its_side(init, pets, voc, picture):
    first = init("data project -model net.cfg")
    saved, away = first.on("valid")[:2]
    voc(f"data/pets/{saved}.jpg", "dog", pixels=picture(saved) // 2)
    Path(f"data/pets/{away}.jpg").rename("away.jpg")
    assert away not in init("project").sides
    Path("away.jpg").rename(f"data/pets/{away}.jpg")
    assert init("project").sides == first.sides


def test_lists_and_cfgs_that_were_edited_by_hand_are_followed(init, pets, voc):
    first = init("data project -model net.cfg")
    moved, *rest = Path("project/valid.txt").read_text().splitlines(keepends=True)
    Path("project/valid.txt").write_text("".join(rest))
    Path("project/train.txt").write_text(Path("project/train.txt").read_text() + moved)
    cfg = Path("project/net.cfg")
    length = f"max_batches={first.spec.net.schedule.max_batches}"
    cfg.write_text(cfg.read_text().replace(length, "max_batches=777\n# mine"))
    Path("project/obj.names").write_text("Hund\nEule\n")
    voc("data/new.jpg", "owl", "cat")
    second = init("project")
    assert second.sides[Path(moved.strip()).stem] == "train"
    assert second.names == ["Hund", "Eule", "cat"] and second.boxes["new"] == ["Eule", "cat"]
    assert second.spec.net.schedule.max_batches == 777 and "# mine" in cfg.read_text()


def test_a_class_that_the_labels_rename_keeps_its_number(init, pets, voc):
    init("data project -model net.cfg")
    for number in range(0, 20, 2):
        voc(f"data/pets/p{number}.jpg", "puppy")
    second = init("project")
    assert second.names == ["puppy", "owl"] and "renamed from dog to puppy" in second.said


def test_ids_follow_a_class_list_that_changes_its_order(darknetpy, init, photo, put):
    def write(names):
        put("set/classes.txt", "\n".join(names))
        for number, name in enumerate(["dog", "owl"] * 3):
            photo(f"set/{number}.jpg", f"{names.index(name)} .5 .5 .3 .3")

    write(["dog", "owl"])
    first = init()
    write(["owl", "dog"])
    with pytest.raises(DarknetError, match="stale"):
        load_training_set("set/train.txt", 2, None)
    assert init()[1:4] == first[1:4] == init()[1:4]


def test_a_second_source_joins_the_first(init, pets, voc):
    first = init("data project -model net.cfg")
    for number in range(5):
        voc(f"week2/n{number}.jpg", "cat")
    voc("week2/p0.jpg", "owl", "owl")
    second = init("week2 project")
    assert keeps_sides(first, second) and len(second.sides) == 25
    assert second.boxes["p0"] == ["owl", "owl"] and second.names == ["dog", "owl", "cat"]
    assert init("project")[:4] == init("data project")[:4] == second[:4]


def test_stale_copies_are_neither_trained_nor_scored_on(darknetpy, init, pets, voc):
    init("data project -model net.cfg")
    Path("data/pets/p3.xml").touch()
    assert len(load_training_set("project/train.txt", 2, None)) == 16
    voc("data/pets/p3.jpg", "dog")
    for load in (lambda *words: load_training_set(*words, None), load_validation_set):
        with pytest.raises(DarknetError, match=r"(?s)darknetpy init .*project.*p3.xml"):
            load("project/valid.txt", 2)
    assert "its labels are stale" in darknetpy("check project/obj.data", status=1)
    assert init("project").boxes["p3"] == ["dog"]
    assert len(load_training_set("project/train.txt", 2, None)) == 16
    with pytest.raises(DarknetError, match="stale"):
        load_training_set("project/earlier/1/train.txt", 2, None)
    Path("data/pets/p3.xml").unlink()
    assert len(load_training_set("project/train.txt", 2, None)) == 16


def test_weights_lead_to_their_own_anchors(darknetpy, init, pets, pretend_training):
    first = init("data project -weights none")
    weights = pretend_training("project/yolov4-tiny.cfg")
    second = init(f"data second -weights {weights}")
    assert second.spec.last_head.anchors == first.spec.last_head.anchors
    assert second.sides == first.sides and "-clear" in second.command
    Path("lone").mkdir(), weights.rename("lone/yolov4-tiny_best.weights")
    said = darknetpy("init data third -weights lone/yolov4-tiny_best.weights", status=1)
    assert "Name it with -model" in said


def test_a_fresh_project_does_not_go_on_from_older_weights(init, pets, voc, pretend_training):
    first = init("data project -model net.cfg")
    anchors = first.spec.last_head.anchors
    pretend_training("project/net.cfg")
    fresh = init("data project -model net.cfg -fresh -seed 1 -width 96 -height 96")
    assert fresh.spec.last_head.anchors != anchors
    voc("data/new.jpg", "dog")
    assert init("project").command[4] == "-map"
    older = init("project -weights project/earlier/1/backup/net_best.weights")
    assert older.spec.last_head.anchors == anchors


def test_a_project_of_the_first_version(darknetpy, init, voc, tmp_path, pretend_training):
    """The files in released/ are as release 678d1f9 wrote them, in a folder /pets."""
    shutil.copytree(RELEASED, "pets")
    for path in map(Path, ("pets/obj.data", "pets/train.txt", "pets/valid.txt")):
        path.write_text(path.read_text().replace("/pets", f"{tmp_path}/pets"))
    for label in Path("pets/converted").glob("*.txt"):
        label.with_suffix(".png").symlink_to(tmp_path / "pets" / f"{label.stem}.png")
    Path("pets/backup").mkdir()
    assert "0 errors" in darknetpy("check pets/obj.data pets/net.cfg")
    held_out = sorted(image.stem for image in read_list("pets/valid.txt"))
    anchors = read_spec("pets/net.cfg").last_head.anchors
    pretend_training("pets/net.cfg")
    voc("pets/new.jpg", "ant")
    Path("pets").rename("moved")
    made = init("moved")
    assert (made.names, made.on("valid"), len(made.sides)) == (["dog", "owl", "ant"], held_out, 7)
    assert made.command[2:4] == ["moved/obj.data", "moved/net.cfg"]
    assert made.spec.last_head.anchors == anchors and "1 new image" in made.said
    assert "changed labels" not in made.said and "no longer" not in made.said
    assert "0 errors" in darknetpy("check moved/obj.data moved/net.cfg")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"version": 3}, "a later darknetpy"),
        ({"files": {"data": "../x"}}, "damaged"),
        ({"images": 1}, "damaged"),
    ],
)
def test_a_record_that_cannot_be_read_changes_nothing(darknetpy, init, pets, change, cause):
    first = init("data project -model net.cfg -seed 3")
    record = Path("project/.darknetpy-project.json")
    record.write_text(json.dumps(json.loads(record.read_text()) | change))
    before = files("project")
    assert cause in darknetpy("init data project", status=1) and files("project") == before
    record.unlink()
    assert init("data project").sides == first.sides


def test_from_python(pets, voc):
    project = init_from_python("data", "project", model="net.cfg", overrides={"width": 64})
    assert (project.names, len(project.train), len(project.valid)) == (["dog", "owl"], 16, 4)
    assert (project.weights, project.options) == (None, {"map": True, "recipe": "fast"})
    assert read_spec(project.cfg).net.shape.width == 64 and not project.changes
    voc("data/new.jpg", "dog")
    project = init_from_python("project")
    assert (project.changes, project.earlier) == (
        ["1 new image: 1 for training"],
        Path("project/earlier/1"),
    )
    with pytest.raises(DarknetError, match="valid_share takes a number from 0 to 1"):
        init_from_python("data", valid_share=20)
