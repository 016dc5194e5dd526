"""`detector train`: the Task for networks with detection heads."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import asdict, replace

from darknetpy.data.augment.detection_samples import DetectionSamples
from darknetpy.data.sets.dataset import load_training_set, load_validation_set
from darknetpy.data.stream import Samples
from darknetpy.evaluation.darknet_lines import map_lines
from darknetpy.evaluation.detector import DetectorScore, load_difficult
from darknetpy.evaluation.evaluation import summarise
from darknetpy.formats.datafile import DataFile
from darknetpy.formats.names import read_names
from darknetpy.infer.predict import Predictor
from darknetpy.model.module import Network
from darknetpy.model.spec import NetworkSpec
from darknetpy.training.options import TrainOptions
from darknetpy.training.parallel.replicas import Arrays
from darknetpy.training.pitfalls import warn_of_mirroring
from darknetpy.training.tasks.outage import OutageWatch
from darknetpy.training.tasks.score import Score


class DetectorTask:
    score_name = "mAP"

    def __init__(
        self, options: TrainOptions, data: DataFile, spec: NetworkSpec, report: bool
    ) -> None:
        self.options, self.spec = options, spec
        head = spec.last_head
        self.validation_images = 0
        self.difficult = None
        if options.scores:
            self.names = read_names(data.file("names", "data/names.list"), head.classes)
            if report:
                warn_of_mirroring(spec, self.names)
            self.validation = load_validation_set(data.valid_list(), head.classes, report)
            self.validation_images = len(self.validation)
            self._outage = OutageWatch(self.validation.images)
            self.difficult = load_difficult(data, self.validation, head.classes)
        train_list = data.file("train", "data/train.txt")
        self.training = load_training_set(train_list, head.classes, head.max_boxes, report)
        self.training_images = len(self.training)

    def samples(self, seed: int, mixing_ends: int | None) -> Samples:
        return DetectionSamples(self.training, self.spec, seed, self.options.rotate, mixing_ends)

    def score_interval(self) -> int:
        return max(self.options.map_epochs * self.training_images // self.spec.net.batch, 100)

    def measure(
        self, network: Network, indices: range, batch: int, on_image: Callable[[], None]
    ) -> Arrays:
        self._outage.check_presence(indices)
        # A copy, so that an image which cannot be read now is tried again the next time.
        validation = replace(self.validation, unreadable=set(self.validation.unreadable))
        score = self._blank_score()
        score.measure(
            Predictor(network),
            validation,
            indices,
            batch,
            self.difficult,
            lambda *_: on_image(),
        )
        self._outage.check_losses(len(validation.unreadable - self.validation.unreadable), indices)
        return score.arrays()

    def judge(self, shares: Iterable[Arrays]) -> Score:
        score = self._blank_score()
        for share in shares:
            score.absorb(share)
        result = score.result()
        lines = [
            *map_lines(result, self.names),
            "",
            f" mean_average_precision (mAP@{result.iou_thresh:.2f}) = {result.map:f} ",
        ]
        return Score(result.map, result.loss, lines, asdict(summarise(result, self.names)))

    def _blank_score(self) -> DetectorScore:
        return DetectorScore(self.spec, self.options.iou_thresh, self.options.thresh)
