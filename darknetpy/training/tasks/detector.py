"""`detector train`: the Task for networks with detection heads."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import asdict, replace

from darknetpy.data.augment.detection_samples import DetectionSamples
from darknetpy.data.augment.sources import file_stamp
from darknetpy.data.augment.tiling import scales_of_set
from darknetpy.data.sets.dataset import (
    DetectionSet,
    load_training_set,
    load_validation_set,
    validation_set,
)
from darknetpy.data.sets.scan import scan_entries
from darknetpy.data.stream import Samples
from darknetpy.evaluation.darknet_lines import map_lines
from darknetpy.evaluation.detector import DetectorScore
from darknetpy.evaluation.evaluation import summarise
from darknetpy.evaluation.ignored import split_ignored
from darknetpy.formats.datafile import DataFile
from darknetpy.formats.names import read_names
from darknetpy.formats.training_state import Record
from darknetpy.infer.predict import Predictor
from darknetpy.model.model import Model
from darknetpy.model.spec import NetworkSpec
from darknetpy.results.postprocess import PostprocessOptions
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
        self.options, self.data, self.spec = options, data, spec
        head = spec.last_head
        self.validation_images = 0
        self.plan_lines: list[str] = []
        self._postprocess = PostprocessOptions()
        if options.scores:
            self.names = read_names(data.file("names", "data/names.list"), head.classes)
            if report:
                warn_of_mirroring(spec, self.names)
            self._take_validation(load_validation_set(data.valid_list(), head.classes, report))
            self.validation_images = len(self.validation)
            self._outage = OutageWatch(self.validation.images)
        train_list = data.file("train", "data/train.txt")
        most = None if options.tile else head.max_boxes
        self.training = load_training_set(train_list, head.classes, most, report)
        self.training_images = len(self.training)

    def samples(self, record: Record) -> Samples:
        """Return the run's samples. Under `-tile` a record without scales gets them."""
        if self.options.tile and not record.tile_scales:
            _, height, width = self.spec.net.shape
            record.tile_scales = list(scales_of_set(self.training, (width, height)))
        if scales := tuple(record.tile_scales):
            self._postprocess = PostprocessOptions(tile=True, tile_scales=scales)
            listed = " and ".join(f"{scale:g}" for scale in scales)
            self.plan_lines = [f"Tiles: training and detection cut pictures at scale {listed}"]
        elif self.options.tile:
            self.plan_lines = ["Tiles: none, since whole pictures leave the boxes large enough"]
        return DetectionSamples(self.training, self.spec, record.seed, self.options.rotate, scales)

    def score_interval(self) -> int:
        return max(self.options.map_epochs * self.training_images // self.spec.net.batch, 100)

    def measure(
        self, model: Model, indices: range, batch: int, on_image: Callable[[], None]
    ) -> Arrays:
        self._outage.check_presence(indices)
        self._follow_replaced_images()
        # A copy, so that an image which cannot be read now is tried again the next time.
        validation = replace(self.validation, unreadable=set(self.validation.unreadable))
        score = self._blank_score()
        score.measure(
            Predictor(model),
            validation,
            indices,
            batch,
            self.difficult,
            lambda *_: on_image(),
            self._postprocess,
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

    def _take_validation(self, listed: DetectionSet) -> None:
        self.validation, self.difficult = split_ignored(listed, self.data, len(self.names))
        self._stamps = list(map(file_stamp, listed.images))

    def _follow_replaced_images(self) -> None:
        """Read the labels again if an image has changed, so that it does not get its old boxes."""
        known = self.validation
        if list(map(file_stamp, known.images)) != self._stamps:
            entries = [(None, image) for image in known.images]
            scan = scan_entries(known.list_path, entries, len(self.names), lambda _: None)
            fresh = validation_set(scan, report=False)
            self._take_validation(replace(fresh, unreadable=known.unreadable))

    def _blank_score(self) -> DetectorScore:
        return DetectorScore(self.spec, self.options.iou_thresh, self.options.thresh)
