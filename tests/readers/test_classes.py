"""No box gets another class's name, however many exports and lists a folder has."""

import pytest
from readers.objects import CAT, CAT_BOX, DOG, DOG_BOX, coco, voc


@pytest.fixture
def labelled(photos, put):
    def write(path, class_id, box=CAT_BOX):
        photos(path)
        put(f"{path.replace('images/', 'labels/')}.txt", f"{class_id} {box}")

    return write


def classes(found):
    return {stem: " ".join(box[0] for box in boxes) for stem, boxes in found.boxes.items()}


@pytest.mark.parametrize(
    "files",
    [
        {"one/classes.txt": "helmet", "two/data.yaml": "names: [vest]"},
        {"one/cfg/obj.names": "helmet", "two/labels/classes.txt": "vest\nhelmet"},
        {"classes.txt": "helmet", "two/images/labels.txt": "vest"},
        {"a.yaml": "train: one\nnames: [helmet]", "b.yaml": "train: two\nnames: [vest]"},
        {"data.yaml": "train: one/images\nnames: [helmet]", "two/classes.txt": "vest"},
    ],
)
def test_each_export_is_read_by_its_own_list(read, labelled, put, files):
    labelled("one/images/a", 0)
    labelled("two/images/b", 0)
    for name, text in files.items():
        put(name, text)
    found = read()
    assert classes(found) == {"a": "helmet", "b": "vest"} and found.names == ["helmet", "vest"]
    assert found.images["a"].label_file and not found.images["b"].label_file
    assert [path.name for path in found.images["b"].origins] == [
        "b.txt",
        [*files][1].split("/")[-1],
    ]


def test_names_merges_two_exports_by_name_too(read, labelled, put):
    for name in ("crab", "squid"):
        labelled(f"{name}s/{name}", 0)
        put(f"{name}s/classes.txt", name)
    found = read(["squid", "eel", "crab"])
    assert classes(found) == {"crab": "crab", "squid": "squid"} and len(found.names) == 3


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (["dog", "cat"], {"a": "cat", "b": "dog"}),
        (["Katze", "Hund"], {"a": "Katze", "b": "Hund"}),
        (["dog"], {"b": "dog"}),
    ],
)
def test_names_reorders_renames_or_selects(read, labelled, put, given, expected):
    labelled("a", 0)
    labelled("b", 1)
    put("classes.txt", "cat\ndog")
    found = read(given)
    assert classes(found) == expected and found.names == given


def test_formats_merge_by_name_and_never_by_place(read, labelled, photos, put):
    labelled("one/a", 0, f"{CAT_BOX}\n1 {DOG_BOX}")
    put("one/classes.txt", "Cat\nfox")
    photos("two/b")
    put("two/all.json", coco({"b": [CAT, DOG]}))
    assert classes(read()) == {"a": "Cat fox", "b": "Cat dog"}


def test_a_name_typed_in_another_case_is_the_same_class(read, photos, put):
    photos("a")
    put("a.xml", voc(("CAT", *DOG[1:]), CAT, ("cat", 1, 1, 9, 9)))
    assert classes(read()) == {"a": "cat cat cat"}


def test_letters_of_either_case_stay_apart(read, labelled, put):
    for folder, letter in (("upper", "A"), ("lower", "a")):
        labelled(f"{folder}/{folder}", 0)
        put(f"{folder}/classes.txt", letter)
    assert classes(read()) == {"upper": "A", "lower": "a"}


def test_a_list_serves_its_exports_other_sides_but_no_other_set(read, refusal, labelled, put):
    labelled("pets/train/images/a", 0)
    labelled("pets/valid/images/b", 1)
    put("pets/train/labels/classes.txt", "cat\ndog")
    assert classes(read()) == {"a": "cat", "b": "dog"}
    labelled("vests/c", 0)
    assert refusal().startswith("vests: these labels have no list of classes")
    assert classes(read(["vest", "cat", "dog"])) == {"a": "cat", "b": "dog", "c": "vest"}


def test_lists_that_disagree_about_the_same_labels(read, refusal, labelled, put):
    labelled("a", 0)
    put("classes.txt", "cat\ndog")
    put("team.yaml", "names: {lead: Ann}")
    assert classes(read()) == {"a": "cat"}
    put("data.yaml", "names: [dog, cat]")
    assert "Give the right one with -names" in refusal()
    assert classes(read(["dog", "cat"])) == {"a": "dog"}


def test_a_list_that_labelimg_cut_short(read, labelled, put):
    labelled("day1/a", 1)
    put("day1/classes.txt", "cat")
    put("obj.names", "cat\ndog")
    assert classes(read()) == {"a": "dog"}


def test_label_studios_ids_are_in_its_notes(read, labelled, put):
    labelled("images/a", 0)
    labelled("images/b", 5)
    put("classes.txt", "truck\ncar")
    put("notes.json", {"categories": [{"id": 5, "name": "truck"}, {"id": 0, "name": "car"}]})
    found = read()
    assert classes(found) == {"a": "car", "b": "truck"} and found.names == ["car", "truck"]


def test_classes_without_boxes_are_dropped(read, labelled, photos, put):
    labelled("one/a", 2)
    put("one/classes.txt", "meatballs\nribs\nmask")
    photos("two/b")
    put("two/all.json", coco({"b": [DOG]}, classes=("_background_", "dog")))
    found = read()
    assert found.names == ["mask", "dog"] and classes(found) == {"a": "mask", "b": "dog"}
    assert "3 classes without boxes dropped: meatballs, ribs, _background_" in found.said


def test_classes_without_names_keep_their_numbers(read, labelled):
    labelled("a", 2)
    found = read()
    assert found.names == ["class0", "class1", "class2"] and found.images["a"].label_file


def test_difficult_objects_are_trained_on_and_dontcare_is_no_class(read, labelled, photos, put):
    labelled("one/a", 0, f"{DOG_BOX}\n1 {CAT_BOX}")
    put("one/classes.txt", "DontCare\ncat")
    photos("two/b")
    put("two/b.xml", voc(CAT, inside="<difficult>1</difficult>"))
    found = read()
    assert found.names == ["cat"] and found.boxes == {"a": [CAT], "b": [CAT]}
    assert (found.ignored("a"), found.ignored("b")) == ([("any", *DOG[1:])], [CAT])
