"""Darknet's augmented samples, for a user's own torch loop."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import torch
import torch.utils.data
from torch import Tensor

from darknetpy import values
from darknetpy.api.arguments import whole_number
from darknetpy.api.detections import NoSuchRow
from darknetpy.data.augment.class_samples import ClassSamples
from darknetpy.data.augment.detection_samples import DetectionSamples
from darknetpy.data.sets.class_set import load_class_set, read_class_labels
from darknetpy.data.sets.dataset import load_training_set
from darknetpy.data.stream import Samples
from darknetpy.formats.datafile import DataFile, read_data
from darknetpy.formats.files import StrPath
from darknetpy.infer.classify import count_classes
from darknetpy.model.spec import NetworkSpec, read_spec
from darknetpy.values import checked


class Dataset(torch.utils.data.Dataset[tuple[Tensor, Tensor]]):
    """The samples of a whole training run, each an image and its truths as `Network.loss` takes.

    Its length is the cfg's `max_batches` times `batch`. The samples are already shuffled, and each
    depends only on the seed and its index, so any number of workers gives the same ones.
    """

    def __init__(
        self,
        data: StrPath,
        cfg: StrPath,
        *,
        seed: int = 0,
        overrides: Mapping[str, object] | None = None,
    ) -> None:
        """`overrides` replaces keys of the cfg's [net], such as `width` or `max_batches`."""
        keys = checked("overrides", {} if overrides is None else overrides, values.cfg_keys)
        spec = read_spec(checked("cfg", cfg, values.path), keys)
        lists = read_data(checked("data", data, values.path))
        self._samples = _samples(lists, spec, whole_number("seed", seed, 0))
        self._shape, self._length = spec.net.shape, spec.net.schedule.max_batches * spec.net.batch
        if not self._length:
            raise spec.net_section.error(
                "max_batches", "max_batches gives a Dataset its length: set it above 0"
            )

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        """Return float32 (channels, height, width) from 0 to 1, and truths padded with zeros."""
        try:
            index = range(self._length)[index].__index__()
        except (IndexError, TypeError, AttributeError):
            raise NoSuchRow(f"these {self._length} samples have no sample {index!r}") from None
        channels, height, width = self._shape
        images = np.empty((1, height, width, channels), np.uint8)
        truths = np.empty((1, *self._samples.truth_shape), np.float32)
        self._samples.fill([index], images, truths)
        return torch.from_numpy(images[0]).permute(2, 0, 1) / 255, torch.from_numpy(truths[0])


def _samples(data: DataFile, spec: NetworkSpec, seed: int) -> Samples:
    if spec.heads:
        head, listed = spec.last_head, data.file("train", "data/train.txt")
        return DetectionSamples(load_training_set(listed, head.classes, head.max_boxes), spec, seed)
    classes = count_classes(spec)
    labels = read_class_labels(data, classes)
    images = load_class_set(data.file("train", "data/train.list"), labels, True)
    return ClassSamples(images, spec, classes, seed)
