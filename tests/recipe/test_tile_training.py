"""`train -tile`, and what else a detector's task settles from its images."""

from pathlib import Path

import cv2
import numpy as np
import pytest
from training.in_process import prepared, train

import darknetpy
from darknetpy.formats.model_record import read_record
from project import tiny_project

FINAL = Path("backup/net_final.weights")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tiny_project(tmp_path, data="savelast=5\n"))


def listed_images():
    return {*map(Path, (Path("train.txt").read_text() + Path("valid.txt").read_text()).split())}


def paint_squares(side):
    for image in listed_images():
        picture = np.zeros((80, 120, 3), np.uint8)
        picture[40 - side // 2 : 40 + side // 2, 60 - side // 2 : 60 + side // 2] = 255
        cv2.imwrite(str(image), picture)
        image.with_suffix(".txt").write_text(f"0 0.5 0.5 {side / 120} {side / 80}\n")


def test_the_run_and_the_model_remember_their_tiles():
    paint_squares(8)
    run = train(recipe="fast", tile=True, map=True)
    assert "cut pictures at scale 1" in str(run.events("Planned")[0]["plan"])
    assert read_record(FINAL).tile_scales == (1,)
    scored = darknetpy.evaluate("obj.data", "net.cfg", FINAL, device="cpu")
    assert scored.loss is None and run.record.scores[-1][1:] == [scored.map, None]  # both in tiles
    whole = FINAL.read_bytes()
    FINAL.unlink()
    train(resume=True)
    assert FINAL.read_bytes() == whole


def test_large_objects_need_no_tiles():
    paint_squares(60)
    with prepared(tile=True) as run:
        assert not run.record.tile_scales and "none" in run.task.plan_lines[0]


def test_a_replaced_validation_image_is_scored_by_its_new_boxes():
    with prepared(map=True) as run:
        paint_squares(8)
        run.task.measure(run.network.eval().to_model(), range(1), 1, lambda: None)
        assert run.task.validation.truths(0) == pytest.approx(
            np.array([[0.5, 0.5, 8 / 120, 0.1, 0]])
        )
