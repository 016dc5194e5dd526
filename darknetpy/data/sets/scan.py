"""One pass over a list's images and labels, which gathers its boxes and its faults."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np

from darknetpy.data.media.images import probe_image, read_image
from darknetpy.data.sets.box_faults import EDGE_SLACK
from darknetpy.data.sets.origins import refuse_stale
from darknetpy.errors import DarknetError
from darknetpy.formats.files import StrPath
from darknetpy.formats.labels import Box, find_label, label_path, read_labels
from darknetpy.formats.lists import read_numbered_list

Entry = tuple[int | None, Path]

_GREY_LEVELS = 8  # Saving in another format moves a thumbnail by less.


@dataclass
class Scan:
    """The images of a list, with their well-formed rows as x, y, w, h, class."""

    list_path: Path
    images: list[Path] = field(default_factory=list)
    label_files: list[str | None] = field(default_factory=list)
    unusable: set[int] = field(default_factory=set)  # The image or its label file is unreadable.
    values: array[float] = field(default_factory=lambda: array("f"))
    offsets: list[int] = field(default_factory=lambda: [0])
    labels_elsewhere: int = 0  # Label files that are not beside their image.
    bad_images: list[DarknetError] = field(default_factory=list)
    bad_label_files: list[DarknetError] = field(default_factory=list)
    missing_labels: list[DarknetError] = field(default_factory=list)
    bad_rows: list[DarknetError] = field(default_factory=list)
    empty_boxes: list[DarknetError] = field(default_factory=list)
    overhanging: list[DarknetError] = field(default_factory=list)


def scan_list(list_path: StrPath, classes: int | None) -> Scan:
    """Run the quick check, which reads every label but only the two ends of most images."""
    refuse_stale(list_path)
    return scan_entries(list_path, read_numbered_list(list_path), classes, probe_image)


def scan_entries(
    list_path: StrPath,
    entries: Sequence[Entry],
    classes: int | None,
    check_image: Callable[[Path], object],
) -> Scan:
    scan = Scan(Path(list_path), [image for _, image in entries])
    for index, (line, image) in enumerate(entries):
        try:
            check_image(image)
        except DarknetError as fault:
            where = f" (Line {line} of {list_path}.)" if line else ""
            scan.bad_images.append(DarknetError(fault.message + where, image))
            scan.unusable.add(index)
        boxes: list[Box] = []
        scan.label_files.append(path := find_label(image))
        if path:
            try:
                boxes = _read_boxes(scan, image, path, classes)
            except DarknetError as fault:  # Copied, to let go of its traceback and the file's text.
                scan.bad_label_files.append(DarknetError(fault.message, fault.path, fault.line))
                scan.unusable.add(index)
        elif index not in scan.unusable:
            message = "the label file is missing, so the image counts as a background."
            scan.missing_labels.append(DarknetError(message, label_path(image)))
        scan.offsets.append(scan.offsets[-1] + len(boxes))
        for box in boxes:
            scan.values.extend(box[:5])
    _find_shared_labels(scan)
    return scan


def _find_shared_labels(scan: Scan) -> None:
    """Set aside different photos with one label file, such as a.jpg and a.png."""
    first_with: dict[str, Path] = {}
    rivals: dict[str, tuple[Path, Path]] = {}
    for index, (image, path) in enumerate(zip(scan.images, scan.label_files, strict=True)):
        has_boxes = scan.offsets[index] < scan.offsets[index + 1]
        if path and has_boxes and index not in scan.unusable:
            first = first_with.setdefault(path, image)
            if first != image and path not in rivals and not _same_picture(first, image):
                rivals[path] = first, image
    for path, (first, second) in rivals.items():
        message = (
            f"{first.name} and {second.name} are different pictures, and share this label file. "
            "Rename one, and give it labels of its own."
        )
        scan.bad_label_files.append(DarknetError(message, path))
    scan.unusable.update(index for index, path in enumerate(scan.label_files) if path in rivals)


def _same_picture(first: Path, second: Path) -> bool:
    try:
        a, b = (
            cv2.resize(read_image(image, 1), (16, 16), interpolation=cv2.INTER_AREA)
            for image in (first, second)
        )
    except DarknetError:
        return False
    return bool(np.max(cv2.absdiff(a, b)) <= _GREY_LEVELS)


def _read_boxes(scan: Scan, image: Path, path: str, classes: int | None) -> list[Box]:
    labels = read_labels(path, classes)
    scan.labels_elsewhere += not path.startswith(image.as_posix().removesuffix(image.suffix))
    scan.bad_rows += labels.faults
    for x, y, w, h, _, line in labels.boxes:
        if w == 0 or h == 0:
            scan.empty_boxes.append(DarknetError("the box has zero size.", path, line))
        elif min(x, y) < -EDGE_SLACK or max(x, y, w, h) > 1 + EDGE_SLACK:
            message = "the box's centre or size is outside the range 0 to 1."
            scan.overhanging.append(DarknetError(message, path, line))
    return labels.boxes
