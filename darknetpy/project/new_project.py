"""`init`: from a folder of labelled images to the lists and the cfg that training needs."""

from __future__ import annotations

import logging
import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from darknetpy.data.media.images import probe_image, read_image
from darknetpy.data.sets.anchors import best_overlaps, find_anchors
from darknetpy.data.sets.dataset import DetectionSet, training_set, validation_set
from darknetpy.data.sets.scan import Scan, scan_entries
from darknetpy.errors import DarknetError, located
from darknetpy.formats.labels import find_label
from darknetpy.formats.limits import MAX_LABEL_BOXES
from darknetpy.formats.lists import images_in
from darknetpy.formats.printable import counted
from darknetpy.layers.net import Net
from darknetpy.model.architectures import MODELS, cfg_text
from darknetpy.model.spec import read_spec
from darknetpy.project.labelled_folder import find_names, read_class_names, split, split_of

logger = logging.getLogger(__name__)

_MOST_UNNAMED_CLASSES = 10_000


@dataclass(frozen=True)
class InitOptions:
    model: str = "yolov4-tiny"
    names: str | None = None  # the file; by default it is looked for
    valid_share: float = 0.2
    seed: int = 0
    net: Mapping[str, str] = field(default_factory=dict)  # keys of [net] to set


class Project(NamedTuple):
    names: list[str]
    train: list[Path]
    valid: list[Path]
    cfg: str  # its text
    max_batches: int
    anchor_fit: float | None = None  # the mean IoU of the boxes and their best anchors


def plan_project(folder: Path, options: InitOptions) -> Project:
    """Reads the folder, and writes nothing."""
    if not folder.is_dir():
        raise DarknetError("this is no folder. Name the one that holds the images.", folder)
    net = _net_of(options)
    folder = Path(os.path.abspath(folder))
    # A list has a path on each line, so it cannot name a file with a line end in its name.
    images = [image for image in images_in(folder) if len(str(image).splitlines()) == 1]
    plan = _plan_detector if MODELS[options.model].anchors else _plan_classifier
    return plan(folder, images, options, net)


def _plan_detector(folder: Path, images: list[Path], options: InitOptions, net: Net) -> Project:
    labelled = [image for image in images if find_label(image)]
    if not labelled:
        raise DarknetError(
            "no image has a label file. Put a .txt file in YOLO's format beside each, or in "
            "labels/ next to images/. For a folder with one folder a class, use -model darknet19.",
            folder,
        )
    if unlabelled := len(images) - len(labelled):
        message = (
            f"{counted(unlabelled, 'image')} without a label file left out. To use one as a "
            "background, give it an empty label file."
        )
        logger.warning("%s", located(message, folder))
    names_path = options.names or find_names(folder)
    names = read_class_names(names_path) if names_path else []
    if names_path:
        logger.info("The class names are those of %s.", names_path)
    classes = len(names) or _MOST_UNNAMED_CLASSES
    scan = _scan(folder, labelled, classes)
    usable = training_set(scan, MAX_LABEL_BOXES, report=False)
    if faults := scan.bad_images + scan.bad_label_files + scan.bad_rows + scan.empty_boxes:
        logger.warning(
            "%s in the images and labels will be skipped; `darknetpy check` lists all.\n  %s",
            counted(len(faults), "fault"),
            faults[0],
        )
    if not names:
        names = [f"class{class_id}" for class_id in range(int(usable.boxes[:, 4].max()) + 1)]
        logger.warning("No class names were found, so they are numbered: edit the .names file.")
    # A malformed row would falsify the score.
    malformed = {os.fspath(fault.path or "") for fault in scan.bad_rows}
    unfit = {image for image in usable.images if malformed and find_label(image) in malformed}
    train, valid = split(usable.images, folder, options.valid_share, options.seed, unfit)
    if unfit.intersection(valid):
        validation_set(_scan(folder, valid, classes), report=False)  # raises, naming the rows

    sizes = _box_sizes(usable, train, net)
    anchors = find_anchors(sizes, len(MODELS[options.model].anchors), options.seed).round().clip(1)
    # The advice of Darknet's README.
    iterations = max(2000 * len(names), 6000, len(train))
    text, iterations = _cfg(options, net, len(names), iterations, anchors.astype(int).tolist())
    return Project(
        names, train, valid, text, iterations, float(best_overlaps(sizes, anchors).mean())
    )


def _scan(folder: Path, images: Sequence[Path], classes: int) -> Scan:
    return scan_entries(folder, [(None, image) for image in images], classes, probe_image)


def _box_sizes(dataset: DetectionSet, train: list[Path], net: Net) -> np.ndarray:
    """Of the training boxes, in the network's pixels."""
    training = set(train)
    chosen = np.repeat([image in training for image in dataset.images], np.diff(dataset.offsets))
    pixels = np.array([net.shape.width, net.shape.height], np.float32)
    if net.letter_box:  # the typical image fills only part of the input
        samples = train[:: max(len(train) // 15, 1)]
        typical = np.median([read_image(image).shape[1::-1] for image in samples], axis=0)
        pixels = (typical * (pixels / typical).min()).astype(np.float32)
    return dataset.boxes[chosen, 2:4] * pixels


def _plan_classifier(folder: Path, images: list[Path], options: InitOptions, net: Net) -> Project:
    """An image's class is the name of its folder."""
    images = [
        one for one in images if one.parent != folder and not split_of(one, one.parent.parent)
    ]
    names = sorted({image.parent.name for image in images})
    if len(names) < 2:
        raise DarknetError(
            f"{options.model} is a classifier: it needs a folder of images for each of two classes "
            "or more. For boxes, choose a YOLO model.",
            folder,
        )
    train, valid = split(images, folder, options.valid_share, options.seed)
    hundred_epochs = 100 * len(train) // net.batch
    return Project(names, train, valid, *_cfg(options, net, len(names), max(hundred_epochs, 1000)))


def _cfg(
    options: InitOptions,
    net: Net,
    classes: int,
    iterations: int,
    anchors: list[list[int]] | None = None,
) -> tuple[str, int]:
    """Its text and its max_batches."""
    if "max_batches" in options.net:
        iterations = net.schedule.max_batches
    text = cfg_text(
        options.model,
        classes=classes,
        anchors=tuple((width, height) for width, height in anchors) if anchors else None,
        size=(net.shape.width, net.shape.height),
        max_batches=iterations,
        net={"burn_in": min(iterations // 6, 1000), **options.net},
    )
    return text, iterations


def _net_of(options: InitOptions) -> Net:
    """The model's [net] with the options in it; an error if the network cannot be built so."""
    text = cfg_text(options.model)
    with tempfile.TemporaryDirectory() as scratch:
        (path := Path(scratch, "net.cfg")).write_text(text)
        try:
            return read_spec(path, options.net).net
        except DarknetError as error:
            message = f"{options.model} does not work with these settings: {error.message}"
            raise DarknetError(message) from None
