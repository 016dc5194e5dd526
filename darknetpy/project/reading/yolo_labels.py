"""Finds and reads the label files in YOLO's format, and mends what has one meaning."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from darknetpy.data.sets.box_faults import EDGE_SLACK
from darknetpy.data.sets.survey import ImageFacts
from darknetpy.errors import DarknetError
from darknetpy.formats.labels import Labels, LongRows, find_label, read_labels
from darknetpy.formats.limits import MAX_BAD_SHARE
from darknetpy.formats.printable import counted
from darknetpy.project import notes
from darknetpy.project.labelled_images import LabelledImage, boxes_within_image
from darknetpy.project.reading.contents import Contents
from darknetpy.project.reading.image_index import ImageIndex

_SLIP = re.compile(r"(?:\.xml|\.json|\.txt|[-_.]labels?| +)+$", re.IGNORECASE)


def find_label_files(
    contents: Contents, index: ImageIndex, known: Collection[Path]
) -> tuple[dict[Path, str], set[Path]]:
    """Return each image's label file, and the images for which training would not find it.

    Those have a misplaced or misnamed one, such as a.xml.txt. `known` files are no label files.
    """
    files = {image: label for image in contents.images if (label := find_label(image))}
    taken = set(files.values())
    strays: dict[Path, Path] = {}
    malformed: dict[Path, Path] = {}
    orphans = []
    for path in contents.with_suffix(".txt"):
        if str(path) in taken or path in known:
            continue
        image = index.find(path.stem, path) or index.find(_SLIP.sub("", path.stem), path)
        if image in files:
            continue
        with suppress(DarknetError):
            labels = read_labels(path, long_rows="polygons")
            if image:
                (strays if labels.boxes or not labels.faults else malformed).setdefault(image, path)
            elif labels.boxes:
                orphans.append(path)
    if not files and not contents.with_suffix(".xml", ".json"):
        strays = {**malformed, **strays}  # Reading them will say what is wrong with their rows.
    if strays:
        notes.warn(
            f"{counted(len(strays), 'label file')} taken from where training would not look.",
            [f"{path} should be {image.with_suffix('.txt')}" for image, path in strays.items()],
        )
    if orphans:
        notes.warn(f"{counted(len(orphans), 'label file')} without an image left out.", orphans)
    return {**files, **{image: str(path) for image, path in strays.items()}}, set(strays)


def read_label_files(
    files: Mapping[Path, str],
    misplaced: Collection[Path],
    facts: Mapping[Path, ImageFacts],
    classes: int,
    long_rows: LongRows,
) -> dict[Path, LabelledImage]:
    """Read the labels of the images in `facts`. A few malformed rows are skipped; many raise."""
    images: dict[Path, LabelledImage] = {}
    unreadable, mended = [], []
    rows = polygons = skeletons = 0
    for image, path in files.items():
        if image not in facts:
            continue
        try:
            labels = read_labels(path, classes, long_rows)
        except DarknetError as fault:
            unreadable.append(DarknetError(fault.message, fault.path, fault.line))
            continue
        one = LabelledImage(image, facts[image], _as_array(labels), path, labels.faults or ())
        if _needs_mending(labels):
            centres, halves = one.boxes[:, :2].astype(float), one.boxes[:, 2:4] / 2
            corners = np.hstack([centres - halves, centres + halves])
            one.boxes, one.label_file = boxes_within_image(corners, one.boxes[:, 4]), None
            mended.append(path)
        if labels.faults or labels.polygons or labels.skeletons or image in misplaced:
            one.label_file = None
        images[image] = one
        rows += len(labels.boxes) + len(labels.faults)
        polygons, skeletons = polygons + labels.polygons, skeletons + labels.skeletons
    _skip_or_refuse(unreadable, len(files), "label file", "left out, with their images")
    _skip_or_refuse(
        [x for one in images.values() for x in one.faults], rows, "label row", "skipped"
    )
    if polygons:
        notes.tell(f"{counted(polygons, 'polygon')} converted to the bounding box.")
    if skeletons:
        notes.tell(f"The keypoints of {counted(skeletons, 'box')} are skipped.")
    if mended:
        notes.tell(
            f"{counted(len(mended), 'label file')} copied without zero-size or repeated boxes, "
            "and cut at the image's edge.",
            mended,
        )
    return images


def _as_array(labels: Labels) -> np.ndarray:
    return np.array([box[:5] for box in labels.boxes], np.float32).reshape(-1, 5)


def _needs_mending(labels: Labels) -> bool:
    rows = {box[:5] for box in labels.boxes}
    return len(rows) < len(labels.boxes) or any(
        not (w and h) or min(x, y) < -EDGE_SLACK or max(x, y, w, h) > 1 + EDGE_SLACK
        for x, y, w, h, _ in rows
    )


def _skip_or_refuse(faults: list[DarknetError], total: int, noun: str, outcome: str) -> None:
    if len(faults) > MAX_BAD_SHARE * total:
        summary = f"{len(faults):,} of {counted(total, noun)} are bad, over {MAX_BAD_SHARE:.0%}."
        raise DarknetError(notes.with_examples(summary, faults))
    if faults:
        notes.warn(f"{counted(len(faults), 'bad ' + noun)} {outcome}.", faults)
