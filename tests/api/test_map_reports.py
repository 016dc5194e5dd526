import json
import re
from pathlib import Path

import cv2
import numpy as np
import pytest

import darknetpy
from darknetpy.cli.main import main
from darknetpy.evaluation.average_precision import match_image
from darknetpy.evaluation.coco_metrics import CocoTally
from darknetpy.evaluation.confusion import Confusion
from darknetpy.infer.predict import RawDetections

MAP = ["detector", "map", "obj.data", "net.cfg", "net.weights", "-iou_thresh", "0.2"]
LEFT, MIDDLE, RIGHT = ([x, 0.5, 0.2, 0.2] for x in (0.15, 0.5, 0.85))


def found(*rows):
    """From a box and its scores for two classes."""
    table = np.array(rows, np.float32).reshape(-1, 6)
    return RawDetections(table[:, :4], np.ones(len(table), np.float32), table[:, 4:])


def test_the_report_the_lines_and_python_agree(model, tmp_path, capsys):
    assert main([*MAP, "-coco", "-out", str(tmp_path / "map.json")]) == 0
    darknets, added = capsys.readouterr().out.split("Seconds\n")
    report = json.loads((tmp_path / "map.json").read_text())
    evaluation = darknetpy.evaluate("obj.data", "net.cfg", "net.weights", iou_thresh=0.2, coco=True)
    assert json.loads(evaluation.to_json()) == report and report["version"] == 1
    assert f"(mAP@0.20) = {evaluation.map:f}," in darknets and evaluation.map > 0
    for one in evaluation.classes:
        assert f"(TP = {one.true_positives}, FP = {one.false_positives})" in darknets
        assert one.recall * one.truths == pytest.approx(one.true_positives)
        assert re.search(rf"{one.precision:.3f} +{one.recall:.3f}  {one.name}\n", added)
    assert f"Validation loss {evaluation.loss:f}" in added and "AP75" in added
    assert not re.search(r"[=:%]|mAP|avg|class_id|images", added), "a log parser could be fooled"


def test_plots_take_any_class_name(model, tmp_path):
    (tmp_path / "odd.names").write_text("$\\bad{$\n_猫\n" + "long" * 50, encoding="utf-8")
    (tmp_path / "odd.data").write_text(f"valid=valid.txt\nnames={tmp_path / 'odd.names'}\n")
    darknetpy.evaluate(tmp_path / "odd.data", "net.cfg", "net.weights", plots=tmp_path / "a/b")
    for name in ("precision_recall.png", "confusion_matrix.png"):
        picture = cv2.imread(str(tmp_path / "a/b" / name))
        assert min(picture.shape[:2]) > 400 and max(picture.shape) < 1500 and picture.std() > 10


def test_a_path_that_cannot_be_written_is_refused(model, capsys):
    assert main([*MAP, "-out", "missing/map.json"]) == main([*MAP, "-plots", "obj.names"]) == 1
    assert "detections_count" not in capsys.readouterr().out
    assert Path("obj.names").read_text().startswith("disc")


def test_confusion_counts_each_detection_once():
    confusion = Confusion(2, iou_thresh=0.5, thresh=0.25)
    truths = np.array([[*LEFT, 0], [*MIDDLE, 0], [*RIGHT, 1]], np.float32)
    right, duplicate, mistaken, too_weak, stray = (
        [*LEFT, 0.9, 0], [*LEFT, 0.8, 0], [*MIDDLE, 0, 0.7], [*RIGHT, 0, 0.2],
        [0.5, 0.1, 0.1, 0.1, 0, 0.6],
    )  # fmt: skip
    for boxes, own in (
        (found(duplicate, right, mistaken, too_weak, stray), truths),
        (found(), truths[:1]),
        (found(right), truths[:0]),
    ):
        confusion.add(match_image(boxes, own, None, 0.5), own)
    assert confusion.counts.tolist() == [[1, 1, 1], [0, 0, 1], [2, 1, 0]]


def test_coco_figures_by_hand():
    tally, truths = CocoTally(), np.array([[*LEFT, 0], [*RIGHT, 1]], np.float32)
    narrow = [0.85, 0.5, 0.2 * 0.72, 0.2]  # right at five of the ten IoU limits
    rows = [*LEFT, 0.9, 0], [*narrow, 0, 0.8], [*MIDDLE, 0.95, 0]
    tally.add(found(*rows), (400, 200), truths, np.array([[*MIDDLE, 0]], np.float32))
    figures = tally.result()
    assert [figures[key] for key in ("AP", "AP50", "AP75")] == pytest.approx([0.75, 1, 0.5])
    assert (figures["AP_small"], figures["AP_medium"]) == (None, figures["AP"])
    blind = CocoTally()
    blind.add(found(), (400, 200), truths, None)
    assert blind.result()["AP"] == 0


def test_coco_keeps_a_hundred_detections_of_each_class():
    tally, truths = CocoTally(), np.array([[*LEFT, 0], [*RIGHT, 1]], np.float32)
    clutter = [[*MIDDLE, 0.9, 0]] * 100
    tally.add(found(*clutter, [*LEFT, 0.5, 0], [*RIGHT, 0, 0.1]), (400, 200), truths, None)
    assert tally.result()["AR100"] == 0.5  # The first class's hundred crowd out only its own.
