import tracemalloc

import numpy as np
import pytest
import torch

from darknetpy.evaluation.average_precision import MapTally
from darknetpy.evaluation.batches import in_shrinking_batches
from darknetpy.evaluation.darknet_lines import map_lines
from darknetpy.infer.predict import RawDetections

A, B, C, ELSEWHERE = ([x, 0.5, 0.1, 0.1] for x in (0.1, 0.3, 0.5, 0.9))


def found(*detections, classes=1):
    """From (box, score) pairs of class 0."""
    scores = np.zeros((len(detections), classes), np.float32)
    scores[:, 0] = [score for _, score in detections]
    boxes = np.array([box for box, _ in detections], np.float32).reshape(-1, 4)
    return RawDetections(boxes, scores.max(1), scores)


def truths(*boxes):
    return np.array([[*box, 0] for box in boxes], np.float32).reshape(-1, 5)


@pytest.mark.parametrize(("points", "wanted"), [(0, (1 + 0.5) / 3), (11, (4 * 1 + 3 * 0.5) / 11)])
def test_average_precision_by_hand(points, wanted, kernels):
    tally = MapTally(classes=2)
    # Right, wrong, a second claim on A, right; C is missed.
    tally.add(found((A, 0.9), (ELSEWHERE, 0.8), (A, 0.7), (B, 0.2), classes=2), truths(A, B, C))
    result = tally.result(points)
    assert result.average_precisions == pytest.approx([wanted, 0])
    assert result.map == pytest.approx(wanted / 2)  # a class without truths counts as 0
    assert (result.true_positives, result.false_positives) == ([1, 0], [2, 0])
    assert result.average_iou == pytest.approx(1 / 3)


def test_counts_follow_the_lists_order_but_map_follows_the_scores(kernels):
    tally = MapTally(1)
    tally.add(found((A, 0.1), (A, 0.9)), truths(A))
    result = tally.result()
    assert (result.map, result.true_positives, result.false_positives) == (1, [0], [1])


def test_a_difficult_box_neither_helps_nor_harms(kernels):
    tally = MapTally(1)
    tally.add(found((B, 0.9), (A, 0.8)), truths(A), difficult=np.pad(truths(B), ((0, 0), (0, 1))))
    result = tally.result()
    assert (result.map, result.detections, result.truths) == (1, 1, [1])


def test_shares_add_up_to_the_whole():
    images = [
        (found((A, 0.5), (B, 0.5)), truths(B)),
        (found(), truths(A)),
        (found((C, 0.5)), truths(C)),
    ]
    whole, merged = MapTally(1), MapTally(1)
    for image in images:
        whole.add(*image)
        (share := MapTally(1)).add(*image)
        merged.absorb(share.arrays())
    assert merged.result() == whole.result()


def test_memory_is_linear_in_detections_whatever_the_classes():
    rng, tally = np.random.default_rng(0), MapTally(180)
    boxes = rng.uniform(0.1, 0.9, (50, 4)).astype(np.float32)
    tracemalloc.start()
    for _ in range(50):
        tally.add(
            RawDetections(boxes, boxes[:, 0], rng.uniform(0.01, 1, (50, 180)).astype(np.float32)),
            truths(A),
        )
    detections = tally.result().detections
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert detections == 450_000 and peak / detections < 2**30 / 9_000_000 / 2


def test_the_report_has_darknets_lines():
    tally = MapTally(1)
    tally.add(found((A, 0.9), (B, 0.8)), truths(A))
    assert list(map_lines(tally.result(), ["cell"])) == [
        " detections_count = 2, unique_truth_count = 1  ",
        "class_id = 0, name = cell, ap = 100.00%   \t (TP = 1, FP = 1) ",
        "",
        " for conf_thresh = 0.25, precision = 0.50, recall = 1.00, F1-score = 0.67 ",
        " for conf_thresh = 0.25, TP = 1, FP = 1, FN = 0, average IoU = 50.00 % ",
        "",
        " IoU threshold = 50 %, used Area-Under-Curve for each unique Recall ",
        " mean average precision (mAP@0.50) = 1.000000, or 100.00 % ",
    ]


def test_evaluation_shrinks_its_batch_when_memory_runs_out(caplog):
    def work(items):
        if len(items) > 3:
            torch.empty(2**60, dtype=torch.uint8)
        return [2 * item for item in items]

    assert list(in_shrinking_batches(work, range(21), 16)) == list(range(0, 42, 2))
    assert "batches of 2" in caplog.text


def test_other_faults_are_not_taken_for_a_shortage():
    with pytest.raises(RuntimeError, match="shape"):
        list(in_shrinking_batches(lambda items: torch.ones(2).view(3), range(4), 4))
