"""A detector's images and boxes, checked before any work begins."""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from darknetpy.data.media.images import probe_image
from darknetpy.data.sets.annotations.guesses import GUESSES_FILE
from darknetpy.data.sets.box_faults import wrong_convention
from darknetpy.data.sets.guessed_labels import GuessedLabels
from darknetpy.data.sets.scan import Scan, scan_entries, scan_list
from darknetpy.errors import DarknetError, located
from darknetpy.formats.atomic import atomic_write
from darknetpy.formats.files import StrPath
from darknetpy.formats.labels import find_label, read_ignored
from darknetpy.formats.limits import MAX_BAD_SHARE
from darknetpy.formats.lists import read_numbered_list
from darknetpy.formats.paths import PathFinder
from darknetpy.formats.printable import counted, printable

logger = logging.getLogger(__name__)

_NAMED_OF_A_KIND = 20


@dataclass(frozen=True)
class DetectionSet:
    """Image i has rows `offsets[i]` to `offsets[i + 1]` of `boxes`: x, y, w, h, class."""

    list_path: Path
    images: list[Path]
    boxes: NDArray[np.float32]
    offsets: NDArray[np.int64]
    # Images that have been warned of. A validation set keeps them: their truths count as missed.
    unreadable: set[int] = field(default_factory=set)
    ignored_rows: dict[int, NDArray[np.float32]] = field(default_factory=dict)  # by image

    def __len__(self) -> int:
        return len(self.images)

    def truths(self, index: int) -> NDArray[np.float32]:
        return self.boxes[self.offsets[index] : self.offsets[index + 1]]

    def ignored(self, index: int) -> NDArray[np.float32]:
        """Return the regions that scoring ignores, as rows like the truths; class -1 is any.

        A difficult object is among both. Only a validation set has any.
        """
        return self.ignored_rows.get(index, self.boxes[:0])


def load_training_set(
    list_path: StrPath, classes: int, max_boxes: int | None, report: bool = True
) -> DetectionSet:
    """Skip a few bad images and rows, as Darknet does; refuse many.

    With `report`, each is warned of and listed in bad.list or bad_label.list.
    """
    scan = scan_list(list_path, classes)
    if report:
        write_bad_lists(scan)
    return training_set(scan, max_boxes, report)


def load_validation_set(list_path: StrPath, classes: int, report: bool = True) -> DetectionSet:
    """Refuse any malformed row, and more than a few unreadable images: both falsify a score."""
    return validation_set(scan_list(list_path, classes), report)


def load_difficult_set(
    list_path: StrPath, validation: DetectionSet, classes: int | None
) -> DetectionSet:
    """Load the boxes that may be found or missed, line for line with `validation`.

    The list's images need not exist: they only lead to the label files.
    """
    entries = read_numbered_list(list_path, lambda image: find_label(image) is not None)
    if len(entries) != len(validation):
        raise DarknetError(
            f"this list has {counted(len(entries), 'line')} and {validation.list_path} has "
            f"{len(validation):,}: `difficult` must match `valid` line for line.",
            list_path,
        )
    scan = scan_entries(list_path, entries, classes, lambda _: None)
    _refuse_malformed(scan)
    if not any(scan.label_files):  # Few images have difficult boxes, but some must.
        raise _missing_labels(scan)
    return as_set(scan)


def refuse_unreadable(list_path: StrPath, images: Sequence[Path]) -> None:
    """Raise if more than a few of a list's images cannot be read. It needs no labels."""
    scan = Scan(Path(list_path), list(images))
    for index, image in enumerate(images):
        try:
            probe_image(image)
        except DarknetError as fault:
            scan.bad_images.append(DarknetError(fault.message, image))
            scan.unusable.add(index)
    _refuse_unusable(scan)


def training_set(scan: Scan, max_boxes: int | None, report: bool) -> DetectionSet:
    unusable = scan.bad_images + scan.bad_label_files
    bad_rows = scan.bad_rows + scan.empty_boxes
    rows = scan.offsets[-1] + len(scan.bad_rows)
    _refuse_unusable(scan)
    _refuse_unlabelled(scan)
    if len(bad_rows) > MAX_BAD_SHARE * rows:
        summary = f"{len(bad_rows):,} of {rows:,} label rows are bad, over {MAX_BAD_SHARE:.0%}."
        raise _refusal(scan, summary, bad_rows)
    if not rows:
        raise DarknetError(
            "every label file is empty, so there is nothing to learn. Export the labels again, as "
            "boxes in YOLO's format.",
            scan.list_path,
        )
    dataset = _usable_part(as_set(scan))
    if report:
        _warn_of(scan, unusable, "image", "skipped and listed in bad.list")
        _warn_of(scan, bad_rows, "label row", "skipped and listed in bad_label.list")
        _warn_of(scan, scan.overhanging, "box", "cut at the image's edge")
        _report_labels(scan)
        if max_boxes is not None:
            _warn_of_crowds(dataset, max_boxes)
    return dataset


def validation_set(scan: Scan, report: bool) -> DetectionSet:
    _refuse_malformed(scan)
    _refuse_unusable(scan)
    _refuse_unlabelled(scan)
    _refuse_guesses(scan)
    if report:
        _warn_of(scan, scan.bad_images, "image", "unreadable; their boxes count as missed")
        _warn_of(scan, scan.empty_boxes, "zero-size box", "counted as missed, as in Darknet")
        _warn_of(scan, scan.overhanging, "box", "scored as written, as in Darknet")
        _report_labels(scan)
    dataset = as_set(scan)
    for index, path in enumerate(scan.label_files):
        if path and (regions := read_ignored(path)):
            dataset.ignored_rows[index] = np.array([box[:5] for box in regions], np.float32)
    return dataset


def as_set(scan: Scan) -> DetectionSet:
    """Return every listed image, with every well-formed row."""
    boxes = np.array(scan.values, np.float32).reshape(-1, 5)
    offsets = np.array(scan.offsets, np.int64)
    return DetectionSet(scan.list_path, scan.images, boxes, offsets, set(scan.unusable))


def _usable_part(whole: DetectionSet) -> DetectionSet:
    """Return the set without its unreadable images and its boxes of no area."""
    usable = np.ones(len(whole), bool)
    usable[list(whole.unreadable)] = False
    kept = (whole.boxes[:, 2:4] > 0).all(axis=1) & np.repeat(usable, np.diff(whole.offsets))
    offsets = np.concatenate([[0], np.cumsum(kept)])[whole.offsets][np.append(usable, True)]
    images = list(compress(whole.images, usable))
    return DetectionSet(whole.list_path, images, whole.boxes[kept], offsets)


def write_bad_lists(*scans: Scan) -> None:
    """Write Darknet's two lists of faults in the working directory, if there are any."""
    files = [
        x for scan in scans for x in scan.bad_images + scan.bad_label_files + scan.missing_labels
    ]
    rows = [fault for scan in scans for fault in scan.bad_rows + scan.empty_boxes]
    for name, lines in (("bad.list", [fault.path for fault in files]), ("bad_label.list", rows)):
        if not lines:
            continue
        try:
            with atomic_write(name) as file:
                file.writelines(f"{x}\n".encode() for x in dict.fromkeys(map(printable, lines)))
        except DarknetError as error:
            logger.warning("%s", error)


def _refuse_malformed(scan: Scan) -> None:
    if malformed := scan.bad_label_files + scan.bad_rows:
        summary = (
            f"its labels have {counted(len(malformed), 'fault')}, which would falsify the score."
        )
        raise _refusal(scan, summary, malformed)


def _refuse_unusable(scan: Scan) -> None:
    unusable = scan.bad_images + scan.bad_label_files
    count, listed = len(scan.unusable), len(scan.images)
    if count > MAX_BAD_SHARE * listed:
        summary = f"{count:,} of {listed:,} images cannot be used, over {MAX_BAD_SHARE:.0%}."
        first = str(unusable[0].path)
        if not os.path.exists(first):
            summary += " " + PathFinder(scan.list_path).remedy(first)
        raise _refusal(scan, summary, unusable)


def _refuse_unlabelled(scan: Scan) -> None:
    if len(scan.missing_labels) > (len(scan.images) - len(scan.unusable)) / 2:
        raise _missing_labels(scan)


def _refuse_guesses(scan: Scan) -> None:
    guessed = GuessedLabels()
    labelled = zip(scan.images, scan.label_files, strict=True)
    if unedited := [path for image, path in labelled if path and guessed.holds(image, path)]:
        summary = (
            f"the labels of {counted(len(unedited), 'image')} are a model's unedited "
            "guesses, which cannot judge a model. Correct them; or, if a "
            f"person has checked them all, delete {GUESSES_FILE} from the images' folder."
        )
        raise DarknetError("\n  ".join([summary, *map(printable, unedited[:5])]), scan.list_path)


def _missing_labels(scan: Scan) -> DarknetError:
    if any(scan.label_files):
        count = f"{len(scan.missing_labels):,} of {len(scan.images):,} images have no label file"
    else:
        count = "no image has a label file"
    return DarknetError(
        f"{count}: {printable(scan.missing_labels[0].path)} does not exist, for one. Put the "
        "labels beside the images, or in labels/ next to images/. Give each background an empty "
        "label file.",
        scan.list_path,
    )


def _refusal(scan: Scan, summary: str, faults: Sequence[DarknetError]) -> DarknetError:
    lines = [summary, *(printable(fault) for fault in faults[:5])]
    if len(faults) > 5:
        lines.append(f"... and {len(faults) - 5:,} more. `darknetpy check` lists them.")
    return DarknetError("\n  ".join(lines), scan.list_path)


def _warn_of(scan: Scan, faults: Sequence[DarknetError], noun: str, outcome: str) -> None:
    # A list may name an image many times, to weight it.
    distinct = list(dict.fromkeys(map(printable, faults)))
    for fault in distinct[:_NAMED_OF_A_KIND]:
        logger.warning("%s", fault)
    if distinct:
        cut = f" (the first {_NAMED_OF_A_KIND} are named)" if distinct[_NAMED_OF_A_KIND:] else ""
        logger.warning(
            "%s", located(f"{counted(len(distinct), noun)} {outcome}{cut}.", scan.list_path)
        )


def _report_labels(scan: Scan) -> None:
    if suspicion := wrong_convention(np.asarray(scan.values).reshape(-1, 5)):
        logger.warning("%s", located(suspicion, scan.list_path))
    _warn_of(scan, scan.missing_labels, "image", "without a label file, taken as background")
    if scan.labels_elsewhere:
        message = f"{counted(scan.labels_elsewhere, 'label file')} read from a labels folder."
        logger.info("%s", located(message, scan.list_path))


def _warn_of_crowds(dataset: DetectionSet, max_boxes: int) -> None:
    counts = np.diff(dataset.offsets)
    if crowded := int(np.count_nonzero(counts > max_boxes)):
        message = (
            f"max={max_boxes} cuts boxes from {counted(crowded, 'image')}; "
            f"{printable(dataset.images[counts.argmax()])} has {counts.max()}. "
            "Remove max= from the cfg's heads to keep them all."
        )
        logger.warning("%s", located(message, dataset.list_path))
