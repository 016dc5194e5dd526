"""What detection and scoring write, and what they must leave alone."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

import darknetpy
from darknetpy.errors import DarknetError
from darknetpy.formats.names import read_names


@pytest.fixture
def project(spots, scene):
    scene("a.png", red=[(1, 2)], blue=[(3, 0)])
    Path("a.txt").write_text("0 .375 .625 .25 .25\n1 .875 .125 .25 .25\n")
    Path("list.txt").write_text("a.png\n")
    return spots


def read_csv(path):
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(
    "victim", ["spots.weights", "other.backup", "spots.cfg", "obj.data", "classes.txt", "list.txt",
               "a.txt", "a.png", "link.json"],
)  # fmt: skip
def test_no_output_replaces_a_file_of_the_project(cli, project, victim):
    Path("obj.names").rename("classes.txt")
    Path("obj.data").write_text("names = classes.txt\nvalid = list.txt\n")
    Path("other.backup").write_bytes(Path("spots.weights").read_bytes())
    Path("link.json").symlink_to("other.backup")
    before = Path(victim).read_bytes()
    for line in (f"detector map {project}", f"detector test {project} a.png"):
        assert victim in cli(f"{line} -out {victim}", status=1).err
    assert Path(victim).read_bytes() == before


@pytest.mark.parametrize("name", ["out.json", "out.csv"])
def test_an_earlier_result_is_replaced(cli, project, name):
    for line in [f"detector map {project}", f"detector test {project} a.png"] * 2:
        cli(f"{line} -out {name}")
    assert "a.png" in Path(name).read_text()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("_annotations.csv", "filename,width,height,class,xmin,ymin,xmax,ymax\n"),
        ("studio.json", '[{"id": 1, "annotations": []}]'),
        ("via.json", '{"a.png123": {"filename": "a.png", "regions": []}}'),
        ("labelme.json", '{\n  "version": "5.2.1",\n  "flags": {}}'),
        ("bdd.json", '[{"name": "a.jpg", "labels": []}]'),
        (".darknetpy-project.json", '{"version": 2, "folder": "/pets"}'),
        ("classes.txt", "cat\ndog\n"),
    ],
)
def test_annotations_are_no_earlier_result(cli, project, name, content):
    Path(name).write_text(content)
    assert "not overwritten" in cli(f"detector test {project} a.png -out {name}", status=1).err
    assert Path(name).read_text() == content


@pytest.mark.parametrize(
    "content",
    [
        "",
        "[\n",
        "[\n\n]",
        '[\n{\n "frame_id":1, \n "filename":"C:\\a.jpg", \n "objects": [ \n',
        '{"frame_id": 1, "objects": []}\n',
        '[\n{"image_id":42, "category_id":1, "bbox":[1.0, 2.0, 3.0, 4.0], "score":0.5},\n',
        '[\n\t{\n\t\t"name":"a",\n\t\t"category":"car",\n\t\t"bbox":[1, 2, 3, 4],\n\t\t"score":1',
    ],
)
def test_results_that_are_empty_cut_short_or_darknets_are_replaced(cli, project, content):
    Path("out.json").write_text(content)
    cli(f"detector test {project} a.png -out out.json")
    assert json.loads(Path("out.json").read_text())[0]["filename"] == "a.png"


@pytest.mark.parametrize("kind", ["coco", "bdd"])
def test_valid_replaces_its_own_results(cli, project, kind):
    Path("obj.data").write_text(f"names = obj.names\nvalid = list.txt\neval = {kind}\n")
    for _ in range(2):
        cli(f"detector valid {project}")
    assert json.loads(Path(f"results/{kind}_results.json").read_text())


def test_csv_keeps_names_as_text(cli, project, scene):
    Path("obj.names").write_text('=1+1\n007, "x"\n')
    scene("b.png", blue=[(0, 0)])
    cli(f"detector test {project} a.png b.png -out found.csv")
    rows = sorted(tuple(row.values()) for row in read_csv("found.csv"))
    assert rows == [
        ("a.png", "0", "'=1+1", "1.0", "32.0", "32.0", "64.0", "48.0"),
        ("a.png", "1", '007, "x"', "1.0", "96.0", "0.0", "128.0", "16.0"),
        ("b.png", "1", '007, "x"', "1.0", "0.0", "0.0", "32.0", "16.0"),
    ]
    cli(f"detector map {project} -out map.csv")
    scores = [(row["name"], row["ap"]) for row in read_csv("map.csv")]
    assert scores == [("'=1+1", "1.0"), ('007, "x"', "1.0")]


def test_jsonl_answers_every_path_and_writes_no_file(cli, project):
    before = set(Path().iterdir())
    output = cli(f"detector test {project} -jsonl", stdin=b"a.png\ngone.png\na.txt\n", status=1)
    frames = list(map(json.loads, output.out.splitlines()))
    answers = [(frame["filename"], len(frame["objects"]), "error" in frame) for frame in frames]
    assert answers == [("a.png", 2, False), ("gone.png", 0, True), ("a.txt", 0, True)]
    assert set(Path().iterdir()) == before


@pytest.mark.parametrize("command", ["test", "map", "valid", "recall"])
def test_a_run_without_weights_is_refused(cli, project, command):
    assert "no weights" in cli(f"detector {command} obj.data spots.cfg", status=1).err


def test_set_refuses_a_key_that_nothing_reads(cli, project):
    assert "Did you mean width?" in cli(f"detector map {project} -set widht=64", status=1).err
    assert "cannot change 'classes'" in cli(f"detector map {project} -set classes=3", status=1).err


def test_more_names_than_classes_are_refused(cli, project):
    Path("obj.names").write_text("green\nred\nblue\n")
    assert "3 names, but expected 2" in cli(f"detector test {project} a.png", status=1).err


def test_imagenets_whole_list_names_its_first_thousand_classes(cli):
    Path("all.list").write_text("".join(f"n{number}\n" for number in range(21_842)))
    assert read_names("all.list", 1000)[-1] == "n999"


def test_a_list_in_the_place_of_the_image_is_called_that(cli, project):
    assert "< list.txt" in cli(f"detector test {project} list.txt", status=1).err
    with pytest.raises(DarknetError, match="list of images"):
        darknetpy.Detector("spots.cfg", "spots.weights", device="cpu").detect("list.txt")


def test_split_scores_another_list_and_the_mean_leaves_out_absent_classes(cli, project, scene):
    scene("t.png", red=[(0, 0)])
    Path("t.txt").write_text("0 .125 .125 .25 .25\n")
    Path("test.txt").write_text("t.png\n")
    assert "'test' is missing" in cli(f"detector map {project} -split test", status=1).err
    Path("obj.data").write_text("names = obj.names\nvalid = list.txt\ntest = test.txt\n")
    assert "Only" not in cli(f"detector map {project}").out
    said = cli(f"detector map {project} -split test").out
    assert "(mAP@0.50) = 0.500000" in said and "The mean over those is 1.000000" in said


@pytest.mark.parametrize(
    ("labels", "ignored", "truths", "false_positives"),
    [
        ("", "", 1, 1),
        ("0 .125 .125 .25 .25", "0 .125 .125 .25 .25", 1, 0),  # difficult, and found
        ("0 .9 .9 .1 .1", "0 .9 .9 .1 .1", 1, 1),  # difficult, and missed
        ("", "-1 .25 .25 .5 .5", 1, 0),  # a region of any class
        ("", "1 .25 .25 .5 .5", 1, 1),  # a crowd of the other class
        ("", "-1 .05 .25 .1 .5", 1, 1),  # with less than half of the box inside
        ("", "-1 .5 .5 1 1", 1, 0),  # a truth inside a region still counts
    ],
)
def test_ignored_rows_count_neither_way(project, scene, labels, ignored, truths, false_positives):
    scene("a.png", red=[(0, 0), (1, 2)])
    Path("a.txt").write_text(f"0 .375 .625 .25 .25\n{labels}")
    Path("a.ignore").write_text(ignored)
    scores = darknetpy.evaluate("obj.data", "spots.cfg", "spots.weights", device="cpu", coco=True)
    red = scores.classes[0]
    assert (red.truths, red.true_positives, red.false_positives) == (truths, 1, false_positives)
    if not false_positives:
        assert (red.ap, scores.best_f1, scores.coco["AP50"]) == pytest.approx((1, 1, 1))


def test_detections_keep_the_picture_that_they_were_found_in(project, scene):
    detector = darknetpy.Detector("spots.cfg", "spots.weights", device="cpu")

    def camera():
        for column in range(3):
            scene("frame.png", red=[(column, 0)])
            yield "frame.png"

    frames = [detector.detect(path) for path in camera()] + detector.detect(camera())
    for column, found in zip([0, 1, 2] * 2, frames, strict=True):
        picture = scene(red=[(column, 0)])[..., ::-1]
        assert np.array_equal(found[:0].draw(), picture)
        assert np.array_equal(*found.crops(), picture[:16, 32 * column :][:, :32])


def test_a_folder_gives_rows_for_a_data_frame(project, scene):
    scene("photos/1.png", blue=[(0, 1)])
    scene("photos/more/2.png")
    detector = darknetpy.Detector("spots.cfg", "spots.weights", "obj.names", "cpu")
    first, second = detector.detect("photos")
    assert (second.path, second.to_rows()) == (Path("photos/more/2.png").absolute(), [])
    assert first.to_rows() == [
        {"filename": str(first.path), "class_id": 1, "name": "blue", "score": 1.0}
        | {"x1": 0, "y1": 16, "x2": 32, "y2": 32}
    ]
