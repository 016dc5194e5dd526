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


@pytest.fixture
def yolo(photo, put):
    """Writes a photo with a box for each of `classes`, by the ids of a list that is written too."""

    def write(folder, classes, names=("cat", "dog"), file="classes.txt", first=0):
        if file:
            put(f"{folder}/{file}", "".join(f"{name}\n" for name in names))
        for number, name in enumerate(classes, first):
            photo(f"{folder}/p{number}.jpg", f"{names.index(name)} .5 .5 .3 .3\n")

    return write


PETS = ["cat", "dog"] * 5


@pytest.mark.parametrize("cats", [1, 5])
def test_a_partial_export_renames_no_class(init, yolo, cats):
    yolo("set", ["cat"] * 6 + ["dog"] * 4)
    init("set project")
    yolo("fix", ["fox"] * cats, ["cat", "dog", "fox"])
    made = init("fix project")
    assert made.names == ["cat", "dog", "fox"]
    assert (made.boxes["p0"], made.boxes["p5"]) == (["fox"], ["cat"])


def test_a_former_name_may_come_back_as_another_class(init, yolo):
    yolo("set", PETS), init("set project")
    yolo("set", ["cat", "puppy"] * 5, ["cat", "puppy"]), init("project")
    yolo("set", ["dog"] * 2, ["cat", "puppy", "dog"], first=10)
    made = init("project")
    assert made.names == ["cat", "puppy", "dog"] and made.boxes["p10"] == ["dog"]


@pytest.mark.parametrize("file", ["obj.names", "classes.txt"])
def test_an_export_that_replaces_the_names_file_renumbers_nothing(darknetpy, init, yolo, file):
    yolo("set", PETS, file=file)
    first = init()
    Path("set", file).unlink()
    yolo("set", [*PETS, "bird", "bird"], ["bird", "cat", "dog"], "obj.names")
    if file == "classes.txt":  # The project wrote an obj.names itself, so it reads none unasked.
        assert "-names" in darknetpy("init set", status=1)
    made = init("set" if file == "obj.names" else "set -names set/obj.names")
    assert made.names == ["cat", "dog", "bird"] and "1 new class: bird" in made.said
    assert made.boxes == first.boxes | {"p10": ["bird"], "p11": ["bird"]}
    assert Path("set/obj.names").read_text() == "bird\ncat\ndog\n"
    assert Path("set/earlier/1/obj.names").read_text() == "cat\ndog\n"
    assert init()[1:4] == made[1:4]


@pytest.mark.parametrize("again", ["data/set", "data", "moved/set"])
def test_corrections_outlast_the_first_source_named_again(init, yolo, again):
    yolo("data/set", PETS), init("data/set project")
    yolo("fix", ["dog", "cat"]), init("fix project")
    yolo("data/set", ["cat"], first=10)
    if "moved" in again:
        Path("data").rename("moved")
    made = init(f"{again} project")
    assert (made.boxes["p0"], made.boxes["p1"], len(made.boxes)) == (["dog"], ["cat"], 11)


@pytest.mark.parametrize("corrected", [2, 10])
def test_a_zip_that_is_unpacked_in_the_first_source_corrects_it(init, yolo, corrected):
    yolo("set", PETS), init()
    yolo("fix", ["dog", "cat", *PETS[2:corrected]]), shutil.make_archive("fixed", "zip", "fix")
    for number, line in enumerate(["fixed.zip set", "set", "set -fresh"], 10):
        yolo("set", ["cat"], first=number)
        made = init(line)
        assert (made.boxes["p0"], made.boxes["p1"]) == (["dog"], ["cat"])
        assert len(made.boxes) == number + 1
    assert init("set set -fresh").boxes["p0"] == ["cat"]


def test_a_fresh_project_keeps_its_sources_unless_one_is_named(init, yolo):
    yolo("set", PETS), init("set project")
    yolo("more", PETS[:4], first=10), shutil.make_archive("more", "zip", "more")
    init("more.zip project")
    assert len(init("project -fresh").sides) == 14
    assert len(init("set project -fresh").sides) == 10


@pytest.mark.parametrize("remedy", ["-fresh", ".darknetpy-project.json"])
def test_an_absent_source_is_not_forgotten(darknetpy, init, yolo, remedy):
    yolo("set", PETS), init("set project")
    yolo("more", PETS[:4], first=10), yolo("third", PETS[:2], first=20)
    first = init("more project")
    Path("more").rename("away")
    for line in ("project", "set project", "third project"):
        said = darknetpy(f"init {line}", status=1)
        assert "its source more is not there" in said and remedy in said
    Path("away").rename("more")
    assert init("project").sides == first.sides
    shutil.rmtree("more")
    if remedy == "-fresh":
        assert len(init("project -fresh").sides) == 10
    else:
        Path("project", remedy).unlink()
        made = init("set project")
        assert len(made.sides) == 10 and keeps_sides(made, first)


def test_sources_merge_names_as_one_folder_does(init, yolo):
    yolo("set", ["A", "hard hat"] * 5, ["A", "hard hat"]), init("set project")
    yolo("more", ["a", "hard_hat"], ["a", "hard_hat"], first=10)
    made = init("more project")
    assert made.names == ["A", "hard_hat", "a"] and made.boxes["p1"] == made.boxes["p11"]


def test_a_second_source_needs_its_own_list(darknetpy, init, yolo, put):
    yolo("set", PETS), init("set project")
    yolo("more", ["dog", "cat"], ["dog", "cat"], file=None, first=10)
    assert "give its list with -names" in darknetpy("init more project", status=1)
    put("theirs.txt", "dog\ncat\n")
    made = init("more project -names theirs.txt")
    assert made.names == ["cat", "dog"] and made.boxes["p10"] == ["dog"]
    assert "is for one source" in darknetpy("init project -names theirs.txt", status=1)


def test_labels_without_a_list_keep_the_names_that_were_typed_in(init, yolo, put):
    yolo("set", PETS, file=None), init("set project"), put("project/obj.names", "cat\ndog\n")
    yolo("more", PETS[:2], file=None, first=10)
    assert init("more project").boxes["p11"] == ["dog"]


def test_options_reach_the_only_source_of_a_project(init, yolo, put):
    yolo("set", PETS, file=None), init("set project"), put("theirs.txt", "cat\ndog\n")
    assert init("project -names theirs.txt").names == ["cat", "dog"]
    project = init_from_python("project", columns=["class", "cx", "cy", "width", "height"])
    assert project.names == ["cat", "dog"] and not project.changes
    with pytest.raises(DarknetError, match="columns takes a list of names"):
        init_from_python("project", columns=5)


def test_earlier_lists_work_while_their_ids_hold(init, yolo):
    yolo("set", PETS), init("set project")
    yolo("set", [*PETS, "fox"], ["cat", "dog", "fox"]), init("project")
    assert len(load_training_set("project/earlier/1/train.txt", 2, None)) == 8
    yolo("set", [*PETS, "fox"], ["dog", "cat", "fox"]), init("project")
    for number in (1, 2):
        with pytest.raises(DarknetError, match=r"never updated. Use those in .*project,"):
            load_training_set(f"project/earlier/{number}/train.txt", 3, None)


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
    assert len(load_training_set("project/earlier/1/train.txt", 2, None)) == 16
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
