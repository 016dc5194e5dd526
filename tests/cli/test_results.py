"""`detector valid`, `recall` and `calc_anchors`."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from darknetpy.data.sets.anchors import best_overlaps, find_anchors
from darknetpy.evaluation.results import coco_image_ids
from darknetpy.model.coco_classes import COCO_CATEGORY_IDS, COCO_NAMES
from support import SHARED, needs_shared


@pytest.fixture
def valid(cli, spots, scene):
    scene("cell.v2_7.png", red=[(1, 2)])
    scene("cell.v2_12.png", blue=[(3, 3)])
    Path("list.txt").write_text("cell.v2_7.png\ncell.v2_12.png\n")

    def run(kind, flags="", status=0):
        with open("obj.data", "a") as file:
            file.write(f"eval = {kind}\n")
        return cli(f"detector valid {spots} {flags}", status=status)

    return run


def results():
    found = (path for path in Path("results").rglob("*") if path.is_file())
    return {path.relative_to("results").as_posix(): path.read_text() for path in found}


def test_voc_counts_pixels_from_1_and_clips(valid):
    Path("obj.names").write_text("red\n../blue\n")
    valid("voc")
    assert results() == {
        "comp4_det_test_red.txt": "cell.v2_7 1.000000 33.000000 33.000000 65.000000 49.000000\n",
        "comp4_det_test_.._blue.txt": (
            "cell.v2_12 1.000000 97.000000 49.000000 128.000000 64.000000\n"
        ),
    }


def test_coco(valid):
    valid("coco", "-out mine")
    assert json.loads(results()["mine.json"]) == [
        {"image_id": 7, "category_id": 1, "bbox": [32, 32, 32, 16], "score": 1},
        {"image_id": 12, "category_id": 2, "bbox": [96, 48, 32, 16], "score": 1},
    ]


def test_bdd(valid):
    valid("bdd")
    first, _ = json.loads(results()["bdd_results.json"])
    assert first == {"name": "cell.v2_7", "category": "red", "bbox": [32, 32, 64, 48], "score": 1}


def test_imagenet(valid):
    valid("imagenet")
    lines = results()["imagenet-detection.txt"].splitlines()
    assert lines[1:] == ["2 2 1.000000 96.000000 48.000000 128.000000 64.000000"]


def test_kitti(valid):
    valid("kitti")
    assert len(results()) == 2
    assert results()["kitti_results/data/cell.v2_7.txt"] == (
        "red -1 -1 -10 32.000000 32.000000 64.000000 48.000000 "
        "-1 -1 -1 -1000 -1000 -1000 -10 1.000000\n"
    )


def test_no_detections_are_still_json(valid, scene):
    scene("blank.png")
    Path("list.txt").write_text("blank.png\nmissing.png\n")
    assert "over 5%" in valid("coco", status=1).err
    Path("list.txt").write_text("blank.png\n" * 20 + "missing.png\n")
    assert "missing.png" in valid("coco").err
    assert json.loads(results()["coco_results.json"]) == []


def test_an_unknown_format_is_refused_at_its_line(valid):
    assert "obj.data:4: eval = cocco is none of voc" in valid("cocco", status=1).err


def test_an_eval_that_darknet_lacks_too_gives_vocs_format(valid):
    assert "in voc's format" in valid("wider").err
    assert Path("results/comp4_det_test_red.txt").exists()


@pytest.mark.parametrize(
    ("names", "ids"),
    [
        ("000000000139 000000000285", [139, 285]),
        ("5_left 6_left", [5, 6]),
        ("COCO_val2014_000000000042 COCO_val2014_000000000073", [42, 73]),
        ("2007_000027 2007_000032", [27, 32]),
        ("left_5 right_5", [1, 2]),
        ("9 cat", [1, 2]),
    ],
)
def test_image_ids_tell_images_apart(names, ids):
    assert coco_image_ids([Path(f"{name}.jpg") for name in names.split()]) == ids


@needs_shared
def test_cocos_classes_are_those_of_its_annotations():
    folder = SHARED / "data/coco-mini"
    categories = json.loads((folder / "instances_val2017.json").read_text())["categories"]
    assert tuple(sorted(category["id"] for category in categories)) == COCO_CATEGORY_IDS
    assert tuple((folder / "coco.names").read_text().splitlines()) == COCO_NAMES


def test_recall_ignores_classes(cli, spots, scene):
    scene("a.png", red=[(1, 2), (0, 0)])
    Path("a.txt").write_text("1 .375 .625 .25 .25\n0 .875 .875 .25 .25\n")
    scene("b.png")
    Path("b.txt").write_text("0 .5 .5 .2 .2\n")
    Path("list.txt").write_text("a.png\nb.png\n")
    assert cli(f"detector recall {spots}").err.splitlines()[-2:] == [
        "    0     1     2\tRPs/Img: 2.00\tIOU: 50.00%\tRecall:50.00%",
        "    1     1     3\tRPs/Img: 1.00\tIOU: 33.33%\tRecall:33.33%",
    ]


def test_calc_anchors_writes_darknets_files(cli, spots, scene):
    scene("a.png")
    rows = ["2 .5 .5 .5 .8", "0 .5 .5 .09 .2", "0 .5 .5 .11 .2"]
    Path("a.txt").write_text("\n".join(rows))
    Path("list.txt").write_text("a.png\n")
    out, _ = cli("detector calcanchors obj.data -num_of_clusters 2 -width 200 -height 100 -show")
    assert Path("anchors.txt").read_text() == " 20, 20, 100, 80"
    assert Path("counters_per_class.txt").read_text() == "counters_per_class = 2, 0, 1"
    assert f" avg IoU = {100 * (1 + 18 / 20 + 20 / 22) / 3:.2f} % " in out
    cli("detector calc_anchors obj.data -num_of_clusters 2 -width 13 -height 13")
    assert Path("anchors.txt").read_text() == "1.3000,2.6000, 6.5000,10.4000"


def test_anchors_repeat_with_their_seed():
    sizes = np.random.default_rng(0).uniform(5, 200, (500, 2)).astype(np.float32)
    first, again, other = (find_anchors(sizes, 9, seed) for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
    assert (np.diff(first.prod(1)) > 0).all()


def test_more_anchors_than_sizes():
    sizes = np.array([[10, 10], [30, 20]] * 5, np.float32)
    anchors = find_anchors(sizes, 6, 0)
    assert anchors.shape == (6, 2)
    assert best_overlaps(sizes, anchors).min() == 1


@needs_shared
def test_anchors_fit_bccd_as_well_as_darknets(cli):
    command = "detector calc_anchors -num_of_clusters 6 -seed 0"
    out, _ = cli(command, str(SHARED / "data/bccd/obj.data"))
    assert float(re.search(r"avg IoU = (\S+)", out)[1]) >= 85.4
