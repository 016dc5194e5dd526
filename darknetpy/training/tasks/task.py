"""What differs between training a detector and training anything else."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Protocol

from darknetpy.data.sets.class_set import ClassSet
from darknetpy.data.sets.dataset import DetectionSet
from darknetpy.data.stream import Samples
from darknetpy.formats.datafile import DataFile
from darknetpy.formats.training_state import Record
from darknetpy.model.model import Model
from darknetpy.model.spec import NetworkSpec
from darknetpy.training.options import TrainOptions
from darknetpy.training.parallel.replicas import Arrays
from darknetpy.training.tasks.classifier import ClassifierTask
from darknetpy.training.tasks.detector import DetectorTask
from darknetpy.training.tasks.score import Score


class Task(Protocol):
    """Made from the options, the .data file, the spec and whether to report faults in the data."""

    score_name: str
    plan_lines: list[str]
    training_images: int
    validation_images: int  # 0 unless the run scores

    @property
    def training(self) -> DetectionSet | ClassSet: ...

    @property
    def validation(self) -> DetectionSet | ClassSet:
        """Only a run that scores has one."""

    def samples(self, record: Record) -> Samples: ...

    def score_interval(self) -> int:
        """The iterations between scores, unless -map_every is given."""

    def measure(
        self, model: Model, indices: range, batch: int, on_image: Callable[[], None]
    ) -> Arrays:
        """Run a model on these validation images."""

    def judge(self, shares: Iterable[Arrays]) -> Score:
        """Return the score, from what `measure` gave for consecutive runs of the images."""


TASKS: dict[str, Callable[[TrainOptions, DataFile, NetworkSpec, bool], Task]] = {
    "detector": DetectorTask,
    "classifier": ClassifierTask,
}
