"""`label` and `-save_labels`, and the way of their guesses back into a project."""

import json
import re
import shutil
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree
from zipfile import ZipFile

import cv2
import pytest
from PIL import Image

from darknetpy import DarknetError, Detector
from darknetpy.api.labelling import label
from darknetpy.data.sets.dataset import load_validation_set


@pytest.fixture
def new(scene):
    scene("new/sure.png", red=[(1, 2)])
    scene("new/empty.png")
    scene("new/two classes.png", red=[(1, 2)], blue=[(1, 2)])
    scene("new/faint.png", red=[(0, 0)], level=130)


@pytest.fixture
def old(scene, put):
    """A project's images, labelled by a person, whose classes are in another order."""
    put("old/classes.txt", "blue\nred\n")
    for number in range(6):
        scene(f"old/{number}.png", rows=f"{number % 2} .5 .5 .3 .3\n")


def unpacked(path, folder="unpacked"):
    with ZipFile(path) as archive:
        archive.extractall(folder)
    return ElementTree.parse(f"{folder}/annotations.xml")


def test_the_zip_has_clipped_boxes_for_both_tools(darknetpy, spots, new):
    said = darknetpy(f"label {spots('16,16')} new out.zip -names spots.names")
    order = ["empty.png", "two classes.png", "faint.png", "sure.png"]
    images = unpacked("out.zip").findall("image")
    assert [image.get("name") for image in images] == order
    assert re.findall(r"(?m)^ +(?:none|\d+%)  (.*)$", said) == order
    assert [image.get("id") for image in images] == ["0", "3", "1", "2"]
    assert [len(image) for image in images] == [0, 1, 1, 1]
    assert images[2][0].attrib == {
        "label": "red", "source": "auto", "occluded": "0", "z_order": "0",
        "xtl": "0.00", "ytl": "0.00", "xbr": "48.00", "ybr": "24.00",
    }  # fmt: skip
    assert Path("unpacked/images/sure.png").read_bytes() == Path("new/sure.png").read_bytes()
    assert [path.name for path in Path("unpacked").rglob("*.xml")] == ["annotations.xml"]

    tasks = json.loads(Path("unpacked/label-studio/tasks.json").read_text())
    assert [unquote(task["data"]["image"].rpartition("/")[2]) for task in tasks] == order
    (prediction,) = tasks[2]["predictions"]
    assert "annotations" not in tasks[2] and 0.25 < prediction["score"] < 0.5
    assert prediction["result"][0]["value"] == {
        "x": 0, "y": 0, "width": 37.5, "height": 37.5, "rotation": 0, "rectanglelabels": ["red"],
    }  # fmt: skip
    assert prediction["model_version"] == "spots.weights"
    interface = ElementTree.parse("unpacked/label-studio/interface.txt")
    assert [tag.get("value") for tag in interface.iter("Label")] == ["red", "blue"]


def test_odd_images_and_names_stay_what_they_are(spots, scene, put):
    scene("new/a/same.png", red=[(1, 2)]), scene("new/b/same.webp"), put("new/broken.jpg", "no")
    exif = Image.Exif()
    exif[0x112] = 6
    Image.open("new/a/same.png").transpose(Image.ROTATE_90).save("new/turned.png", exif=exif)
    detector = Detector(*spots().split(), ['<r&"d>', "blue"])
    assert sorted(label(detector, "new", "out.zip").images) == [
        "b_same.png",
        "same.png",
        "turned.png",
    ]
    assert {box.get("label") for box in unpacked("out.zip").iter("box")} == {'<r&"d>'}
    turned = Image.open("unpacked/images/turned.png")
    assert turned.size == (128, 64) and not turned.getexif()


def test_a_video_gives_a_frame_a_second(darknetpy, init, spots, scene):
    writer = cv2.VideoWriter("gate.avi", cv2.VideoWriter.fourcc(*"MJPG"), 5, (128, 64))
    for number in range(12):
        writer.write(cv2.imread(scene(f"{number}.png", red=[(number % 4, 1)])))
    writer.release()
    darknetpy(f"label {spots()} gate.avi out.zip -names spots.names")
    images = sorted(unpacked("out.zip").findall("image"), key=lambda image: image.get("name"))
    assert [(x.get("name"), x.get("id"), x[0].get("xtl")) for x in images] == [
        (f"gate_frame_{frame:06}.jpg", str(frame), f"{frame % 4 * 32}.00") for frame in (0, 5, 10)
    ]
    assert "6 images" in darknetpy(f"label {spots()} gate.avi out.zip -names spots.names -every 2")
    with HTTPServer(("127.0.0.1", 0), SimpleHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            address = f"http://127.0.0.1:{server.server_port}/gate.avi?password=secret.1"
            written = label(Detector(*spots().split()), address, "out.zip")
        finally:
            server.shutdown()
    assert min(written.images) == "gate_frame_000000.jpg"


def test_the_best_threshold_comes_from_the_record(darknetpy, spots, new):
    said = darknetpy(f"label {spots()} new out.zip -thresh best", status=1)
    assert "no best threshold is recorded" in said


def test_only_its_own_zip_is_replaced(darknetpy, spots, new):
    shutil.make_archive("export", "zip", "new")
    before = Path("export.zip").read_bytes()
    assert "did not write this file" in darknetpy(f"label {spots()} new export.zip", status=1)
    assert "ends with .zip" in darknetpy(f"label {spots()} new out.json", status=1)
    assert Path("export.zip").read_bytes() == before


def test_guesses_alone_are_never_scored(darknetpy, init, spots, new):
    darknetpy(f"label {spots('16,16')} new out.zip -names spots.names")
    made = init("out.zip")
    assert set(made.sides.values()) == {"train"} and "-map" not in made.command
    assert made.boxes["faint"] == ["red"] and made.boxes["empty"] == []


def test_a_guess_is_scored_on_only_once_it_is_edited(darknetpy, init, spots, new, old):
    darknetpy(f"label {spots()} new out.zip -names spots.names")
    document = unpacked("out.zip")
    for box in document.iter("box"):  # As CVAT gives them back, without our other files.
        box.set("source", "file")
    document.find("image[@name='sure.png']/box").set("xbr", "70")
    shutil.copytree("unpacked/images", "export/images")
    document.write("export/annotations.xml")
    first = init("old project")
    second = init("export project -valid_share 1")
    assert second.on("valid") == sorted([*first.on("valid"), "sure"]) and len(second.sides) == 10
    assert second.names == ["blue", "red"] and second.boxes["faint"] == ["red"]


def test_guesses_never_outrank_a_person(darknetpy, init, spots, old, scene, voc):
    first = init("old project")
    assert "All of these images have labels" in darknetpy(
        f"label {spots()} old all.zip -names spots.names"
    )
    assert init("all.zip project")[1:4] == first[1:4]
    scene("old/new.png", red=[(1, 2)])
    assert "6 images with labels left out" in darknetpy(
        f"label {spots()} old one.zip -names spots.names"
    )


def test_saved_labels_are_clipped_and_end_with_those_to_look_at(darknetpy, spots, new):
    said = darknetpy(f"detector test spots.data {spots('16,16')} new -save_labels")
    assert "4 images: 1 empty, and 2 unsure" in said
    listed = ["new/empty.png", "new/two classes.png", "new/faint.png"]
    assert re.findall(r"(?m)^  (?:empty|unsure): (.*)$", said) == listed
    assert Path("unsure.list").read_text().splitlines() == listed
    assert Path("new/faint.txt").read_text() == "0 0.1875 0.1875 0.3750 0.3750\n"


def test_saved_labels_replace_only_guesses(darknetpy, init, spots, scene, old, put):
    for stem in ("guessed", "corrected", "drawn"):
        scene(f"old/{stem}.png", red=[(1, 2)])
    corners = "<xmin>1</xmin><ymin>1</ymin><xmax>30</xmax><ymax>30</ymax>"
    xml = f"<annotation><object><name>blue</name><bndbox>{corners}</bndbox></object></annotation>"
    put("old/drawn.xml", xml)
    line = "detector test spots.data {} old -save_labels"
    assert "a person made for 7 images are kept" in darknetpy(line.format(spots()))
    assert Path("old/guessed.txt").read_text() == "1 0.3750 0.6250 0.2500 0.2500\n"
    assert not Path("old/drawn.txt").exists() and Path("old/1.txt").read_text() == "1 .5 .5 .3 .3\n"
    put("old/corrected.txt", "0 0.3750 0.6250 0.2500 0.2500\n")
    darknetpy(line.format(spots("4,4")))
    assert Path("old/guessed.txt").read_text() == "1 0.3750 0.6250 0.1250 0.1250\n"
    assert Path("old/corrected.txt").read_text().startswith("0 0.3750 0.6250 0.2500")

    made = init("old project -valid_share 1")
    assert made.sides["guessed"] == "train" and len(made.on("valid")) >= 7
    assert [made.boxes[x] for x in ("guessed", "corrected", "drawn")] == [
        ["red"],
        ["blue"],
        ["blue"],
    ]
    with pytest.raises(DarknetError, match="1 image are a model's unedited guesses"):
        load_validation_set(put("list.txt", "old/1.png\nold/guessed.png"), 2)
    put("old/guessed.xml", xml)
    assert init("old project").boxes["guessed"] == ["blue"]


def test_saved_labels_need_their_class_in_the_folders_list(darknetpy, spots, scene, put):
    scene("new/a.png", red=[(1, 2)]), put("new/classes.txt", "helmet\n")
    said = darknetpy(f"detector test spots.data {spots()} new -save_labels", status=1)
    assert "'red', which this list lacks" in said and not Path("new/a.txt").exists()


@pytest.mark.parametrize(
    ("images", "path", "content"),
    [
        ("set", "set/obj.names", "blue\nred\n"),
        ("set", "set/_darknet.labels", "blue\nred\n"),
        ("set/obj_train_data", "set/obj.names", "blue\nred\n"),
        ("set/train/images", "set/data.yaml", "names: [blue, red]\n"),
        ("set/a/b/c", "set/classes.txt", "blue\nred\n"),
    ],
)
def test_saved_labels_follow_any_list_that_init_reads(
    darknetpy, init, spots, scene, put, images, path, content
):
    put(path, content), scene(f"{images}/new.png", red=[(1, 2)])
    for number in range(4):
        scene(f"{images}/{number}.png", rows=f"{number % 2} .5 .5 .3 .3\n")
    darknetpy(f"detector test spots.data {spots()} {images} -save_labels")
    assert [x.read_text()[:2] for x in Path("set").rglob("new.txt")] == ["1 "]
    made = init("set project")
    assert (made.boxes["new"], made.boxes["0"]) == (["red"], ["blue"])


@pytest.mark.parametrize("lists", [["other.names"], ["new/voc.names", "new/coco.names"]])
def test_saved_labels_ignore_other_sets_lists(darknetpy, spots, scene, put, lists):
    scene("set/new/a.png", red=[(1, 2)])
    for name in lists:
        put(f"set/{name}", f"{Path(name).stem}\n")
    darknetpy(f"detector test spots.data {spots()} set/new -save_labels")
    assert Path("set/new/a.txt").read_text().startswith("0 ")
