"""`init` drops no labelled image without a word, and lets no photo be on both sides."""

from pathlib import Path

import pytest

ROW = "0 .5 .5 .3 .4\n"


@pytest.fixture
def six(photo, put):
    """Images a to f in set/images, with their labels in set/labels."""
    for stem in "abcdef":
        photo(f"set/images/{stem}.jpg")
        put(f"set/labels/{stem}.txt", ROW)


@pytest.mark.parametrize(
    "files",
    [
        {"data.yaml": "path: ../old\nval: x/held.txt\nnames: [a]", "x/held.txt": "./images/{}.jpg"},
        {"pets.yml": "val: [/content/set/held.txt]\nnames: {{0: a}}", "held.txt": "{}.jpg"},
        {"obj.data": "valid = data/5k.txt # ours", "5k.txt": "D:\\set\\images\\{}.JPG"},
        {"pets_valid.txt": "/home/ann/pets/darkmark_image_cache/resize/{}.jpg"},
        {"splits/Validation.txt": "data/obj_Validation_data/{}.jpg"},
        {"test.txt": '"images/{}.jpg"'},
        {"val.txt": "images/{}.jpg 1,2,3,4,0", "train.txt": "images/a.jpg\nimages/{}.jpg"},
    ],
)
def test_a_split_that_files_state(init, put, six, files):
    for name, text in files.items():
        put(f"set/{name}", "\r\n".join(text.format(x) for x in ("b" if ": " in text else "be")))
    made = init("set -valid_share .5")
    assert made.stems == [list("acdf"), list("be")] and "the export's own" in made.said
    assert "-valid_share has no effect" in made.said


def test_a_stated_split_that_holds_nothing_out_is_drawn_anew(init, put, six):
    put("set/data.yaml", "train: images\nval: images\nnames: [a]")
    made = init()
    assert [len(side) for side in made.stems] == [5, 1] and "so a split is drawn" in made.said
    put("set/data.yaml", "train: images\nval: ../valid/images\nnames: [a]")
    assert "`val` names ../valid/images, which is not there" in init().said


@pytest.mark.parametrize(
    ("folders", "text"),
    [
        (("one/images", "two/images"), "train: ../one/images\nval: ../two/images"),
        (("../far/images", "../near/images"), "train: ../far/images\nval: ../near/images"),
        (("Road-train", "Road-test"), ""),
        (("TrainSet", "ValidationSet"), ""),
    ],
)
def test_a_split_by_folders_with_the_same_file_names(init, photo, put, folders, text):
    put("set/data.yaml", f"{text}\nnames: [a]")
    for folder, count in zip(folders, (2, 3), strict=True):
        for number in range(count):
            photo(f"set/{folder}/{number}.jpg", ROW)
    assert init().stems == [list("01"), list("012")]


def test_a_folder_that_only_sounds_like_a_side(init, photo):
    for number in range(10):
        photo(f"set/{'blood_test' if number % 2 else 'x-ray'}/{number}.jpg", ROW)
    assert [len(side) for side in init().stems] == [8, 2]


def test_links_are_followed_once_and_derived_folders_are_not(init, photo, put):
    for path in ("set/a", "disk/b", "disk/c", "far/d", "set/darkmark_image_cache/a", "other/e"):
        photo(f"{path}.jpg", ROW)
    for link, target in (("more", "../disk"), ("same", "../disk"), ("up", ".."), ("self", ".")):
        Path("set", link).symlink_to(target)
    put("set/train.txt", f"a.jpg\n{Path('far/d.jpg').absolute()}\n")
    assert init().all_stems == list("abcd")


@pytest.mark.parametrize(
    "place", ["{}.xml.txt", "{}.jpg.txt", "{}.txt.txt", "{} .txt", "yolo/{}.txt", "../txt/{}.txt"]
)
def test_label_files_that_training_would_miss(init, photo, put, place):
    for stem in "abc":
        photo(f"set/photos/{stem}.jpg")
        put(f"set/photos/{place.format(stem)}", ROW)
    put("set/photos/gone.txt", ROW)
    made = init()
    assert made.boxes("a") == [("class0", 70, 30, 130, 70)]
    assert f"{Path(place.format('a')).name} should be set/photos/a.txt" in made.said
    assert "without an image left out.\n  set/photos/gone.txt" in made.said


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("set/labels/classes.txt", "cat\ndog"),
        ("set/a/b/c/d/pets.names", "cat\ndog"),
        ("set/class_names.txt", "cat\ndog"),
        ("set/pets.yaml", "names:\n- cat\n- dog"),
        ("set/notes.json", '{"categories": [{"id": 1, "name": "dog"}, {"id": 0, "name": "cat"}]}'),
        ("set/label_map.pbtxt", "item {\n id: 1\n name: 'cat'\n}\nitem { name: \"dog\", id: 2 }"),
        ("data.yaml", "names: [cat, dog]"),
    ],
)
def test_class_names_are_found(init, put, six, path, text):
    put(path, text)
    put("set/labels/a.txt", f"1{ROW[1:]}")
    put("set/labels.txt", "a.jpg,0\nb.jpg,0")
    assert init("set project", clean=False).names == ["cat", "dog"]
    if path.startswith("set/labels") or path.count("/") == 1:
        assert init("set/images other", clean=False).names == ["cat", "dog"]


def test_rows_that_check_would_warn_of_are_mended_in_a_copy(init, photo):
    for number in range(30):
        photo(f"set/{number}.jpg", ROW)
    photo("set/a.jpg", f"{ROW}{ROW}0 .5 .5 0 .1\n0 1.05 .5 .3 .2\n")
    photo("set/b.jpg", f"{ROW}0 .5 .5\n")
    made = init()
    assert made.boxes("a") == [("class0", 70, 30, 130, 70), ("class0", 180, 40, 200, 60)]
    assert "b" in made.stems[0] and "b.txt:2" in made.said
    assert len(list(Path("set/converted").glob("*.txt"))) == 2


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a.txt": "", "b.txt": "\n"}, "all 2 images are empty"),
        ({"_annotations.csv": "filename,xmin"}, "gave no labels:\n  set/_annotations.csv"),
        ({"a.txt": "0 10 20 30 40"}, "a.txt:1: `0 10 20 30 40` is no YOLO row"),
        ({"a.txt": ROW, "b.txt": ROW, "data.yaml": "a: b\nnames: [a"}, "not valid YAML"),
    ],
)
def test_refusals_name_the_cause(darknetpy, photo, put, files, cause):
    for stem in "ab":
        photo(f"set/{stem}.jpg")
    for name, text in files.items():
        put(f"set/{name}", text)
    assert cause in darknetpy("init set", status=1)
