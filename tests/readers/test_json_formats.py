"""The JSON of Label Studio, Create ML, VIA, Supervisely and COCO, and the encodings of XML."""

import base64
import csv
import io
import json
import math
import zlib

import cv2
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from readers.objects import BOTH, CAT, DOG, coco, voc

from darknetpy.data.sets.annotations.documents import read_annotations
from darknetpy.errors import DarknetError

SIZE = {"original_width": 200, "original_height": 100}


def per_cent(name, left, top, right, bottom):
    sizes = {"width": (right - left) / 2, "height": bottom - top}
    return {"x": left / 2, "y": top, **sizes, "rectanglelabels": [name]}


def task(stem, *values, key="annotations", **keys):
    results = [{**SIZE, "value": value} for value in values]
    return {
        "data": {"img": f"/data/upload/3/0a1b2c3d-{stem}.jpg"},
        key: [{"result": results, **keys}],
    }


def as_csv(rows):
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()


def created(stem, objects):
    listed = [
        {
            "label": name,
            "coordinates": {"x": (x + r) / 2, "y": (y + b) / 2, "width": r - x, "height": b - y},
        }
        for name, x, y, r, b in objects
    ]
    return {"image": f"{stem}.jpg", "annotations": listed}


def via_region(name, x, y, right, bottom, /, **more):
    shape = {"name": "rect", "x": x, "y": y, "width": right - x, "height": bottom - y}
    return {"shape_attributes": shape, "region_attributes": {"animal": name, **more}}


def via(regions=list):
    return {
        f"{stem}.jpg9": {"filename": f"{stem}.jpg", "regions": regions(via_region(*x) for x in own)}
        for stem, own in BOTH.items()
    }


def supervisely(*objects):
    return {"size": {"width": 200, "height": 100}, "tags": [], "objects": list(objects)}


def exterior(name, *box):
    return {
        "classTitle": name,
        "geometryType": "rectangle",
        "points": {"exterior": [box[:2], box[2:]]},
    }


SHORT = {stem: [SIZE | per_cent(*x) for x in own] for stem, own in BOTH.items()}
EXPORTS = {
    "Label Studio": {
        "all.json": [task(x, *(per_cent(*y) for y in own)) for x, own in BOTH.items()]
    },
    "JSON-MIN": {"all.json": [{"image": f"{x}.jpg", "label": own} for x, own in SHORT.items()]},
    "Label Studio's CSV": {
        "all.csv": as_csv(
            [("image", "label"), *((f"{x}.jpg", json.dumps(y)) for x, y in SHORT.items())]
        )
    },
    "Create ML by labelImg": {f"{x}.json": [created("old", own)] for x, own in BOTH.items()},
    "Create ML by Roboflow": {"_annotations.json": [created(*x) for x in BOTH.items()]},
    "VIA 1": {"via.json": via(lambda regions: dict(enumerate(regions)))},
    "VIA 2": {"via.json": via()},
    "VIA 2's project": {"via.json": {"_via_settings": {}, "_via_img_metadata": via()}},
    "VIA's CSV": {
        "via.csv": as_csv(
            [("filename", "region_shape_attributes", "region_attributes")]
            + [
                (f"{x}.jpg", *map(json.dumps, via_region(*y).values()))
                for x in BOTH
                for y in BOTH[x]
            ]
        )
    },
    "VIA 3": {
        "via.json": {
            "attribute": {"1": {"aname": "animal", "options": {"0": "cat", "1": "dog"}}},
            "file": {"1": {"fname": "a.jpg"}, "2": {"fname": "b.jpg"}},
            "view": {"7": {"fid_list": [1]}, "8": {"fid_list": ["2"]}},
            "metadata": {
                "p": {"vid": "7", "xy": [2, 20, 10, 100, 50], "av": {"1": "0"}},
                "q": {"vid": "7", "xy": [3, 170, 70, 20], "av": {"1": "1"}},
                "r": {"vid": "8", "xy": [7, 150, 50, 190, 60, 160, 90], "av": {"1": "1"}},
            },
        }
    },
    "Supervisely": {
        f"ann/{x}.jpg.json": supervisely(*(exterior(*y) for y in own)) for x, own in BOTH.items()
    },
    "COCO with `annotation`": {
        "all.json": json.dumps(coco(BOTH)).replace("annotations", "annotation")
    },
    "COCO with corners": {
        "all.json": coco({x: [(*y, {"bbox": y[1:]}) for y in own] for x, own in BOTH.items()})
    },
}


@pytest.mark.parametrize("tool", EXPORTS)
def test_each_tools_export_gives_the_same_boxes(read, photos, put, tool):
    photos("a", "b")
    for name, content in EXPORTS[tool].items():
        put(name, content)
    found = read()
    assert found.boxes == BOTH and "WARNING" not in found.said


def test_label_studios_shapes(read, photos, put):
    def bits(*pairs):
        text = "".join(f"{value:0{width}b}" for value, width in pairs)
        return list(int(text + "0" * (-len(text) % 8), 2).to_bytes(-(-len(text) // 8), "big"))

    runs = [
        (0, 10 * 200 + 20),
        (255, 30),
        (0, 180),
        (255, 40),
        (0, 20_000 - 2270 - 9000),
        (0, 9000),
    ]
    rle = bits(
        *[(80_000, 32), (7, 5), *[(15, 4)] * 4],
        *(x for value, pixels in runs for x in [(1, 1), (0, 2), (4 * pixels - 1, 16), (value, 8)]),
    )
    photos("a")
    document = task(
        "a",
        {
            "x": 50,
            "y": 20,
            "width": 20,
            "height": 10,
            "rotation": 90,
            "rectanglelabels": ["turned"],
        },
        {"points": [[10, 10], [30, 20], [20, 50]], "polygonlabels": ["polygon"]},
        {"x": 50, "y": 50, "radiusX": 10, "radiusY": 10, "rotation": 90, "ellipselabels": ["oval"]},
        {"format": "rle", "rle": rle, "brushlabels": ["brush"]},
        {"x": 5, "y": 5, "width": 0.3, "keypointlabels": ["nose"]},
        {"choices": ["night"]},
    )
    box = {"x": 10, "y": 10, "width": 50, "height": 50}
    document["annotations"][0]["result"] += [
        {"id": "k", **SIZE, "value": box},
        {"id": "k", **SIZE, "value": box | {"labels": ["cat"]}},
    ]
    put("all.json", [document])
    assert read().boxes["a"] == [
        *(("turned", 90, 20, 100, 60), ("polygon", 20, 10, 60, 50), ("oval", 90, 30, 110, 70)),
        *(("brush", 20, 10, 70, 12), CAT),
    ]


def test_label_studios_tasks_in_every_state(read, photos, put):
    photos("done", "empty", "skipped", "new", "guess", "my copy (2)")
    twice = task("done", per_cent(*DOG), updated_at="2024-01")
    twice["annotations"][:0] = task("done", per_cent(*CAT), updated_at="2024-02")["annotations"]
    tasks = [
        twice,
        task("empty"),
        task("skipped", was_cancelled=True),
        task("new") | {"annotations": []},
    ]
    put(
        "all.json",
        [
            *tasks,
            task("guess", per_cent(*CAT), key="predictions"),
            task("my_copy_2", per_cent(*DOG)),
        ],
    )
    found = read()
    assert found.boxes == {"done": [CAT], "empty": [], "guess": [CAT], "my copy (2)": [DOG]}
    assert [stem for stem, image in found.images.items() if image.guessed] == ["guess"]


def test_vias_class_is_one_attribute(read, refusal, photos, put):
    def export(*regions):
        put("via.json", {"a": {"filename": "a.jpg", "regions": list(regions)}})

    photos("a")
    export(via_region(*CAT, pose="sits"), via_region(*DOG, pose="runs"))
    assert "attributes animal, pose. Name the one that is the class" in refusal()
    assert read(columns="class=animal").boxes["a"] == [CAT, DOG]
    export(via_region("x", *CAT[1:], name="not_defined", type={"cat": True, "dog": False}))
    assert read().boxes["a"] == [CAT]
    export(*(via_region(*x) | {"region_attributes": {x[0]: "1"}} for x in (CAT, DOG)))
    assert read().boxes["a"] == [CAT, DOG]
    export(via_region(*CAT), via_region("not_defined", *DOG[1:]), via_region("dog", *DOG[1:]))
    assert "not_defined" not in (found := read()).names and "no class" in found.said
    oval = {"name": "ellipse", "cx": 50, "cy": 50, "rx": 30, "ry": 10, "theta": math.pi / 2}
    export({"shape_attributes": oval, "region_attributes": {}})
    assert read().boxes["a"] == [("object", 40, 20, 60, 80)]


def test_superviselys_masks_and_turned_boxes(read, photos, put):
    png = cv2.imencode(".png", np.ones((50, 100), np.uint8))[1].tobytes()
    bitmap = {"origin": [20, 10], "data": base64.b64encode(zlib.compress(png)).decode()}
    turned = {
        "geometryType": "oriented_bbox",
        "points": [[140, 50], [200, 90]],
        "angle": math.pi / 2,
    }
    mask = {"classTitle": "cat", "geometryType": "bitmap", "bitmap": bitmap}
    photos("ds0/img/a", "ds0/img/b")
    put("ds0/ann/a.jpg.json", supervisely(mask, {"classTitle": "dog", **turned}))
    put("ds0/ann/b.jpg.json", supervisely())
    assert read().boxes == {"a": [CAT, ("dog", 150, 40, 190, 100)], "b": []}


def test_an_unknown_region_of_label_studio_is_no_background(read, photos, put):
    photos("a", "b")
    put("all.json", [task("a", per_cent(*CAT)), task("b", {"bitmasklabels": ["cat"]})])
    assert read().boxes == {"a": [CAT]}


def test_cvats_rotation_in_voc_xml(read, photos, put):
    photos("a")
    turn = "<attributes><attribute><name>rotation</name><value>90</value></attribute></attributes>"
    put("a.xml", voc(("cat", 70, 40, 130, 60), inside=turn))
    assert read().boxes["a"] == [("cat", 90, 20, 110, 80)]


def test_cvats_masks_are_objects_and_cocos_crowds_are_not(read, photos, put):
    photos("a", "b")
    crowd = {"iscrowd": 1, "attributes": {}}
    put("all.json", coco({"a": [CAT, (*DOG, crowd)], "b": [DOG]}))
    found = read()
    assert found.boxes == {"a": [CAT], "b": [DOG]} and found.ignored("a") == [DOG]
    mask = {"iscrowd": 1, "attributes": {"occluded": False}}
    put("all.json", coco({"a": [CAT, (*DOG, mask)], "b": [(*DOG, mask)]}))
    assert read().boxes == BOTH


def test_each_cvat_video_has_its_own_size_and_its_empty_frames(read, photos, put):
    photos("frame_000000", "frame_000002", "cover")
    photos("frame_000001", size=(400, 200))
    tasks = tracks = ""
    for frame, width in enumerate((200, 400)):
        size = f"<width>{width}</width><height>{width // 2}</height>"
        tasks += f"<task><id>{frame}</id><original_size>{size}</original_size></task>"
        box = f'<box frame="{frame}" xtl="20" ytl="10" xbr="120" ybr="60"/>'
        tracks += f'<track label="cat" task_id="{frame}">{box}</track>'
    put(
        "annotations.xml", f"<annotations><meta><tasks>{tasks}</tasks></meta>{tracks}</annotations>"
    )
    assert read().boxes == {"frame_000000": [CAT], "frame_000001": [CAT], "frame_000002": []}


@pytest.mark.parametrize(
    ("name", "declared", "saved"),
    [
        ("猫", "GB2312", "gb2312"),  # These two bytes are valid UTF-8 too.
        ("żółć", "windows-1250", "cp1250"),
        ("犬", "Shift_JIS", "shift_jis"),
        ("żółć", "utf-8", "utf-16"),
        ("安全帽和反光背心", "utf-8", "gbk"),
    ],
)
def test_xml_in_any_encoding(read, photos, put, name, declared, saved):
    photos("a")
    put(
        "a.xml", f'<?xml version="1.0" encoding="{declared}"?>{voc((name, *CAT[1:]))}'.encode(saved)
    )
    assert read().names == [name]


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=2)
    ),
    max_leaves=4,
)
DOCUMENTS = [x for files in EXPORTS.values() for x in files.values() if not isinstance(x, str)]


@settings(suppress_health_check=list(HealthCheck), max_examples=300)
@given(value=JSON_VALUES, document=st.sampled_from(DOCUMENTS), data=st.data())
def test_any_value_anywhere_gives_boxes_or_a_message(put, value, document, data):
    holder = document = json.loads(json.dumps(document))
    while True:
        key = data.draw(
            st.sampled_from(list(holder if isinstance(holder, dict) else range(len(holder))))
        )
        if not (
            holder[key] and isinstance(holder[key], list | dict) and data.draw(st.integers(0, 5))
        ):
            break
        holder = holder[key]
    holder[key] = value
    path = put("a.json", document)
    try:
        file = read_annotations(path)
    except DarknetError as error:
        assert error.path == path
    else:
        for image in file.images if file else ():
            assert len(image.corners) == 4 * len(image.names) and np.isfinite(image.corners).all()
