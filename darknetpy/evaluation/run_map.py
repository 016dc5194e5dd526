"""All of `detector map` but its printing. Its files are checked before a model is loaded."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from darknetpy.data.sets.dataset import load_validation_set
from darknetpy.evaluation.evaluation import Evaluation, summarise
from darknetpy.formats.atomic import make_folder
from darknetpy.formats.datafile import DataFile
from darknetpy.formats.files import StrPath
from darknetpy.formats.names import read_names
from darknetpy.model.spec import NetworkSpec
from darknetpy.results.postprocess import DEFAULT_POSTPROCESS, PostprocessOptions

if TYPE_CHECKING:
    from darknetpy.evaluation.average_precision import MapResult, Matches
    from darknetpy.infer.predict import Predictor, RawDetections


class Assessment:
    def __init__(self, data: DataFile, spec: NetworkSpec) -> None:
        self.data, self.spec = data, spec
        classes = spec.last_head.classes
        self.names = read_names(data.file("names", "data/names.list"), classes)
        self.validation = load_validation_set(data.valid_list(), classes)

    def run(
        self,
        predictor: Predictor,
        iou_thresh: float,
        thresh: float,
        points: int,
        coco: bool,
        plots: StrPath | None,
        on_image: Callable[[], object] = lambda: None,
        review: StrPath | None = None,
        postprocess: PostprocessOptions = DEFAULT_POSTPROCESS,
    ) -> tuple[MapResult, Evaluation]:
        from darknetpy.evaluation.batches import default_batch
        from darknetpy.evaluation.coco_metrics import CocoTally
        from darknetpy.evaluation.confusion import Confusion
        from darknetpy.evaluation.detector import DetectorScore, load_difficult
        from darknetpy.evaluation.plots import plot_confusion, plot_curves

        validation, classes = self.validation, len(self.names)
        difficult = load_difficult(self.data, validation, classes)
        score = DetectorScore(self.spec, iou_thresh, thresh)
        coco_tally = CocoTally() if coco else None
        folder = make_folder(plots) if plots else None
        confusion = Confusion(classes, iou_thresh, thresh) if plots else None
        reviewer = None
        if review:
            from darknetpy.evaluation.review.review import Review

            reviewer = Review(review, validation, difficult, score.tally)

        def count(
            index: int, found: RawDetections, size: tuple[int, int], matches: Matches
        ) -> None:
            truths = validation.truths(index)
            if coco_tally:
                coco_tally.add(found, size, truths, difficult.truths(index) if difficult else None)
            if confusion:
                confusion.add(found, truths)
            if reviewer:
                reviewer.add(index, matches)
            on_image()

        batch = default_batch(predictor.device)
        score.measure(
            predictor, validation, range(len(validation)), batch, difficult, count, postprocess
        )
        result = score.result(points)
        evaluation = summarise(result, self.names, coco_tally.result() if coco_tally else None)
        if folder and confusion:
            plot_curves(folder / "precision_recall.png", score.tally, evaluation)
            plot_confusion(folder / "confusion_matrix.png", confusion.counts, evaluation)
        if reviewer:
            reviewer.write(evaluation, predictor, postprocess)
        return result, evaluation
