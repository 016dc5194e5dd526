import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from darknetpy.data.sets.dataset import DetectionSet
from darknetpy.evaluation.average_precision import MapTally
from darknetpy.evaluation.evaluation import summarise
from darknetpy.evaluation.review.captions import place_captions
from darknetpy.evaluation.review.errors import RIGHT, ErrorCosts, Kind, sort_errors
from darknetpy.evaluation.review.pictures import Mark, Picture
from darknetpy.evaluation.review.suspects import Suspects
from darknetpy.evaluation.thresholds import THRESHOLDS
from darknetpy.infer.predict import RawDetections

A, B, C, D, ELSEWHERE = ([x, 0.5, 0.1, 0.1] for x in (0.1, 0.3, 0.5, 0.7, 0.9))


def found(*rows):
    """From a box and its scores for two classes."""
    table = np.array(rows, np.float32).reshape(-1, 6)
    return RawDetections(table[:, :4], np.ones(len(table), np.float32), table[:, 4:])


def dataset(images):
    offsets = np.cumsum([0, *map(len, images)])
    boxes = np.concatenate(images).astype(np.float32)
    return DetectionSet(
        Path("list"), [Path(f"{n}.jpg") for n in range(len(images))], boxes, offsets
    )


def test_kinds_and_their_costs_by_hand():
    truths = np.array([[*box, 0] for box in (A, B, C, D)], np.float32)
    detections = found(
        [*ELSEWHERE, 0.9, 0], [*A, 0.8, 0], [*A, 0.7, 0], [0.35, *B[1:], 0.6, 0], [*C, 0, 0.5],
        [0.9, 0.9, 0.1, 0.1, 0.95, 0],
    )  # fmt: skip
    tally, costs = MapTally(2), ErrorCosts(2)
    matches = tally.add(detections, truths, np.array([[0.9, 0.9, 0.1, 0.1, 0, 0]], np.float32))
    errors = sort_errors(matches, truths, 0.5)
    kinds = [Kind.BACKGROUND, RIGHT, Kind.DUPLICATE, Kind.POOR_BOX, Kind.WRONG_CLASS]
    assert errors.kinds[matches.ranked].tolist() == kinds
    assert errors.counts(matches.above(0.25)).tolist() == [1, 1, 1, 1, 1]
    assert errors.counts(matches.above(0.65)).tolist() == [3, 1, 0, 0, 1]
    costs.add(matches, errors, truths)
    # The first class's AP is a precision of 1/2 over a recall of 1/4; the second's stays 0.
    mended = [1 / 2 / 3, 1 / 4, (1 / 2 + 2 / 5) / 4, (1 / 2 + 1 / 2) / 4, 1 / 2 / 4]
    assert costs.costs(tally, 0) == pytest.approx([(ap - 1 / 8) / 2 for ap in mended])


def random_image(rng, boxes=6):
    truths = np.column_stack([rng.uniform(0.2, 0.8, (boxes, 4)), rng.integers(0, 2, boxes)])
    near = np.tile(truths[:, :4], (3, 1)) + rng.normal(0, 0.05, (3 * boxes, 4))
    scores = rng.integers(0, 101, (3 * boxes, 2)) / 100  # on the thresholds themselves
    return found(*np.hstack([near, scores])), truths.astype(np.float32)


def test_f1_at_each_threshold_is_what_map_gives_there():
    images = [random_image(np.random.default_rng(seed)) for seed in range(3)]

    def result(thresh):
        whole = MapTally(2, thresh=thresh)
        for image in images:  # as the replicas of a training add up
            share = MapTally(2, thresh=thresh)
            share.add(*image)
            whole.absorb(share.arrays())
        return whole.result()

    one_by_one = [result(thresh).f1 for thresh in THRESHOLDS]
    assert result(0.25).f1_by_threshold == pytest.approx(one_by_one)
    evaluation = summarise(result(0.25), ["a", "b"])
    assert result(evaluation.best_thresh).f1 == pytest.approx(max(one_by_one))
    assert evaluation.best_f1 == pytest.approx(max(one_by_one))


def test_a_miss_is_suspect_only_where_the_model_usually_sees_such_boxes():
    small = [0.5, 0.1, 0.01, 0.01, 0]
    labelled = dataset([[[*A, 0], small]] * 9 + [[[*A, 0], [*C, 0]]])
    suspects = Suspects(labelled)
    for index in range(10):
        suspects.add(index, MapTally(2).add(found([*A, 0.9, 0]), labelled.truths(index)))
    ((image, (finding,)),) = suspects.ranked(["a", "b"], 10).items()
    assert (image, finding.kind, finding.label) == (9, "no_object", 2)


def test_a_review_keeps_a_few_bytes_for_a_detection():
    detections, truths = random_image(np.random.default_rng(0), boxes=200)
    tally, costs, suspects = MapTally(2), ErrorCosts(2), Suspects(dataset([truths] * 40))
    tracemalloc.start()
    try:
        for index in range(40):
            matches = tally.add(detections, truths)
            costs.add(matches, sort_errors(matches, truths, 0.5), truths)
            suspects.add(index, matches)
        costs.costs(tally, 0)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 100 * tally.result().detections


def test_a_caption_that_would_hide_another_waits_until_the_picture_is_enlarged():
    picture = Picture(0, 600, 400, "", (0, 0, 1), [], [])
    marks = [Mark(left, 100, 20, 20, "missed", "1. fish") for left in (100, 105, 160, 300)]
    shown = {caption.mark.left: caption.shown for caption in place_captions(picture, marks, [])}
    assert shown == {100: "always", 105: "hover", 160: "enlarged", 300: "always"}
