"""Gathers a review image by image, and writes it as review.json and index.html."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from darknetpy.data.sets.dataset import DetectionSet
from darknetpy.errors import DarknetError
from darknetpy.evaluation.average_precision import MapTally, Matches
from darknetpy.evaluation.evaluation import Evaluation
from darknetpy.evaluation.review.errors import ErrorCosts, Kind, sort_errors
from darknetpy.evaluation.review.page import is_review_page, render_page
from darknetpy.evaluation.review.pictures import Thumbnails
from darknetpy.evaluation.review.suspects import Finding, Suspects
from darknetpy.evaluation.thresholds import THRESHOLDS, ThresholdCounts, best_threshold
from darknetpy.formats.atomic import atomic_write, make_folder
from darknetpy.formats.files import StrPath
from darknetpy.formats.labels import label_path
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
        self._by_class.add(matches.scores, matches.counted, matches.class_ids)
        if index not in self._dataset.unreadable:
            self._suspects.add(index, matches)

    def write(
        self, evaluation: Evaluation, predictor: Predictor, postprocess: PostprocessOptions
    ) -> None:
        names = [one.name for one in evaluation.classes]
        report = self._report(evaluation, names)
        with atomic_write(self._folder / "review.json") as file:
            file.write(f"{json.dumps(report, indent=1)}\n".encode())
        pictures = Thumbnails(self._dataset, self._difficult, predictor, postprocess, evaluation)
        with atomic_write(self._page) as file:
            file.write(render_page(report, pictures).encode())

    def _report(self, evaluation: Evaluation, names: Sequence[str]) -> dict[str, Any]:
        costs = self._costs.costs(self._tally, evaluation.points)
        suspects = self._suspects.ranked(names, _MOST_SUSPECTS)
        curves = self._by_class.f1([one.truths for one in evaluation.classes])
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
                    **{key: getattr(one, key) for key in ("class_id", "name", "truths", "ap")},
                    "best_thresh": best_threshold(curve, evaluation.thresh),
                    "best_f1": float(curve.max()),
                    "f1_by_thresh": curve.round(4).tolist(),
                }
                for one, curve in zip(evaluation.classes, curves, strict=True)
            ],
        }

    def _suspect(self, index: int, findings: list[Finding]) -> dict[str, Any]:
        image, first = self._dataset.images[index], findings[0]
        return {
            "image": str(image),
            "index": index,
            "label_file": str(label_path(image)),
            "reason": first.reason,
            "kind": first.kind,
            "likelihood": first.likelihood,
            "findings": list(map(asdict, findings)),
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
