"""What a surveyed list shows: its counts, its duplicates, and how its boxes suit a network."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darknetpy.data.sets.anchors import Sizes, best_overlaps
from darknetpy.data.sets.dataset import DetectionSet
from darknetpy.data.sets.survey import Survey
from darknetpy.layers.head import AnchorHead
from darknetpy.layers.region import Region
from darknetpy.model.spec import NetworkSpec

POOR_FIT = 0.3  # The IoU of sizes under which no anchor is a fair start for a box.


class AnchorFit(NamedTuple):
    mean_iou: float
    poor_boxes: int
    idle_anchors: int  # Those that are the best for no box.
    anchors: int


def class_counts(dataset: DetectionSet, classes: int) -> tuple[list[int], list[int]]:
    """For each class, its boxes and the images that have any."""
    ids = dataset.boxes[:, 4].astype(np.int64)
    pairs = np.unique(_image_of_box(dataset) * classes + ids)
    boxes, images = (np.bincount(x, minlength=classes) for x in (ids, pairs % max(classes, 1)))
    return boxes.tolist(), images.tolist()


def count_backgrounds(dataset: DetectionSet) -> int:
    empty = np.flatnonzero(np.diff(dataset.offsets) == 0)
    return len(set(empty.tolist()) - dataset.unreadable)


def repeated_boxes(dataset: DetectionSet) -> list[Path]:
    """The image of each row that repeats an earlier row of its label file."""
    rows = np.column_stack([_image_of_box(dataset), dataset.boxes])
    rows = rows[np.lexsort(rows.T[::-1])]
    repeats = rows[1:][(rows[1:] == rows[:-1]).all(axis=1)]
    return [dataset.images[int(index)] for index in repeats[:, 0]]


def duplicates(survey: Survey) -> list[tuple[Path, Path]]:
    """Each image whose file has the same content as an earlier one's, with that one."""
    first: dict[bytes, Path] = {}
    pairs = []
    for digest, image in _fingerprints(survey):
        if digest in first:
            pairs.append((image, first[digest]))
        else:
            first[digest] = image
    return pairs


def in_both(validation: Survey, training: Survey) -> list[tuple[Path, Path]]:
    """Each validation image that is also trained on, under whatever name."""
    trained = dict(_fingerprints(training))
    return [(image, trained[x]) for x, image in _fingerprints(validation) if x in trained]


def sizes_in_network(
    dataset: DetectionSet, survey: Survey, spec: NetworkSpec
) -> tuple[Sizes, NDArray[np.int64]]:
    """The width and height in network pixels of each box that has an area, and its image."""
    frame = np.array([spec.net.shape.width, spec.net.shape.height], np.float32)
    images = _image_of_box(dataset)
    sizes = dataset.boxes[:, 2:4] * frame
    if spec.net.letter_box:
        pixels = np.array([(x.width, x.height) if x else frame for x in survey.facts]) / frame
        sizes *= (pixels / pixels.max(axis=1, keepdims=True))[images]
    has_area = (sizes > 0).all(axis=1)
    return sizes[has_area], images[has_area]


def anchor_fit(sizes: Sizes, spec: NetworkSpec) -> AnchorFit | None:
    """How near each size is to its best anchor, among those that some head uses."""
    anchors = np.array(sorted(set(_anchors_in_pixels(spec))), np.float32)
    if not len(anchors) or not len(sizes):
        return None
    best = best_overlaps(sizes, anchors)
    idle = sum(not (best_overlaps(sizes, anchor[None]) == best).any() for anchor in anchors)
    return AnchorFit(float(best.mean()), int((best < POOR_FIT).sum()), idle, len(anchors))


def _anchors_in_pixels(spec: NetworkSpec) -> Iterator[tuple[float, float]]:
    for head in spec.heads:
        if not isinstance(head, AnchorHead):
            continue
        # [region] counts its anchors in cells, and [yolo] in pixels.
        unit = head.inputs[0] if isinstance(head, Region) else spec.net.shape
        across, down = spec.net.shape.width / unit.width, spec.net.shape.height / unit.height
        for index in head.mask:
            yield head.anchors[index][0] * across, head.anchors[index][1] * down


def _image_of_box(dataset: DetectionSet) -> NDArray[np.int64]:
    return np.repeat(np.arange(len(dataset)), np.diff(dataset.offsets))


def _fingerprints(survey: Survey) -> Iterator[tuple[bytes, Path]]:
    for facts, image in zip(survey.facts, survey.scan.images, strict=True):
        if facts:
            yield facts.digest, image
