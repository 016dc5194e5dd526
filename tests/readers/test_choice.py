"""Which images are taken, which are backgrounds, and whose labels count."""

import zipfile

import pytest
from PIL import Image
from readers.objects import CAT, CAT_BOX, DOG, DOG_BOX, coco, voc

from darknetpy.data.sets.annotations.guesses import GUESSES_FILE, guesses_json
from darknetpy.paths import cache_folder

ROW = f"0 {CAT_BOX}"
GUESS = ("cat", 0.35, 0.35, 0.5, 0.5)


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DARKNETPY_CACHE", str(tmp_path / "cache"))


@pytest.mark.parametrize("text", ["", "\n", "20240117", "A cat on a mat.", "12 34 56 78", "\0\1\2"])
def test_an_unrelated_text_neither_blocks_nor_replaces_an_annotation(read, photos, put, text):
    photos("a", "ocr/b")
    put("a.xml", voc(CAT))
    put("a.txt", text)
    put("ocr/b.txt", text)
    assert read().boxes == {"a": [CAT]} | ({} if text.strip() else {"b": []})


def test_recognised_text_with_its_corners_does_not_replace_an_annotation(read, photos, put):
    photos("images/a")
    put("Annotations/a.xml", voc(CAT))
    put("images/a.txt", "5,5,90,5,90,20,5,20,INVOICE")
    assert read().boxes == {"a": [CAT]}


def test_an_empty_or_unrelated_text_does_not_hide_the_label_file(read, photos, put):
    photos("images/a", "images/b")
    for stem, text in (("a", ""), ("b", "A caption.")):
        put(f"images/{stem}.txt", text)
        put(f"labels/{stem}.txt", ROW)
    found = read(["cat"])
    assert found.boxes == {"a": [CAT], "b": [CAT]} and not found.images["a"].label_file


def test_an_image_whose_objects_were_all_skipped_is_no_background(read, photos, put):
    photos("a", "point", "flat", "dog", "empty")
    put("a.xml", voc(CAT, CAT[:1] + DOG[1:]))
    put("point.json", {"shapes": [{"label": "cat", "shape_type": "point", "points": [[1, 1]]}]})
    put("point.txt", "")
    put("flat.xml", voc(("cat", 5, 5, 5, 9)))
    put("dog.xml", voc(DOG))
    put("empty.xml", voc())
    found = read(["cat"])
    assert list(found.images) == ["a", "empty"] and "3 images left out, since all" in found.said


def test_a_data_yaml_has_backgrounds_and_leaves_images_out(read, photos, put):
    photos(*(f"images/{x}" for x in ("train/a", "train/none", "val/b", "test/c", "rejected/d")))
    for name in ("train/a", "val/b", "rejected/d"):
        put(f"labels/{name}.txt", ROW)
    put("data.yaml", "train: images/train\nval: images/val\ntest: images/test\nnames: [cat]")
    found = read()
    assert found.boxes == {"a": [CAT], "none": [], "b": [CAT]}
    assert found.sides == {"a": "train", "none": "train", "b": "val"}


def test_without_a_data_yaml_only_a_folders_name_makes_backgrounds(read, photos, put):
    photos("a", "b", "negatives/c")
    put("a.txt", ROW)
    assert read(["cat"]).boxes == {"a": [CAT], "c": []}


def test_two_photos_with_one_label_file(read, photos, put):
    photos("a", "b.jpg", "b.png", "images/c", "masks/c.png")
    Image.open(put("a.txt", ROW).with_suffix(".jpg")).save("set/a.png")
    put("b.txt", ROW)
    put("labels/c.txt", ROW)
    put("data.yaml", "train: .")  # The others must not become its backgrounds.
    found = read(["cat"])
    assert [image.path.name for image in found.images.values()] == ["a.jpg", "c.jpg"]
    assert "b.jpg and b.png share b.txt" in found.said


def test_label_studios_uploads_are_matched_with_the_original_photos(read, photos, put):
    photos("images/shed (1)", "images/yard 2", "images/twice")
    for name in ("c81e728d-shed_1", "cfcd2084-yard_2", "0a1b2c3d-twice"):
        put(f"labels/{name}.txt", ROW)
    put("labels/99887766-twice.txt", f"0 {DOG_BOX}")
    assert read(["cat"]).boxes == {"shed (1)": [CAT], "yard 2": [CAT]}


def test_a_missing_image_is_not_another_sets_namesake(read, photos, put):
    photos("one/a", "one/b", "two/c", "two/d")
    put("one/all.json", coco({"a": [CAT], "b": [CAT], "c": [CAT]}))
    put("two/d.xml", voc(DOG))
    assert read().boxes == {"a": [CAT], "b": [CAT], "d": [DOG]}


def test_annotations_that_disagree(read, refusal, photos, put):
    photos("a")
    put("a.xml", voc(("cat", 21, 11, 121, 61)))
    put("all.json", coco({"a": [CAT, DOG]}))
    put("backup/a.xml", voc(("cat", *DOG[1:])))
    assert read().boxes == {"a": [CAT, DOG]}
    put("a.xml", voc(("fox", *CAT[1:])))
    assert "annotated twice, differently" in refusal()


def test_votts_lists_for_each_class_state_the_split(read, photos, put):
    for stem in "abc":
        photos(f"JPEGImages/{stem}")
        put(f"Annotations/{stem}.xml", voc(CAT))
    put("ImageSets/Main/cat_train.txt", "a.jpg 1")
    put("ImageSets/Main/cat_val.txt", "b  1\nc.jpg -1")
    assert read().sides == {"a": "train", "b": "val", "c": "val"}


def guessed(found):
    return [stem for stem, image in found.images.items() if image.guessed]


def test_saved_guesses_never_outrank_a_person_and_count_once_edited(read, photos, put):
    photos("a", "b", "c")
    put("a.xml", voc(DOG))
    for stem, box in zip("abc", (CAT_BOX, CAT_BOX, DOG_BOX), strict=True):
        put(f"{stem}.txt", f"1 {box}")
    put(GUESSES_FILE, guesses_json("net", {f"{x}.jpg": [GUESS] for x in "abc"}, ["ant", "cat"]))
    found = read()
    assert found.boxes == {"a": [DOG], "b": [CAT], "c": [("cat", *DOG[1:])]}
    assert guessed(found) == ["b"]


def test_guesses_are_known_after_a_trip_through_a_tool(read, photos, put):
    def remember(name, images):
        (cache_folder() / "guesses").mkdir(parents=True, exist_ok=True)
        (cache_folder() / "guesses" / name).write_text(guesses_json("net", images))

    photos("a", "b", "c", "d")
    put("all.json", coco({"a": [("cat", 20.4, 10, 120, 60)], "b": [DOG], "c": [], "d": []}))
    remember("ours.json", {"a.jpg": [GUESS], "b.jpg": [GUESS], "c.jpg": []})
    remember("of other photos.json", {"b.jpg": [GUESS], "d.jpg": []})
    assert guessed(read()) == ["a", "c"]


def test_a_zip_of_guesses_in_the_folder(read, photos, put):
    photos("a", "b", "../new")
    put("a.xml", voc(DOG))
    shape = '<box label="cat" source="auto" xtl="20" ytl="10" xbr="120" ybr="60"/>'
    files = {
        "a.jpg": "set/a.jpg",
        "b.jpg": "set/b.jpg",
        "copy.jpg": "set/a.jpg",
        "new.jpg": "new.jpg",
    }
    with zipfile.ZipFile(archive := put("guesses.zip", b""), "w") as file:
        for name, source in files.items():
            file.write(source, f"images/{name}")
        images = "".join(f'<image name="{name}">{shape}</image>' for name in files)
        file.writestr("annotations.xml", f"<annotations>{images}</annotations>")
        file.writestr(GUESSES_FILE, guesses_json("net", dict.fromkeys(files, (GUESS,))))
    found = read()
    assert found.boxes == {"a": [DOG], "b": [CAT], "new": [CAT]} and guessed(found) == ["b", "new"]
    assert [image.embedded for image in found.images.values()] == [False, False, True]
    assert found.images["b"].origins == (archive,)


def test_boxes_with_a_confidence_are_guesses_beside_a_persons(read, photos, put):
    photos("a", "b")
    put("a.txt", ROW)
    put("b.txt", f"0 {DOG_BOX} .93")
    assert guessed(read(["cat"])) == ["b"]
