"""`classifier train`: the Task for networks that give one score for each class."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np

from darknetpy.data.augment.class_samples import ClassSamples
from darknetpy.data.sets.class_set import load_class_set, read_class_labels
from darknetpy.data.stream import Samples
from darknetpy.errors import DarknetError
from darknetpy.evaluation.classifier import Accuracy, read_leaves, running_accuracy
from darknetpy.formats.datafile import DataFile
from darknetpy.formats.training_state import Record
from darknetpy.infer.classify import ClassPredictor, count_classes
from darknetpy.model.model import Model
from darknetpy.model.spec import NetworkSpec
from darknetpy.training.options import TrainOptions
from darknetpy.training.parallel.replicas import Arrays
from darknetpy.training.tasks.outage import OutageWatch
from darknetpy.training.tasks.score import Score

_USUAL_TOP = 5


class ClassifierTask:
    def __init__(
        self, options: TrainOptions, data: DataFile, spec: NetworkSpec, report: bool
    ) -> None:
        self.spec, self.classes = spec, count_classes(spec)
        if not spec.objectives:
            raise DarknetError("this network has no loss: end it with a [softmax]", spec.path)
        labels = read_class_labels(data, self.classes)
        self.plan_lines: list[str] = []
        # The best five of five classes or fewer are always right, which would tell nothing.
        top = data.integer("top", _USUAL_TOP if self.classes > _USUAL_TOP else 1, low=1)
        self.top = min(top, self.classes)
        self.leaves = read_leaves(data, spec)
        self.score_name = f"top{self.top}"
        self.validation_images = 0
        if options.scores:
            self.validation = load_class_set(data.valid_list(), labels, False, report)
            self.validation_images = len(self.validation)
            self._outage = OutageWatch(self.validation.images)
        self.training = load_class_set(data.file("train", "data/train.list"), labels, True, report)
        self.training_images = len(self.training)

    def samples(self, record: Record) -> Samples:
        return ClassSamples(self.training, self.spec, self.classes, record.seed)

    def score_interval(self) -> int:
        return max(2 * self.training_images // self.spec.net.batch, 100)

    def measure(
        self, model: Model, indices: range, batch: int, on_image: Callable[[], None]
    ) -> Arrays:
        self._outage.check_presence(indices)
        total = Accuracy(self.top)
        predictor = ClassPredictor(model)
        totals = running_accuracy(predictor, self.validation, indices, self.top, batch, self.leaves)
        for total in totals:  # noqa: B007
            on_image()
        known = sum(index in indices for index in self.validation.unreadable)
        self._outage.check_losses(total.unreadable - known, indices)
        return {"counts": np.array([total.images, total.first_hits, total.top_hits])}

    def judge(self, shares: Iterable[Arrays]) -> Score:
        total = Accuracy(self.top, *np.sum([share["counts"] for share in shares], 0).tolist())
        lines = [total.line(), f" accuracy {self.score_name} = {total.top_k:f} "]
        details = {"top": self.top, "top_1": total.top_1, "top_k": total.top_k}
        return Score(total.top_k, None, lines, details)
