"""All of `detector map` but its printing. Its files are checked before any work."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from darknetpy.data.sets.dataset import load_validation_set
from darknetpy.evaluation.evaluation import Evaluation, summarise
from darknetpy.evaluation.ignored import split_ignored
from darknetpy.formats.atomic import make_folder
from darknetpy.formats.datafile import DataFile
from darknetpy.formats.files import StrPath
from darknetpy.model.classes import Renumbering, read_names_for, renumbering
from darknetpy.model.spec import NetworkSpec
from darknetpy.results.postprocess import DEFAULT_POSTPROCESS, PostprocessOptions

if TYPE_CHECKING:
    from darknetpy.evaluation.average_precision import MapResult, Matches
    from darknetpy.infer.predict import Predictor, RawDetections


def data_set_classes(
    data: DataFile, spec: NetworkSpec, model_names: Sequence[str] | None
) -> tuple[list[str], Renumbering | None]:
    """Return the data set's class names, and how the model's classes are numbered among them."""
    if model_names and "names" not in data:
        return list(model_names), None
    classes, path = spec.last_head.classes, data.file("names", "data/names.list")
    names = read_names_for(model_names, path, classes)
    return names, renumbering(model_names, names, path) if model_names else None


class MapRun:
    def __init__(
        self,
        data: DataFile,
        spec: NetworkSpec,
        model_names: Sequence[str] | None = None,
        split: str = "valid",
    ) -> None:
        """With `model_names`, the model's classes are matched by name to the data set's."""
        self.spec = spec
        self.names, self.renumbering = data_set_classes(data, spec, model_names)
        whole = load_validation_set(data.list_for(split), len(self.names))
        self.validation, self.ignored = split_ignored(
            whole, data if split == "valid" else None, len(self.names)
        )

    def run(
        self,
        predictor: Predictor,
        iou_thresh: float = 0.5,
        thresh: float = 0.25,
        points: int = 0,
        coco: bool = False,
        plots: StrPath | None = None,
        on_image: Callable[[], object] = lambda: None,
        review: StrPath | None = None,
        postprocess: PostprocessOptions | None = None,
    ) -> tuple[MapResult, Evaluation]:
        from darknetpy.evaluation.batches import default_batch
        from darknetpy.evaluation.coco_metrics import CocoTally
        from darknetpy.evaluation.confusion import Confusion
        from darknetpy.evaluation.detector import DetectorScore
        from darknetpy.evaluation.plots import plot_confusion, plot_curves

        validation, classes = self.validation, len(self.names)
        difficult = self.ignored
        postprocess = postprocess or DEFAULT_POSTPROCESS.with_tiles_of(predictor.model)
        postprocess = replace(postprocess, renumbering=self.renumbering)
        score = DetectorScore(self.spec, iou_thresh, thresh, classes if self.renumbering else None)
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
                confusion.add(matches, truths)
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
