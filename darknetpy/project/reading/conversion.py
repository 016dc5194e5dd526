"""Turns annotations in pixels into YOLO's rows for the upright image."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from darknetpy.data.sets.annotations import AnnotatedImage, AnnotationFile
from darknetpy.data.sets.survey import ImageFacts
from darknetpy.errors import DarknetError
from darknetpy.formats.limits import MAX_LABEL_BOXES
from darknetpy.formats.printable import counted, excerpt
from darknetpy.project import notes
from darknetpy.project.labelled_images import LabelledImage, boxes_within_image
from darknetpy.project.reading.annotated_images import Annotation

Corners = NDArray[np.float64]  # Rows of left, top, right and bottom.

_OVERHANG = 1.02  # A box may pass the edge by this factor and still fit.
# For EXIF's orientations that swap the sides: whether the new x, and the new y, run backwards.
_REVERSED = {5: (False, False), 6: (True, False), 7: (True, True), 8: (False, True)}

_TURNED = "labelled as stored, before EXIF rotation; the boxes are turned with them."
_OTHER_SIZE = "with another size than the annotation states; the boxes are scaled to fit."
_WRONG_SIZE = "with another size than the annotation states; the boxes fit the image, and are kept."
_FRACTIONS = "with coordinates from 0 to 1, which are taken as fractions."
_BEYOND = "with boxes far beyond the edge, which are cut. Were they resized after labelling?"


def convert(
    annotations: Mapping[Path, Annotation], facts: Mapping[Path, ImageFacts], ids: Mapping[str, int]
) -> dict[Path, LabelledImage]:
    """Convert the annotations, say what was taken, and skip the classes that `ids` lacks."""
    images, doubts, unlisted, lost = {}, defaultdict(list), Counter[str](), []
    for image, (file, entry) in annotations.items():
        if len(entry.names) > MAX_LABEL_BOXES:
            message = f"too many boxes for {image.name}: the limit is {MAX_LABEL_BOXES:,}."
            raise DarknetError(message, file.path)
        corners, doubt = in_fractions(entry, facts[image])
        if doubt:
            doubts[doubt].append(image)
        listed = [row for row, name in enumerate(entry.names) if name in ids]
        if len(listed) < len(entry.names):
            unlisted.update(name for name in entry.names if name not in ids)
        boxes = boxes_within_image(corners[listed], [ids[entry.names[row]] for row in listed])
        lost += [image] * (len(listed) - len(boxes))
        images[image] = LabelledImage(image, facts[image], boxes)
    _tell_of_files(annotations, images)
    for doubt, concerned in doubts.items():
        notes.warn(f"{counted(len(concerned), 'image')} {doubt}", concerned)
    if lost:
        count = counted(len(lost), "box")
        notes.warn(f"{count} skipped, as repeats or outside the image.", list(dict.fromkeys(lost)))
    if unlisted:
        notes.warn(
            f"{counted(unlisted.total(), 'box')} skipped, of classes that -names lacks.",
            [f"{excerpt(name)}: {count:,}" for name, count in unlisted.most_common()],
        )
    return images


def in_fractions(entry: AnnotatedImage, facts: ImageFacts) -> tuple[Corners, str | None]:
    """Return the corners as fractions of the upright image, and what had to be assumed for it."""
    corners = np.array(entry.corners).reshape(-1, 4)
    if not entry.corners:
        return corners, None
    actual = facts.width, facts.height
    stated = entry.size or actual
    right, bottom = max(entry.corners[2::4]), max(entry.corners[3::4])
    fits_stated, fits_actual = (
        right <= width * _OVERHANG + 1 and bottom <= height * _OVERHANG + 1
        for width, height in (stated, actual)
    )
    if max(right, bottom) <= _OVERHANG and (corners % 1).any():
        return corners, _FRACTIONS
    if stated == actual:
        return corners / (actual * 2), None if fits_actual else _BEYOND
    swapped = stated == actual[::-1]
    if swapped and fits_stated and facts.orientation in _REVERSED:
        corners = (corners / (stated * 2))[:, [1, 0, 3, 2]]
        for axis in np.flatnonzero(_REVERSED[facts.orientation]):
            corners[:, [axis, axis + 2]] = 1 - corners[:, [axis + 2, axis]]
        return corners, _TURNED
    if fits_actual and (swapped or not fits_stated):
        return corners / (actual * 2), _WRONG_SIZE
    return corners / (stated * 2), _OTHER_SIZE


def _tell_of_files(
    annotations: Mapping[Path, Annotation], images: Mapping[Path, LabelledImage]
) -> None:
    by_kind: dict[str, list[Path]] = defaultdict(list)
    files: dict[Path, AnnotationFile] = {}
    for image, (file, _) in annotations.items():
        by_kind[file.kind].append(image)
        files[file.path] = file
    for kind, own in by_kind.items():
        counts = [len(images[image].boxes) for image in own]
        empty = f", {counts.count(0):,} of them backgrounds" if 0 in counts else ""
        boxes = counted(sum(counts), "box")
        notes.tell(f"Converted {kind}: {boxes} in {counted(len(own), 'image')}{empty}.")
    kept, skipped = Counter[str](), Counter[str]()
    for file in files.values():
        kept.update(file.kept)
        skipped.update(file.skipped)
    for counter, text in ((kept, "Taken as plain boxes"), (skipped, "Skipped")):
        if counter:
            notes.tell(f"{text}: {', '.join(counted(n, noun) for noun, n in counter.items())}.")
    if faults := [fault for file in files.values() for fault in file.faults]:
        notes.warn(f"{counted(len(faults), 'faulty object')} skipped.", faults)
