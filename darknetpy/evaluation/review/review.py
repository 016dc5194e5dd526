"""Gathers a review image by image, and writes it as review.json and index.html."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from darknetpy.data.sets.dataset import DetectionSet
from darknetpy.errors import DarknetError
from darknetpy.evaluation.average_precision import MapTally, Matches, Rows
from darknetpy.evaluation.evaluation import Evaluation
from darknetpy.evaluation.review.errors import ErrorCosts, Kind, sort_errors
from darknetpy.evaluation.review.page import is_review_page, render_page
from darknetpy.evaluation.review.pictures import Pictures
from darknetpy.evaluation.review.suspects import Finding, Suspects
from darknetpy.evaluation.thresholds import THRESHOLDS, ThresholdCounts, best_threshold
from darknetpy.formats.atomic import atomic_write, make_folder
from darknetpy.formats.files import StrPath
from darknetpy.formats.labels import label_path, read_labels
from darknetpy.infer.predict import Predictor
from darknetpy.results.postprocess import PostprocessOptions

VERSION = 1
_MOST_SUSPECTS = 1000
_MOST_WORST = 100
_EXAMPLES = 4  # of each kind of error


class Review:
    """Keeps no image and no box of a right detection. The images shown are detected in again."""

    def __init__(
        self,
        folder: StrPath,
        dataset: DetectionSet,
        difficult: DetectionSet | None,
        tally: MapTally,
    ) -> None:
        self._folder = make_folder(folder)
        self._page = self._folder / "index.html"
        if self._page.exists() and not is_review_page(self._page):
            raise DarknetError(
                "this is no earlier review, and is kept: name another folder", self._page
            )
        self._dataset, self._difficult, self._tally = dataset, difficult, tally
        self._costs, self._suspects = ErrorCosts(tally.classes), Suspects(dataset)
        self._by_class = ThresholdCounts(tally.classes)
        self._counts = np.zeros((len(dataset), len(Kind)), np.int32)  # of scores above `thresh`

    def add(self, index: int, matches: Matches) -> None:
        truths = self._dataset.truths(index)
        errors = sort_errors(matches, truths, self._tally.iou_thresh)
        self._costs.add(matches, errors, truths)
        self._counts[index] = errors.counts(matches.above(self._tally.thresh))
        kept = ~matches.ignored
        self._by_class.add(matches.scores[kept], matches.counted[kept], matches.class_ids[kept])
        if index not in self._dataset.unreadable:
            self._suspects.add(index, matches)

    def write(
        self, evaluation: Evaluation, predictor: Predictor, postprocess: PostprocessOptions
    ) -> None:
        names = [scored.name for scored in evaluation.classes]
        report = self._report(evaluation, names)
        with atomic_write(self._folder / "review.json") as file:
            file.write(f"{json.dumps(report, indent=1)}\n".encode())
        pictures = Pictures(self._dataset, self._difficult, predictor, postprocess, evaluation)
        with atomic_write(self._page) as file:
            file.write(render_page(report, pictures).encode())

    def _report(self, evaluation: Evaluation, names: Sequence[str]) -> dict[str, Any]:
        costs = self._costs.costs(self._tally, evaluation.points)
        suspects = self._suspects.ranked(names, _MOST_SUSPECTS)
        curves = self._by_class.f1([scored.truths for scored in evaluation.classes])
        shared = ("map", "iou_thresh", "thresh", "f1", "best_thresh", "best_f1")
        return {
            "version": VERSION,
            "list": str(self._dataset.list_path),
            "images": len(self._dataset),
            **{key: getattr(evaluation, key) for key in shared},
            "suspects": [self._suspect(index, found) for index, found in suspects.items()],
            "errors": {
                kind.name.lower(): {
                    "count": int(self._counts[:, kind].sum()),
                    "map_cost": costs[kind],
                    "examples": self._images_with_most(self._counts[:, kind], _EXAMPLES),
                }
                for kind in Kind
            },
            "worst_images": self._images_with_most(self._counts.sum(1), _MOST_WORST),
            "thresholds": THRESHOLDS.tolist(),
            "f1_by_thresh": np.round(self._tally.f1_by_threshold(), 4).tolist(),
            "classes": [
                {
                    **{key: getattr(scored, key) for key in ("class_id", "name", "truths", "ap")},
                    "best_thresh": best_threshold(curve, evaluation.thresh),
                    "best_f1": float(curve.max()),
                    "f1_by_thresh": curve.round(4).tolist(),
                }
                for scored, curve in zip(evaluation.classes, curves, strict=True)
            ],
        }

    def _suspect(self, index: int, findings: list[Finding]) -> dict[str, Any]:
        image, first = self._dataset.images[index], findings[0]
        lines = _label_lines(label_path(image), self._dataset.truths(index))
        return {
            "image": str(image),
            "index": index,
            "label_file": str(label_path(image)),
            "reason": first.reason,
            "kind": first.kind,
            "likelihood": first.likelihood,
            "findings": [{**asdict(found), "line": lines.get(found.label)} for found in findings],
        }

    def _images_with_most(self, counts: np.ndarray, most: int) -> list[dict[str, Any]]:
        return [
            {
                "image": str(self._dataset.images[index]),
                "index": index,
                "errors": {kind.name.lower(): int(self._counts[index, kind]) for kind in Kind},
            }
            for index in np.argsort(-counts, kind="stable")[:most].tolist()
            if counts[index]
        ]


def _label_lines(label_file: Path, truths: Rows) -> dict[int | None, int]:
    """Return the line of each truth, by its number from 1.

    Blank lines, comments and ignored rows put the two out of step, so boxes are found by their
    place. A file that has changed or gone since the scoring gives fewer.
    """
    try:
        boxes = read_labels(label_file).boxes
    except DarknetError:
        return {}
    waiting = defaultdict(list)
    for box in boxes:
        waiting[np.array(box[:4], np.float32).tobytes()].append(box.line)
    places = (waiting[truth[:4].tobytes()] for truth in truths)
    return {number: lines.pop(0) for number, lines in enumerate(places, 1) if lines}
