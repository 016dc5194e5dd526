"""Reads the label files in YOLO's format, each by its export's class list and shape of rows."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np

from darknetpy.data.sets.box_faults import EDGE_SLACK, wrong_convention
from darknetpy.data.sets.survey import ImageFacts
from darknetpy.errors import DarknetError
from darknetpy.formats.labels import Labels, labels_from, read_rows
from darknetpy.formats.limits import MAX_BAD_SHARE
from darknetpy.formats.printable import counted
from darknetpy.project import notes
from darknetpy.project.labelled_images import LabelledImage, boxes_within_image
from darknetpy.project.reading.class_lists import ClassList
from darknetpy.project.reading.exports import export_folder
from darknetpy.project.reading.labellings import Labelling
from darknetpy.project.reading.placement import STORED, TURNED, turned_upright
from darknetpy.project.reading.row_shapes import RowEvidence, RowShape
from darknetpy.project.reading.text_files import TextFiles

_MENDED = "whose labels are copied without zero-size or repeated boxes, and cut at the edge."
_COLUMNS = "If the rows hold something else, name it, as in -columns class,left,top,right,bottom,_."


def read_label_files(
    texts: TextFiles,
    facts: Mapping[Path, ImageFacts],
    lists: Mapping[Path, ClassList],
    with_keypoints: Collection[Path],
    exif: str | None,
) -> list[Labelling]:
    """Read the labels of the images in `facts`. `lists` is by the label files' folder.

    `with_keypoints` are the folders of the data.yaml files that declare them.
    """
    evidence: dict[Path, RowEvidence] = defaultdict(RowEvidence)
    for folder in lists.keys() & texts.evidence.keys():
        evidence[export_folder(folder)].update(texts.evidence[folder])
    shapes = {
        folder: evidence[export_folder(folder)].shape(
            any(map(folder.is_relative_to, with_keypoints))
        )
        for folder in lists
    }
    labellings, dropped = [], Counter[str]()
    for image, path in texts.yolo.items():
        if image in facts:
            class_list, shape = lists[path.parent], shapes[path.parent]
            labelling = _read(image, facts[image], path, class_list, shape, dropped)
            if image in texts.misplaced:
                labelling.image.label_file = None
            if exif == STORED and facts[image].orientation > 1:
                _redraw(labelling, facts[image].orientation, TURNED)
            labellings.append(labelling)
    for what, count in (+dropped).items():
        if what == "polygons":
            notes.tell(f"{counted(count, 'polygon')} converted to the bounding box.")
        else:
            notes.tell(f"The {what} of {counted(count, 'box')} are skipped.")
    return labellings


def _read(
    image: Path,
    facts: ImageFacts,
    path: Path,
    class_list: ClassList,
    shape: RowShape,
    dropped: Counter[str],
) -> Labelling:
    rows = read_rows(path)
    labels = labels_from(shape.five_columns(rows), path, len(class_list.names) or None)
    six = sum(len(fields) == 6 for _, fields in rows) if shape.extra else 0
    long = sum(len(fields) > 6 for _, fields in rows) if shape.long_rows != "boxes" else 0
    dropped[shape.long_rows] += long
    dropped["confidences" if shape.is_score else "track ids"] += six
    boxes = np.array([box[:5] for box in labels.boxes], np.float32).reshape(-1, 5)
    labelled = LabelledImage(image, facts, boxes, faults=labels.faults or ())
    labelled.label_file = None if labels.faults or six or long else str(path)
    labelled.origins = (path, class_list.path) if class_list.path else (path,)
    labelling = Labelling(labelled, class_list.names, path, incomplete=bool(rows))
    labelling.scored = shape.is_score and six == len(rows) > 0
    if _needs_mending(labels):
        _redraw(labelling, 1, _MENDED)
    return labelling


def _redraw(labelling: Labelling, orientation: int, remark: str) -> None:
    image = labelling.image
    centres, halves = image.boxes[:, :2].astype(float), image.boxes[:, 2:4] / 2
    corners = turned_upright(np.hstack([centres - halves, centres + halves]), orientation)
    image.boxes, image.label_file = boxes_within_image(corners, image.boxes[:, 4]), None
    labelling.remark = remark


def _needs_mending(labels: Labels) -> bool:
    rows = {box[:5] for box in labels.boxes}
    return len(rows) < len(labels.boxes) or any(
        not (w and h) or min(x, y) < -EDGE_SLACK or max(x, y, w, h) > 1 + EDGE_SLACK
        for x, y, w, h, _ in rows
    )


def refuse_bad_rows(labellings: Sequence[Labelling]) -> None:
    """Raise if many rows are malformed, or if an export's are not centres and sizes."""
    faults = [fault for labelling in labellings for fault in labelling.image.faults]
    rows = len(faults) + sum(len(labelling.image.boxes) for labelling in labellings)
    if len(faults) > MAX_BAD_SHARE * rows:
        summary = (
            f"{len(faults):,} of {counted(rows, 'label row')} are bad, over {MAX_BAD_SHARE:.0%}."
        )
        raise DarknetError(notes.with_examples(f"{summary} {_COLUMNS}", faults))
    if faults:
        notes.warn(f"{counted(len(faults), 'bad label row')} skipped.", faults)
    exports = defaultdict(list)
    for labelling in labellings:
        exports[export_folder(labelling.source.parent)].append(labelling)
    for own in exports.values():
        boxes = np.concatenate([labelling.image.boxes for labelling in own])
        if suspicion := wrong_convention(boxes):
            raise DarknetError(
                f"{suspicion.partition(' A row is')[0]} Say what they hold: -columns "
                "class,left,top,right,bottom or class,left,top,width,height; or, if they are "
                "right, class,cx,cy,width,height.",
                own[0].source.parent,
            )
