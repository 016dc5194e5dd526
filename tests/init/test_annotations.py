"""`init` on VOC XML, COCO JSON, CVAT XML, LabelMe JSON and polygon rows."""

import base64
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from darknetpy.data.media.images import read_image
from darknetpy.data.sets.annotations.documents import read_annotations
from darknetpy.errors import DarknetError
from support import SHARED, needs_shared

CAT = ("cat", 20, 10, 120, 60)


def voc(*objects, name="", size=(200, 100), more=""):
    tags = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    body = "".join(
        f"<object><name>{label}</name><bndbox>{tags.format(*box)}</bndbox></object>\n"
        for label, *box in objects
    )
    sides = "<width>{}</width><height>{}</height>".format(*size)
    return f"<annotation><filename>{name}</filename><size>{sides}</size>\n{body}{more}</annotation>"


def coco(files, categories=((1, "cat"),), more=()):
    """Each file has the box of CAT in every category."""
    return {
        "images": [
            {"id": 10 * i, "file_name": name, "width": 200, "height": 100}
            for i, name in enumerate(files)
        ],
        "categories": [{"id": i, "name": name} for i, name in categories],
        "annotations": [
            *(
                {"image_id": 10 * i, "category_id": c, "bbox": [20 + 30 * place, 10, 100, 50]}
                for i in range(len(files))
                for place, (c, _) in enumerate(categories)
            ),
            *more,
        ],
    }


def labelme(*shapes, **keys):
    listed = [
        dict(zip(("label", "shape_type", "points", "group_id"), x, strict=False)) for x in shapes
    ]
    return json.dumps({"shapes": listed, "imageWidth": 200, "imageHeight": 100, **keys})


@pytest.fixture
def cats(photo, put):
    """Four images in set/, each with a cat in VOC XML."""
    for stem in "abcd":
        photo(f"set/{stem}.jpg")
        put(f"set/{stem}.xml", voc(CAT))


def test_voc_as_people_save_it(init, photo, put):
    for stem in "abcde":
        photo(f"set/{stem}.{'JPG' if stem == 'a' else 'webp'}")
    part = "<part><name>head</name><bndbox><xmin>1</xmin></bndbox></part><difficult>1</difficult>"
    put("set/a.xml", voc(CAT, name="b.webp").replace("<bndbox>", f"{part}<bndbox>", 1))
    put("set/b.xml", voc((" cat\n", "120,0", "60.0", 20, 10), size=(0, 0)).encode("utf-16"))
    put("set/c.XML", '\n<?xml version="1.0"?>' + voc(CAT).replace("on>", 'on xmlns="a">', 1))
    put("set/d.xml", voc())
    put("set/renamed.xml", voc(("cat", -9, 50, 203, 101), name=r"C:\photos\e.png"))
    made = init()
    assert [made.boxes(stem) for stem in "abcd"] == [[CAT], [CAT], [CAT], []]
    assert made.boxes("e") == [("cat", 0, 50, 200, 100)]
    assert "Converted Pascal VOC XML: 4 boxes in 5 images, 1 of them backgrounds" in made.said
    assert "Scoring will ignore 1 box" in made.said
    assert {path.suffix for path in made.train + made.valid} == {".JPG", ".jpg"}


def test_voc_outlines_and_a_code_page(init, put, cats):
    name = "<name>安全帽和反光背心</name>"
    outline = (
        "<polygon><x1>20</x1><y1>60</y1><x2>120</x2><y2>10</y2><x3>50</x3><y3>50</y3></polygon>"
    )
    turned = "<robndbox><cx>70</cx><cy>50</cy><w>60</w><h>20</h><angle>1.5708</angle></robndbox>"
    for stem, shape in (("a", outline), ("b", turned)):
        text = voc(more=f"<object>{name}{shape}</object>")
        put(f"set/{stem}.xml", f'<?xml version="1.0" encoding="GBK"?>{text}'.encode("gbk"))
    made = init(clean=False)
    assert made.boxes("a") == [(name[6:-7], *CAT[1:])]
    assert made.boxes("b") == [(name[6:-7], 60, 20, 80, 80)]


@pytest.mark.parametrize("folder", ["", "/VOC2007/JPEGImages", "/VOC2007/Annotations"])
def test_vocdevkit(init, photo, put, folder):
    for stem in "abcde":
        photo(f"kit/VOC2007/JPEGImages/{stem}.jpg")
        photo(f"kit/VOC2007/SegmentationClass/{stem}.png")
        put(f"kit/VOC2007/Annotations/{stem}.xml", voc(CAT))
    lists = {"train": "ab", "val": "cd", "trainval": "abcd", "test": "e", "cat_val": "a"}
    for name, stems in lists.items():
        put(f"kit/VOC2007/ImageSets/Main/{name}.txt", "\n".join(stems))
    put("kit/VOC2007/ImageSets/Segmentation/val.txt", "b")
    made = init(f"kit{folder} project")
    assert made.stems == [["a", "b"], ["c", "d"]] and made.boxes("c") == [CAT]
    assert "warning" not in made.said


def test_the_order_of_named_classes(init, put, cats):
    for stem in "abcd":
        put(f"set/{stem}.xml", voc(("dog", 0, 0, 30, 40), CAT))
    assert init("set one").names == ["cat", "dog"]
    put(
        "set/labelmap.txt",
        "# label:color_rgb:parts:actions\nbackground:0,0,0::\ndog:1,1,1::\ncat:::",
    )
    assert init("set two").names == ["dog", "cat"]
    put("only.names", "Cat\n")
    made = init("set three -names only.names")
    assert made.boxes("a") == [("Cat", *CAT[1:])]
    assert "4 boxes skipped, of classes that -names lacks.\n  dog: 4" in made.said


@pytest.mark.parametrize(
    ("size", "box", "remark"),
    [
        ((400, 200), (40, 20, 240, 120), "scaled to fit"),
        ((100, 200), CAT[1:], "the boxes fit the image"),
        ((200, 100), (0.1, 0.1, 0.6, 0.6), "taken as fractions"),
    ],
)
def test_a_stated_size_that_is_not_the_images(init, put, cats, size, box, remark):
    put("set/a.xml", voc(("cat", *box), size=size))
    made = init()
    assert made.boxes("a") == [CAT] and remark in made.said


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_drawn_before_exif_rotation(init, put, cats, orientation):
    pixels, exif = np.zeros((100, 200), np.uint8), Image.Exif()
    pixels[10:60, 20:120], exif[0x112] = 255, orientation
    Image.fromarray(pixels).save("set/a.jpg", exif=exif)
    rows, columns = np.nonzero(read_image("set/a.jpg")[..., 0] > 128)
    seen = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
    assert init(clean=False).boxes("a", (100, 200)) == [("cat", *seen)]


def test_faults_are_named_and_spoil_nothing_else(init, photo, put, cats):
    put("set/a.xml", voc(CAT, CAT, ("cat", 5, 5, 5, 9), ("cat", "x", 1, 2, 3), ("", 1, 1, 9, 9)))
    put("set/b.xml", voc(CAT)[:-20])
    put("set/gone.xml", voc(CAT, name="gone.jpg"))
    put("set/c.jpg", Path("set/c.jpg").read_bytes()[:700])
    put("set/pom.xml", "<project/>")
    made = init()
    assert made.boxes("a") == [CAT] and made.all_stems == ["a", "d"]
    for part in (
        *("3 faulty objects", "zero size", "'x' is not a number", "no class", "1 box skipped"),
        *("b.xml:2: this is not valid XML", "gone.jpg", "1 unreadable image"),
    ):
        assert part in made.said


def test_entities_are_not_expanded(darknetpy, init, put, cats):
    put("secret.txt", "hidden")
    for stem, value in (("a", f'SYSTEM "{Path("secret.txt").absolute()}"'), ("b", '"hidden"')):
        put(f"set/{stem}.xml", f"<!DOCTYPE a [<!ENTITY e {value}>]>" + voc(("&e;", 1, 1, 9, 9)))
    made = init()
    assert made.names == ["cat"] and made.said.count("declares entities") == 2


def test_no_name_leads_a_write_out_of_the_project(init, photo, put):
    names = ["../../a.jpg", "/tmp/b.jpg", "..\\c.jpg", "x/../../../d.jpg", "../../outside.jpg"]
    for stem in "abcd":
        photo(f"deep/set/{stem}.jpg")
    put("deep/set/all.json", json.dumps(coco(names, [(1, "../../cat\nbackup=/\0\ud800")])))
    before = set(Path().rglob("*"))
    made = init("deep/set deep/project")
    assert all(path.is_relative_to("deep/project") for path in set(Path().rglob("*")) - before)
    assert made.names == ["../../cat backup=/"] and len(made.train + made.valid) == 4


def test_cocos_own_layout(init, photo, put):
    categories = [(90, "ant"), (3, "zebra")]
    crowd = {"image_id": 0, "category_id": 3, "bbox": [0, 0, 9, 9], "iscrowd": 1}
    outline = {"image_id": "10", "category_id": 3.0, "segmentation": [[0, 70, 30, 99, 9, 80]]}
    for side, stems in (("train", "123"), ("val", "12")):
        files = [photo(f"set/images/{side}2017/{stem}.jpg").name for stem in stems]
        more = [crowd, outline] if side == "train" else []
        put(f"set/annotations/instances_{side}2017.json", json.dumps(coco(files, categories, more)))
        put(f"set/annotations/person_keypoints_{side}2017.json", json.dumps(coco(files)))
    made = init()
    assert made.names == ["zebra", "ant"] and made.stems == [["1", "2", "3"], ["1", "2"]]
    assert all(path.resolve().parent.name == "val2017" for path in made.valid)
    assert made._replace(valid=[]).boxes("2")[::2] == [("ant", *CAT[1:]), ("zebra", 0, 70, 30, 99)]
    assert "11 boxes in 5 images" in made.said and "Scoring will ignore 1 box" in made.said


def test_roboflows_coco_without_its_placeholder_class(init, photo, put):
    for side, class_id in (("train", 1), ("valid", 7), ("test", 1)):
        document = coco([photo(f"set/{side}/{i}.jpg").name for i in "01"], [(class_id, "cat")])
        document["categories"][0]["supercategory"] = "pets"
        document["categories"].insert(0, {"id": 0, "name": "pets", "supercategory": "none"})
        put(f"set/{side}/_annotations.coco.json", b"\xef\xbb\xbf" + json.dumps(document).encode())
    made = init()
    assert made.names == ["cat"]
    assert [path.parent.name for path in made.train + made.valid] == ["train"] * 2 + ["valid"] * 2


@pytest.mark.parametrize("folder", ["images", "train"])
def test_coco_files_state_the_split_of_one_folder(init, photo, put, folder):
    for stem in "abcd":
        photo(f"set/{folder}/my {stem}.jpg")
    uploads = [f"/data/upload/1/0a1b2c3d-my%20{stem}.jpg" for stem in "abcd"]  # Label Studio's
    for name, files in (("all", uploads), ("train", uploads[1:]), ("val", uploads[:1])):
        if name != "all" or folder == "images":
            put(f"set/{name}.json", json.dumps(coco(files)))
    assert init().stems == [["my b", "my c", "my d"], ["my a"]]


@pytest.mark.parametrize("listed", ["caf\u00e9", "cafe\u0301", None])
def test_an_accent_in_either_unicode_form_is_one_class(init, photo, put, listed):
    for stem, name in ("a", "caf\u00e9"), ("b", "cafe\u0301"):
        photo(f"set/{stem}.jpg")
        box = "<bndbox><xmin>1</xmin><ymin>2</ymin><xmax>9</xmax><ymax>8</ymax></bndbox>"
        put(
            f"set/{stem}.xml", f"<annotation><object><name>{name}</name>{box}</object></annotation>"
        )
    if listed:
        put("set/classes.txt", listed)
    made = init()
    assert [made.boxes(stem)[0][0] for stem in "ab"] == [listed or "caf\u00e9"] * 2


def test_names_in_another_spelling_are_matched_by_place(init, photo, put):
    files = [photo(f"set/{stem}.jpg").name for stem in "ab"]
    put("set/all.json", json.dumps(coco(files, [(1, "car"), (4, "motorcycle")])))
    put("own.names", "car\nmotorbike\n")
    assert [box[0] for box in init("set -names own.names").boxes("a")] == ["car", "motorbike"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: text[:-9], "all.json:1: this is not valid JSON"),
        (lambda text: text.replace('"id": 10', '"id": 0'), "two different `images` have the id 0"),
        (lambda text: text.replace(".jpg", "x.jpg"), "the annotations name are not here"),
        (lambda text: text.replace('"images"', '"pictures"'), "gave no labels:\n  set/all.json"),
        (lambda text: text.replace("100, 50]", "0, 0]"), "2 of 2 annotated objects are faulty"),
        (lambda _: '{"images": ' + "[" * 100_000, "nested too deeply"),
        (lambda _: "version https://git-lfs.github.com/spec/v1", "Git LFS"),
    ],
)
def test_a_bad_coco_file_is_refused(darknetpy, photo, put, change, cause):
    put("set/all.json", change(json.dumps(coco([photo(f"set/{x}.jpg").name for x in "ab"]))))
    assert cause in darknetpy("init set project", status=1) and not Path("project").exists()


def test_a_damaged_side_is_refused_unless_label_files_do_without_it(darknetpy, init, photo, put):
    for side in ("train", "valid"):
        text = json.dumps(coco([photo(f"set/{side}/{x}.jpg").name for x in "ab"]))
        put(f"set/{side}/_annotations.coco.json", text if side == "train" else text[:-9])
    assert "valid/_annotations.coco.json:1: this is not" in darknetpy("init set", status=1)
    for stem in "ab":
        put(f"set/valid/{stem}.txt", "0 .35 .35 .5 .5")
    put("set/classes.txt", "cat")
    assert "1 damaged annotation file skipped" in init().said


def test_cvat_for_images(init, photo, put):
    labels = "".join(
        f"<label><name>{name}</name><type>{kind}</type></label>"
        for name, kind in (("zebra", "any"), ("night", "tag"), ("cat", "rectangle"))
    )
    shapes = """<box label="cat" xtl="20" ytl="10" xbr="120" ybr="60"><attribute/></box>
        <box label="zebra" xtl="130" ytl="40" xbr="190" ybr="60" rotation="90"/>
        <polygon label="cat" points="0,70;30,99.5;9,80"/><tag label="night"/>
        <ellipse label="zebra" cx="60" cy="80" rx="20" ry="10"/>
        <mask label="cat" rle="1, 2" left="100" top="70" width="20" height="25"/>"""
    images = ""
    for subset, stem in (("Train", "a"), ("Train", "b"), ("Validation", "a")):
        photo(f"set/images/{subset}/{stem}.jpg")
        keys = f'name="{stem}.jpg" subset="{subset}" width="200" height="100"'
        images += f"<image {keys}>{shapes}</image>"
    meta = f"<meta><project><labels>{labels}</labels></project></meta>"
    put("set/annotations.xml", f"<annotations>{meta}{images}</annotations>")
    made = init()
    assert made.names == ["zebra", "cat"] and made.stems == [["a", "b"], ["a"]]
    assert made.boxes("b") == [
        *(CAT, ("zebra", 150, 20, 170, 80), ("cat", 0, 70, 30, 99.5)),
        *(("zebra", 40, 70, 80, 90), ("cat", 100, 70, 120, 95)),
    ]
    assert "Skipped: 3 tags" in made.said


def test_cvat_for_video(init, photo, put):
    box = '<box frame="{}" outside="{}" xtl="20" ytl="10" xbr="120" ybr="60"/>'
    for frame in range(3):
        photo(f"set/images/frame_{frame:06}.PNG")
    track = f'<track label="cat">{box.format(0, 0)}{box.format(1, 0)}{box.format(2, 1)}</track>'
    put("set/annotations.xml", f"<annotations>{track}</annotations>")
    made = init(clean=False)
    assert made.boxes("frame_000001") == [CAT] and made.boxes("frame_000002") == []


def test_labelme(init, photo, put):
    box = ("cat", "rectangle", [[120, 60], [20, 10]])
    pieces = [("cat", "polygon", [[x, 70], [x + 9, 90], [x, 80]], 1) for x in (0, 40)]
    others = [("cat", "circle", [[150, 50], [153, 54]]), ("cat", "point", [[1, 1]])]
    photo("set/photos/a.jpg")
    put("set/json/a.json", labelme(box, *pieces, *others, imagePath="..\\photos\\a.jpg"))
    content = photo("b.png").read_bytes()
    put("set/json/b.json", labelme(box, imageData=base64.b64encode(content).decode()))
    made = init()
    assert made.boxes("a") == [CAT, ("cat", 0, 70, 49, 90), ("cat", 145, 45, 155, 55)]
    assert made.boxes("b") == [CAT] and Path("set/converted/b.png").read_bytes() == content
    assert init()[:4] == made[:4]


def test_polygon_and_keypoint_rows(init, photo, put):
    for stem, row in zip(
        "abc", (".1 .1 .6 .3 .2 .6", ".35 .35 .5 .5", ".35 .35 .5 .5"), strict=True
    ):
        photo(f"set/images/{stem}.jpg")
        put(f"set/labels/{stem}.txt", f"0 {row}\n")
    put("set/data.yaml", "names: [cat]")
    made = init("set one")
    assert made.boxes("a") == made.boxes("b") == [CAT] and "1 polygon converted" in made.said
    put("set/labels/a.txt", "0 .35 .35 .5 .5 .2 .2 .3 .3")
    put("set/data.yaml", "names: [cat]\nkpt_shape: [2, 2]")
    assert init("set two").boxes("a") == [CAT]


def test_label_files_come_first_and_take_their_names_from_annotations(init, put, cats):
    for stem in "abcd":
        put(f"set/{stem}.xml", voc(CAT, ("dog", 150, 0, 200, 50)))
    for stem in "ab":
        put(f"set/{stem}.txt", "1 .35 .35 .5 .5\n0 .875 .25 .25 .5\n1 .1 .9 .1 .1")
    made = init()
    assert made.names == ["dog", "cat"] and made.boxes("c") == made.boxes("a")[:2]
    assert len(made.boxes("a")) == 3 and "used in place of" not in made.said
    put("set/a.txt", "1 .35 .35 .5 .5")
    assert "used in place of:\n  set/a.xml" in init("set other").said


def test_what_scoring_ignores_lies_beside_the_label_file(init, put, cats):
    difficult = voc(CAT, ("DontCare", 0, 0, 50, 50)).replace(
        "<bndbox>", "<difficult>1</difficult><bndbox>", 1
    )
    put("set/a.xml", difficult)
    assert init().boxes("a") == [CAT]
    assert Path("set/converted/a.ignore").read_text().splitlines() == [
        "-1 0.125000 0.250000 0.250000 0.500000",
        "0 0.350000 0.350000 0.500000 0.500000",
    ]
    assert not Path("set/converted/b.ignore").exists()


def test_a_converted_folder_of_version_1_is_no_source_and_stays_whole(init, put, cats):
    put("set/converted/.darknetpy-converted", f"1 {'0' * 64}\n")
    put("set/converted/a.txt", "0 0.100000 0.100000 0.100000 0.100000\n")
    Path("set/converted/a.jpg").symlink_to(Path("set/a.jpg").absolute())
    made = init("set project")
    assert made.all_stems == list("abcd") and made.boxes("a") == [CAT]


def test_a_disk_without_links_gets_copies(init, cats, monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(os, "symlink", refuse)
    monkeypatch.setattr(os, "link", refuse)
    assert init().boxes("a") == [CAT] and not Path("set/converted/a.jpg").is_symlink()


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=6,
)


@settings(suppress_health_check=list(HealthCheck), max_examples=300)
@given(value=JSON_VALUES, data=st.data())
def test_any_value_anywhere_gives_boxes_or_a_message(put, value, data):
    shape = ("cat", "circle", [[1, 2], [3, 4]], None)
    outline = {"image_id": 0, "category_id": 1, "segmentation": [[0, 7, 3, 9]], "iscrowd": 0}
    document = data.draw(
        st.sampled_from([0, 1]).map(
            lambda kind: json.loads(labelme(shape)) if kind else coco(["a"], more=[outline])
        )
    )
    holder = document
    while True:
        key = data.draw(
            st.sampled_from(list(holder if isinstance(holder, dict) else range(len(holder))))
        )
        if not isinstance(holder[key], list | dict) or not data.draw(st.integers(0, 4)):
            break
        holder = holder[key]
    holder[key] = value
    try:
        file = read_annotations(put("a.json", json.dumps(document)))
    except DarknetError as error:
        assert error.path == Path("a.json")
    else:
        for image in file.images if file else ():
            assert len(image.corners) == 4 * len(image.names) and np.isfinite(image.corners).all()


@needs_shared
def test_the_cards_in_voc_xml(init):
    shutil.copytree(SHARED / "data/wild/voc-cards", "set", copy_function=shutil.copyfile)
    made = init("set project", clean=False)
    names = (SHARED / "data/cards/obj.names").read_text().split()
    assert len(made.train + made.valid) == 6
    for image in made.train + made.valid:
        size = read_image(image).shape[1::-1]
        right = made._replace(
            names=names, train=[SHARED / f"data/cards/images/{image.stem}.jpg"], valid=[]
        )
        found, wanted = (one.boxes(image.stem, size) for one in (made, right))
        assert [box[0] for box in found] == [box[0] for box in wanted]
        np.testing.assert_allclose([x[1:] for x in found], [x[1:] for x in wanted], atol=1)


@needs_shared
def test_coco_minis_json_gives_its_label_files(init):
    source = SHARED / "data/coco-mini"
    Path("set").mkdir()
    for path in (*source.glob("val2017/*.jpg"), source / "instances_val2017.json"):
        Path("set", path.name).symlink_to(path)
    made = init(f"set project -names {source / 'coco.names'}", clean=False)
    assert len(made.train + made.valid) == 129 and "ignore 16 boxes" in made.said
    for image in made.train + made.valid:
        right = made._replace(train=[source / "val2017" / image.name], valid=[])
        found, wanted = (one.boxes(image.stem, (640, 640)) for one in (made, right))
        assert [box[0] for box in found] == [box[0] for box in wanted]
        np.testing.assert_allclose([x[1:] for x in found], [x[1:] for x in wanted], atol=0.11)
