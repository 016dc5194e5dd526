"""A detector's images and boxes, checked before any work begins."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from darknetpy.data.scan import Scan, scan_list
from darknetpy.errors import DarknetError, located
from darknetpy.formats.atomic import atomic_write
from darknetpy.formats.files import StrPath
from darknetpy.formats.limits import MAX_BAD_SHARE
from darknetpy.formats.paths import PathFinder
from darknetpy.formats.printable import counted, printable

log = logging.getLogger(__name__)

_NAMED_OF_A_KIND = 20


@dataclass(frozen=True)
class DetectionSet:
    """Image i has rows `offsets[i]` to `offsets[i + 1]` of `boxes`: x, y, w, h, class."""

    list_path: Path
    images: list[Path]
    boxes: NDArray[np.float32]
    offsets: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.images)

    def truths(self, index: int) -> NDArray[np.float32]:
        return self.boxes[self.offsets[index] : self.offsets[index + 1]]


def load_training_set(
    list_path: StrPath, classes: int, max_boxes: int, report: bool = True
) -> DetectionSet:
    """Skip a few bad images and rows, as Darknet does; refuse many.

    With `report`, each is warned of and listed in bad.list or bad_label.list.
    """
    scan = scan_list(list_path, classes)
    if report:
        write_bad_lists(scan)
    return training_set(scan, max_boxes, report)


def load_validation_set(list_path: StrPath, classes: int, report: bool = True) -> DetectionSet:
    """Refuse any malformed row, which would falsify the score; skip a few unreadable images."""
    return validation_set(scan_list(list_path, classes), report)


def training_set(scan: Scan, max_boxes: int, report: bool) -> DetectionSet:
    unusable = scan.bad_images + scan.bad_label_files
    bad_rows = scan.bad_rows + scan.empty_boxes
    rows = scan.offsets[-1] + len(scan.bad_rows)
    _refuse_unusable(scan, MAX_BAD_SHARE)
    if len(bad_rows) > MAX_BAD_SHARE * rows:
        summary = f"{len(bad_rows):,} of {rows:,} label rows are bad, over {MAX_BAD_SHARE:.0%}."
        raise _refusal(scan, summary, bad_rows)
    if rows == 0:
        raise DarknetError("every label file is empty: there is nothing to learn.", scan.list_path)
    dataset = as_set(scan, keep_empty_boxes=False)
    if report:
        _warn_of(scan, unusable, "image", "skipped and listed in bad.list")
        _warn_of(scan, bad_rows, "label row", "skipped and listed in bad_label.list")
        _warn_of(scan, scan.overhanging, "box", "cut at the image's edge")
        _report_labels(scan)
        _warn_of_crowds(dataset, max_boxes)
    return dataset


def validation_set(scan: Scan, report: bool) -> DetectionSet:
    if malformed := scan.bad_label_files + scan.bad_rows:
        summary = (
            f"its labels have {counted(len(malformed), 'fault')}, which would falsify the score."
        )
        raise _refusal(scan, summary, malformed)
    _refuse_unusable(scan, share=0.5)
    if report:
        _warn_of(scan, scan.bad_images, "image", "left out of the score")
        _warn_of(scan, scan.empty_boxes, "zero-size box", "counted as missed, as in Darknet")
        _warn_of(scan, scan.overhanging, "box", "scored as written, as in Darknet")
        _report_labels(scan)
    return as_set(scan, keep_empty_boxes=True)


def as_set(scan: Scan, keep_empty_boxes: bool) -> DetectionSet:
    boxes = np.array(scan.values, np.float32).reshape(-1, 5)
    offsets = np.array(scan.offsets, np.int64)
    if not keep_empty_boxes:
        kept = (boxes[:, 2:4] > 0).all(axis=1)
        boxes, offsets = boxes[kept], np.concatenate([[0], np.cumsum(kept)])[offsets]
    return DetectionSet(scan.list_path, scan.images, boxes, offsets)


def write_bad_lists(scan: Scan) -> None:
    """Write Darknet's two lists of faults in the working directory, if there are any."""
    files = scan.bad_images + scan.bad_label_files + scan.missing_labels
    rows = scan.bad_rows + scan.empty_boxes
    for name, lines in (("bad.list", [fault.path for fault in files]), ("bad_label.list", rows)):
        if not lines:
            continue
        try:
            with atomic_write(name) as file:
                file.writelines(f"{printable(line)}\n".encode() for line in dict.fromkeys(lines))
        except DarknetError as error:
            log.warning("%s", error)


def _refuse_unusable(scan: Scan, share: float) -> None:
    unusable = scan.bad_images + scan.bad_label_files
    if len(unusable) > share * scan.listed:
        summary = f"{len(unusable):,} of {scan.listed:,} images cannot be used, over {share:.0%}."
        first = Path(unusable[0].path or "")
        if not first.exists():
            summary += " " + PathFinder(scan.list_path).remedy(str(first))
        raise _refusal(scan, summary, unusable)
    if len(scan.missing_labels) == len(scan.images):
        raise DarknetError(
            f"no image has a label file: {printable(scan.missing_labels[0].path)} does not exist, "
            "for one. Put the labels beside the images, or in labels/ next to images/.",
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
        log.warning("%s", fault)
    if distinct:
        cut = f" (the first {_NAMED_OF_A_KIND} are named)" if distinct[_NAMED_OF_A_KIND:] else ""
        log.warning(
            "%s", located(f"{counted(len(distinct), noun)} {outcome}{cut}.", scan.list_path)
        )


def _report_labels(scan: Scan) -> None:
    _warn_of(scan, scan.missing_labels, "image", "without a label file, taken as background")
    if scan.labels_elsewhere:
        message = f"{counted(scan.labels_elsewhere, 'label file')} read from a labels folder."
        log.info("%s", located(message, scan.list_path))


def _warn_of_crowds(dataset: DetectionSet, max_boxes: int) -> None:
    counts = np.diff(dataset.offsets)
    if crowded := int(np.count_nonzero(counts > max_boxes)):
        message = (
            f"max={max_boxes} cuts boxes from {counted(crowded, 'image')}; "
            f"{printable(dataset.images[counts.argmax()])} has {counts.max()}. "
            "Raise max= in the cfg's last detection layer."
        )
        log.warning("%s", located(message, dataset.list_path))
