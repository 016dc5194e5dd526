"""Finds the labels that are probably missing or wrong, by where a model disagrees with them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darknetpy.data.sets.dataset import DetectionSet
from darknetpy.evaluation.average_precision import Matches, Rows, without_class
from darknetpy.evaluation.detector import MAP_THRESHOLD
from darknetpy.ops.match import match_truths

KINDS = ("missing_label", "wrong_class", "misplaced_box", "no_object", "labelled_twice")
_MISSING, _WRONG_CLASS, _MISPLACED, _NO_OBJECT, _TWICE = range(len(KINDS))

# IoUs. Between the last two, a box goes from surely misplaced to as good as labels are.
_TOUCHING, _NEAR, _SAME_OBJECT, _WELL_PLACED = 0.02, 0.3, 0.5, 0.7
_SURE = 0.5  # a score
_SCORE_BANDS = np.geomspace(MAP_THRESHOLD, 1, 12)
_LEAST_LIKELIHOOD = 0.25
_MOST_IN_AN_IMAGE = 10
_SIZE_BANDS = 12  # of boxes, each half as wide as the last

_RECORD = np.dtype([
    ("image", np.int32), ("kind", np.int8), ("weight", np.float32), ("truth", np.int32),
    ("detection", np.float32, 5), ("score", np.float32),
])  # fmt: skip


@dataclass(frozen=True)
class Finding:
    kind: str
    reason: str
    likelihood: float  # from 0 to 1; it orders the findings, and is no calibrated probability
    label: int | None  # which of the label file's boxes, counted from 1
    box: list[float]  # that label's, or else the model's


class Suspects:
    """Each disagreement has a weight from its geometry, and a score that is judged at the end.

    Models differ in how timid they are: for one, 0.1 is nearly always an object, and for another
    it is noise. So a score counts for as much as it is worth on this very set.
    """

    def __init__(self, dataset: DetectionSet) -> None:
        self._dataset = dataset
        self._records = bytearray()
        self._seen = np.full(len(dataset.boxes), np.nan, np.float32)  # each truth's best score
        self._strays = np.zeros(len(_SCORE_BANDS) - 1)  # detections near no truth, by score
        self._sure = self._sure_and_right = 0  # detections

    def add(self, image: int, matches: Matches) -> None:
        truths, start = self._dataset.truths(image), self._dataset.offsets[image]
        detections, scores = matches.detections[matches.ranked], matches.scores[matches.ranked]
        kinds, weights, targets, seen, stray = _disagreements(detections, scores, truths)
        self._seen[start : start + len(truths)] = seen
        self._strays += np.histogram(scores[stray], _SCORE_BANDS)[0]
        rows = [
            (image, kinds[row], weights[row], targets[row], detections[row], scores[row])
            for row in _strongest_distinct(weights, scores, targets, detections)
        ]
        sure = without_class(detections[scores > _SURE])
        self._sure += len(sure)
        self._sure_and_right += int((matches.correct & matches.above(_SURE)).sum())
        taken = match_truths(without_class(truths), sure, _WELL_PLACED)[0] >= 0
        unseen = np.flatnonzero(seen <= _SURE)
        for row in unseen[np.argsort(seen[unseen], kind="stable")][:_MOST_IN_AN_IMAGE]:
            # A sure detection there that does not count for this label counts for another.
            rows.append((image, _TWICE if taken[row] else _NO_OBJECT, 1, row, 0, seen[row]))
        self._records += np.array(rows, _RECORD).tobytes()

    def ranked(self, names: Sequence[str], most: int) -> dict[int, list[Finding]]:
        """Return the findings of at most so many images, each and all by falling likelihood."""
        records = np.frombuffer(self._records, _RECORD)
        likelihoods = self._likelihoods(records)
        found: dict[int, list[Finding]] = {}
        for row in np.argsort(-likelihoods, kind="stable"):
            if likelihoods[row] < _LEAST_LIKELIHOOD:
                break
            image = int(records["image"][row])
            if image in found or len(found) < most:
                finding = self._finding(records[row], float(likelihoods[row]), names)
                own = found.setdefault(image, [])
                if finding.label is None or all(finding.label != other.label for other in own):
                    own.append(finding)
        return found

    def _likelihoods(self, records: NDArray[np.void]) -> NDArray[np.float64]:
        worth = self._worth(records["score"])
        # A model whose sure detections are often wrong is a poor witness.
        witness = (self._sure_and_right + 1) / (self._sure + 1)
        likelihoods = records["weight"] * worth * witness
        unseen = np.isin(records["kind"], (_NO_OBJECT, _TWICE))
        places = self._dataset.offsets[records["image"][unseen]] + records["truth"][unseen]
        usual = np.where(records["kind"][unseen] == _TWICE, 1, self._usually_seen()[places])
        # Even a faint score speaks for a label, since most places in an image have none at all.
        faintness = np.log(records["score"][unseen].clip(MAP_THRESHOLD)) / np.log(MAP_THRESHOLD)
        likelihoods[unseen] = np.minimum(1 - worth[unseen], faintness) * usual
        return likelihoods

    def _worth(self, scores: NDArray[np.float32]) -> NDArray[np.float64]:
        """Return about how often a detection with such a score is on a labelled object."""
        middles = np.sqrt(_SCORE_BANDS[1:] * _SCORE_BANDS[:-1])
        hits = np.histogram(self._seen[self._seen > 0], _SCORE_BANDS)[0]
        shares = np.maximum.accumulate((hits + middles) / (hits + self._strays + 1))
        # A part of the score itself orders those at which the model is always right.
        return 0.8 * np.interp(scores, [0, *middles], [0, *shares]) + 0.2 * scores

    def _usually_seen(self) -> NDArray[np.float64]:
        """Return for each truth how well the model sees its class or its size, whichever is worse.

        That a model misses a small box says little if it misses most small boxes.
        """
        boxes, judged = self._dataset.boxes, ~np.isnan(self._seen)
        worth = self._worth(np.nan_to_num(self._seen))
        overall = worth.sum() / max(judged.sum(), 1)
        sides = np.sqrt(boxes[:, 2] * boxes[:, 3]).clip(2.0**-_SIZE_BANDS, 1)
        means = []
        for groups in (boxes[:, 4].astype(np.intp), (-np.log2(sides)).astype(np.intp)):
            # The whole set's mean stands in for the box itself, which is not its own judge.
            totals = np.bincount(groups, worth)[groups] - worth + overall
            means.append(totals / np.maximum(np.bincount(groups, judged)[groups], 1))
        return np.minimum(*means)

    def _finding(self, record: np.void, likelihood: float, names: Sequence[str]) -> Finding:
        label, detection = int(record["truth"]) + 1, record["detection"]
        truth = self._dataset.truths(record["image"])[label - 1] if label else detection
        score = f"score {record['score']:.2f}"
        seen, labelled = names[int(detection[4])], f"Box {label} ({names[int(truth[4])]})"
        reason = (
            f"The model finds {seen} ({score}) where there is no label.",
            f"{labelled} looks like {seen} to the model ({score}).",
            f"{labelled} is out of place or of the wrong size: the model's box differs ({score}).",
            f"{labelled} may hold no object: the model sees little there ({score}).",
            f"{labelled} is on an object that another box labels too.",
        )[record["kind"]]
        box = [round(value, 6) for value in truth[:4].tolist()]
        return Finding(KINDS[record["kind"]], reason, round(likelihood, 4), label or None, box)


class _Disagreements(NamedTuple):
    kinds: NDArray[np.intp]  # each detection's weightiest complaint
    weights: NDArray[np.float64]  # from 0 to 1
    targets: NDArray[np.int32]  # the truth that it is about, or -1
    seen: NDArray[np.float32]  # each truth's best score among the detections near it
    stray: NDArray[np.bool_]  # whether each detection is near no truth


def _disagreements(detections: Rows, scores: NDArray[np.float32], truths: Rows) -> _Disagreements:
    own, own_iou = match_truths(detections, truths, _TOUCHING)
    under, under_iou = match_truths(without_class(detections), without_class(truths), _TOUCHING)

    def best_score(targets: NDArray[np.int32], among: NDArray[np.bool_]) -> NDArray[np.float32]:
        """Return each truth's highest score. The last place takes detections of no truth."""
        best = np.zeros(len(truths) + 1, np.float32)
        np.maximum.at(best, targets[among], scores[among])
        return best

    # How strongly another detection backs the label, against this one's score.
    confirmed = (best_score(own, own_iou > _SAME_OBJECT)[under] / scores).clip(max=1)
    well_placed = (best_score(own, own_iou > _WELL_PLACED)[own] / scores).clip(max=1)
    well_placed[own < 0] = 1
    other_class = (under_iou > _SAME_OBJECT) & (own_iou <= _SAME_OBJECT)
    misfit = np.clip((_WELL_PLACED - own_iou) / (_WELL_PLACED - _SAME_OBJECT), 0, 1)
    # A detection beside a truth of its class either corrects that box or shows another object.
    complaints = np.stack([
        well_placed * np.clip(1 - under_iou / _SAME_OBJECT, 0, 1),
        other_class * (1 - confirmed),
        ~other_class * (1 - well_placed) * misfit,
    ])  # fmt: skip
    kinds = complaints.argmax(0)
    targets = np.choose(kinds, [np.full_like(own, -1), under, own])
    seen = np.maximum(best_score(own, own_iou > _NEAR), best_score(under, under_iou > _NEAR))
    return _Disagreements(kinds, complaints.max(0), targets, seen[:-1], under_iou <= _NEAR)


def _strongest_distinct(
    weights: NDArray[np.float64],
    scores: NDArray[np.float32],
    targets: NDArray[np.int32],
    detections: Rows,
) -> list[int]:
    """Return the strongest complaints, one for each truth and for each unlabelled object."""
    chosen: list[int] = []
    boxes, weighty = without_class(detections), np.flatnonzero(weights >= _LEAST_LIKELIHOOD)
    for row in weighty[np.argsort(-(weights * scores)[weighty], kind="stable")]:
        if len(chosen) == _MOST_IN_AN_IMAGE:
            break
        if targets[row] >= 0 and targets[row] in targets[chosen]:
            continue
        if match_truths(boxes[[row]], boxes[chosen], _SAME_OBJECT)[0][0] < 0:
            chosen.append(row)
    return chosen
