"""Sorts a detector's errors into kinds, and finds how much mAP each kind costs.

The kinds and their costs follow TIDE (Bolya and others, 2020), on Darknet's matching.
"""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darknetpy.evaluation.average_precision import (
    DETECTION,
    MapTally,
    Matches,
    Rows,
    first_claims,
    without_class,
)
from darknetpy.ops.match import match_truths

_NEAR = 0.1  # the IoU below which a detection has nothing to do with a truth
RIGHT = -1


class Kind(IntEnum):
    MISSED = 0
    BACKGROUND = 1
    WRONG_CLASS = 2
    POOR_BOX = 3
    DUPLICATE = 4


class Errors(NamedTuple):
    """One image's errors. The first two arrays have an entry for each detection."""

    kinds: NDArray[np.int8]  # a Kind, or RIGHT
    targets: NDArray[np.int32]  # the truth that it found or came near, or -1
    truths: int

    def missed(self, among: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Return whether each truth has none of these detections on or near it."""
        return ~np.isin(np.arange(self.truths), self.targets[among])

    def counts(self, among: NDArray[np.bool_]) -> NDArray[np.intp]:
        """Return the number of errors of each Kind, if there were only these detections."""
        counts = np.bincount(self.kinds[among & (self.kinds != RIGHT)], minlength=len(Kind))
        counts[Kind.MISSED] = self.missed(among).sum()
        return counts


def sort_errors(matches: Matches, truths: Rows, iou_thresh: float) -> Errors:
    detections, claimed = matches.detections, matches.claimed
    under, _ = match_truths(without_class(detections), without_class(truths), iou_thresh)
    near, _ = match_truths(detections, truths, _NEAR)
    cases = [matches.correct, claimed >= 0, under >= 0, near >= 0]
    kinds = np.select(
        cases, [RIGHT, Kind.DUPLICATE, Kind.WRONG_CLASS, Kind.POOR_BOX], Kind.BACKGROUND
    )
    targets = np.select(cases, [claimed, claimed, under, near], -1)
    return Errors(kinds.astype(np.int8), targets.astype(np.int32), len(truths))


class ErrorCosts:
    """Keeps a byte for each of a MapTally's detections, and so must be given the same images."""

    def __init__(self, classes: int) -> None:
        self._kinds = bytearray()
        self._missed = np.zeros(classes)
        # The detections that would be right with another class or a better box.
        self._mended = {Kind.WRONG_CLASS: bytearray(), Kind.POOR_BOX: bytearray()}

    def add(self, matches: Matches, errors: Errors, truths: Rows) -> None:
        self._kinds += errors.kinds[matches.ranked].tobytes()
        np.add.at(self._missed, truths[errors.missed(matches.ranked), 4].astype(np.intp), 1)
        unfound = matches.ranked & ~np.isin(errors.targets, matches.claimed[matches.correct])
        by_score = np.argsort(-matches.scores, kind="stable")
        for kind, mended in self._mended.items():
            hopes = np.where(unfound & (errors.kinds == kind), errors.targets, -1)
            best = first_claims(hopes, by_score)
            records = np.ones(best.sum(), DETECTION)
            records["score"], records["class_id"] = matches.scores[best], truths[hopes[best], 4]
            mended += records.tobytes()

    def costs(self, tally: MapTally, points: int) -> list[float]:
        """Return for each Kind by how much mAP would rise if only those errors were mended."""
        kinds, before = np.frombuffer(self._kinds, np.int8), tally.result(points).map
        changed = (
            tally.changed(
                kept=kinds != kind,
                added=np.frombuffer(self._mended.get(kind, b""), DETECTION),
                fewer_truths=self._missed * (kind == Kind.MISSED),
            )
            for kind in Kind
        )
        return [max(mended.result(points).map - before, 0.0) for mended in changed]
