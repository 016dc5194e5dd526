"""Puts annotations' boxes in their place on the upright image, as fractions of it.

What the numbers mean, and how EXIF was treated, is settled for each export from all its images.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from darknetpy.data.sets.annotations.records import Layout
from darknetpy.data.sets.survey import ImageFacts
from darknetpy.errors import DarknetError
from darknetpy.formats.limits import MAX_LABEL_BOXES
from darknetpy.project import notes
from darknetpy.project.labelled_images import NO_BOXES, LabelledImage, boxes_within_image
from darknetpy.project.reading.annotated_images import Annotation
from darknetpy.project.reading.exports import Export, only_fit, settle
from darknetpy.project.reading.labellings import Labelling

Corners = NDArray[np.float64]  # Rows of left, top, right and bottom.
Size = tuple[float, float]

STORED, UPRIGHT = "stored", "upright"
TURNED = "labelled as stored, before EXIF rotation; the boxes are turned with them."

_OVERHANG = 0.02  # A box may pass the edge by this share of the side, and a pixel, and still fit.
_LARGEST_FRACTION = 1.5
_LEAST_INSIDE = 0.25  # Of a box's area. Sets that label hidden parts too have few boxes with less.
# For each EXIF orientation: whether the axes swap, and whether the new x and y run backwards.
_TURNS = {
    2: (False, True, False), 3: (False, True, True), 4: (False, False, True),
    5: (True, False, False), 6: (True, True, False), 7: (True, True, True), 8: (True, False, True),
}  # fmt: skip
_COLUMNS: dict[Layout, str] = {
    "corners": "left,top,right,bottom",
    "corner and size": "left,top,width,height",
    "centre and size": "cx,cy,width,height",
}

_FRACTIONS = "with coordinates from 0 to 1, which are taken as fractions."
_SCALED = "resized after labelling; the boxes are scaled to fit."
_WRONG_SIZE = "with a wrong size in the annotation; the boxes fit the image, and are kept."
_EXIF_DOUBT = (
    "with an EXIF rotation, where nothing shows whether the labelling tool applied it. Give "
    "-exif upright if it showed the photos as a viewer does, and else -exif stored."
)
_ROTATED_DOUBT = (
    "with width and height the other way round than in the annotation, so rotated after "
    "labelling. Use the images that were labelled."
)
_BEYOND_DOUBT = (
    "with boxes mostly outside the image. If they were resized after labelling, use the "
    "originals. If the labels are a table, name its columns with -columns."
)


@dataclass(slots=True)
class _Work:
    """An annotation with boxes, on its way from the file's numbers to fractions."""

    annotation: Annotation
    facts: ImageFacts
    corners: Corners
    in_fractions: bool = False
    as_stored: bool = False
    remark: str | None = None
    doubt: str | None = None

    @property
    def upright_size(self) -> Size:
        return self.facts.width, self.facts.height

    @property
    def sides_swap(self) -> bool:
        return self.facts.orientation >= 5 and self.facts.width != self.facts.height

    def fits(self, size: Size) -> bool:
        return not _overhanging(self.corners.clip(0), size, 1).any()


def place(
    annotations: Sequence[Annotation], facts: Mapping[Path, ImageFacts], exif: str | None
) -> list[Labelling]:
    """`exif` is the user's word on how the boxes were drawn, if the exports need it."""
    works = []
    for annotation in annotations:
        if len(annotation.entry.names) > MAX_LABEL_BOXES:
            message = (
                f"too many boxes for {annotation.image.name}: the limit is {MAX_LABEL_BOXES:,}."
            )
            raise DarknetError(message, annotation.file.path)
        corners = np.array(annotation.entry.corners, float).reshape(-1, 4)
        works.append(_Work(annotation, facts[annotation.image], corners))
    with_boxes = [work for work in works if len(work.corners)]
    exports: dict[Export, list[_Work]] = defaultdict(list)
    for work in with_boxes:
        exports[work.annotation.export].append(work)
    _settle_units(with_boxes)
    _settle_layouts(with_boxes)
    _settle_exif(with_boxes, exif)
    for own in exports.values():
        _scale([work for work in own if not work.in_fractions])
        _doubt_strays(own)
    return [_labelling(work) for work in works]


def turned_upright(corners: Corners, orientation: int) -> Corners:
    """Return, for fractions of the stored picture, those of the upright one."""
    swaps, *backwards = _TURNS.get(orientation, (False, False, False))
    corners = corners[:, [1, 0, 3, 2] if swaps else [0, 1, 2, 3]]
    for axis in np.flatnonzero(backwards):
        corners[:, [axis, axis + 2]] = 1 - corners[:, [axis + 2, axis]]
    return corners


def _overhanging(corners: Corners, size: Size, pixel: float) -> NDArray[np.bool_]:
    slack = np.array(size) * _OVERHANG + pixel
    return ((corners[:, :2] < -slack) | (corners[:, 2:] > size + slack)).any(axis=1)


def _settle_units(works: list[_Work]) -> None:
    def vote(work: _Work) -> bool | None:
        largest = _LARGEST_FRACTION * (2 if work.annotation.file.layouts else 1)
        if work.annotation.file.in_fractions or work.corners.max() > largest:
            return work.annotation.file.in_fractions
        return bool((work.corners % 1).any()) or None  # 0 0 1 1 may be the whole image.

    answers = settle([vote(work) for work in works], [work.annotation.export for work in works])
    for work, answer in zip(works, answers, strict=True):
        work.in_fractions = bool(answer)
        work.remark = _FRACTIONS if answer and not work.annotation.file.in_fractions else None


def _in_layout(corners: Corners, layout: Layout) -> Corners:
    """Read again four numbers that were taken for a corner and a size."""
    starts, sizes = corners[:, :2], corners[:, 2:] - corners[:, :2]
    if layout == "corners":
        return np.hstack([starts, sizes])
    return corners - np.tile(sizes / 2, 2) if layout == "centre and size" else corners


def _misfits(work: _Work, layout: Layout) -> int:
    """Count the boxes that are impossible in a layout, whichever size is the image's."""
    corners = _in_layout(work.corners, layout)
    sizes = {work.upright_size, work.annotation.entry.size or work.upright_size}
    sizes |= {size[::-1] for size in sizes if work.facts.orientation >= 5}
    least = 0 if work.in_fractions else 0.99
    empty = (corners[:, 2:] <= corners[:, :2] + least).any(axis=1)
    if work.in_fractions:
        return int((empty | _overhanging(corners, (1, 1), 0)).sum())
    return min(int((empty | _overhanging(corners, size, 1)).sum()) for size in sizes)


def _allowed_layouts(works: list[_Work]) -> list[Layout]:
    file, boxes = works[0].annotation.file, sum(len(work.corners) for work in works)
    misfits = Counter[Layout]()
    for layout in file.layouts:
        misfits[layout] = sum(_misfits(work, layout) for work in works)
        if file.first_layout_stated and misfits[file.layouts[0]] < max(2, boxes / 10):
            return [layout]
    if file.first_layout_stated:
        return [next((x for x in file.layouts if not misfits[x]), file.layouts[0])]
    return only_fit(misfits, file.layouts, boxes)


def _settle_layouts(works: list[_Work]) -> None:
    kinds: dict[object, dict[Export, list[_Work]]] = defaultdict(lambda: defaultdict(list))
    for work in works:
        if (file := work.annotation.file).layouts:
            kinds[file.kind, file.layouts][work.annotation.export].append(work)
    for exports in kinds.values():
        allowed = {export: _allowed_layouts(own) for export, own in exports.items()}
        shown = {layouts[0] for layouts in allowed.values() if len(layouts) == 1}
        for export, own in exports.items():
            layouts, file = allowed[export], own[0].annotation.file
            if len(shown) == 1 and shown <= set(layouts):
                layouts = list(shown)
            if len(layouts) != 1:
                choices = " or ".join(_COLUMNS[layout] for layout in layouts or file.layouts)
                first = "class" if file.of_one_image else "image,class"
                doubt = (
                    f"with numbers that {'could be' if layouts else 'do not fit it as'} {choices}. "
                    f"Name every column, as in -columns {first},left,top,right,bottom."
                )
            elif not (file.first_layout_stated and layouts[0] == file.layouts[0]):
                reading = _COLUMNS[layouts[0]].replace(",", ", ")
                notes.tell(f"The boxes of {file.path} and its like fit only as {reading}.")
            for work in own:
                if len(layouts) == 1:
                    pairs = _in_layout(work.corners, layouts[0]).reshape(-1, 2, 2)
                    work.corners = np.sort(pairs, axis=1).reshape(-1, 4)
                else:
                    work.doubt = doubt


def _exif_evidence(work: _Work) -> tuple[str | None, str | None]:
    """Return how the boxes, and how the stated size, say that a photo was shown."""
    if work.annotation.entry.guessed:
        return UPRIGHT, None
    if not work.sides_swap:
        return None, None
    upright, by_size = work.upright_size, None
    if (stated := work.annotation.entry.size) and stated[0] != stated[1]:
        by_size = UPRIGHT if (stated[0] > stated[1]) == (upright[0] > upright[1]) else STORED
        upright = stated if by_size == UPRIGHT else stated[::-1]
    fits_upright, fits_stored = work.fits(upright), work.fits(upright[::-1])
    if work.in_fractions or fits_upright == fits_stored:
        return None, by_size
    return UPRIGHT if fits_upright else STORED, by_size


def _settle_exif(works: list[_Work], exif: str | None) -> None:
    works = [work for work in works if work.facts.orientation in _TURNS and not work.doubt]
    exports = [work.annotation.export for work in works]
    evidence = [_exif_evidence(work) for work in works]
    # Some tools state the stored size of a photo that they show upright, as Label Studio does.
    lying = {x for x, pair in zip(exports, evidence, strict=True) if set(pair) == {STORED, UPRIGHT}}
    votes = [
        by_boxes or (None if export in lying or work.annotation.file.upright else by_size)
        for work, export, (by_boxes, by_size) in zip(works, exports, evidence, strict=True)
    ]
    for work, answer in zip(works, settle(votes, exports), strict=True):
        answer = exif or answer or (UPRIGHT if work.annotation.file.upright else None)
        work.as_stored = answer == STORED
        work.doubt = None if answer else _EXIF_DOUBT


def _scale(works: list[_Work]) -> None:
    """Divide an export's pixels by the size that they were drawn on."""
    mismatched = []
    for work in works:
        actual = (
            work.upright_size[::-1] if work.as_stored and work.sides_swap else work.upright_size
        )
        stated = work.annotation.entry.size or actual
        if work.sides_swap and (stated[0] > stated[1]) != (actual[0] > actual[1]):
            stated = stated[::-1]
        if stated == actual:
            work.corners = work.corners / (actual * 2)
        else:
            mismatched.append((work, stated, actual))
    fits = [(work.fits(stated), work.fits(actual)) for work, stated, actual in mismatched]
    # A script may have resized the images and the boxes, and left the old size standing.
    shrunk = {x.corners.max() for x, stated, actual in mismatched if stated[0] > 1.25 * actual[0]}
    sizes_are_wrong = (True, False) not in fits and (
        fits.count((False, True)) > len(fits) / 10 or len(shrunk) >= 10
    )
    for (work, stated, actual), fit in zip(mismatched, fits, strict=True):
        beyond_stated = _overhanging(work.corners.clip(0), (1.1 * stated[0], 1.1 * stated[1]), 1)
        if sizes_are_wrong or (fit == (False, True) and beyond_stated.any()):
            work.corners, work.remark = work.corners / (actual * 2), _WRONG_SIZE
        else:
            work.corners, work.remark = work.corners / (stated * 2), _SCALED
            if stated == actual[::-1]:
                work.doubt = work.doubt or _ROTATED_DOUBT


def _doubt_strays(works: list[_Work]) -> None:
    """Doubt an image whose boxes mostly miss it; and all of an export, if many boxes do."""
    strays = []
    for work in works:
        sizes, cut = work.corners[:, 2:] - work.corners[:, :2], work.corners.clip(0, 1)
        inside = (cut[:, 2:] - cut[:, :2]).prod(axis=1)
        strays.append(int((inside < _LEAST_INSIDE * sizes.prod(axis=1)).sum()))
    many = sum(strays) >= max(3, sum(len(work.corners) for work in works) / 10)
    for work, count in zip(works, strays, strict=True):
        if many or count > len(work.corners) / 2:
            work.doubt = work.doubt or _BEYOND_DOUBT


def _labelling(work: _Work) -> Labelling:
    path, file, entry = work.annotation.image, work.annotation.file, work.annotation.entry
    corners = (
        turned_upright(work.corners, work.facts.orientation) if work.as_stored else work.corners
    )
    places = {name: place for place, name in enumerate(dict.fromkeys(entry.names))}
    ids = np.array([places[name] for name in entry.names], np.float32)
    is_object, ignored = np.ones(len(ids), bool), NO_BOXES
    if entry.roles:
        is_object[[row for row, role in entry.roles.items() if role == "region"]] = False
        ignored = boxes_within_image(corners[list(entry.roles)], ids[list(entry.roles)])
    boxes = boxes_within_image(corners[is_object], ids[is_object])
    image = LabelledImage(
        path, work.facts, boxes, origins=(file.path,), guessed=entry.guessed, ignored=ignored
    )
    incomplete = entry.incomplete or len(boxes) < len(ids)
    remark = TURNED if work.as_stored else work.remark
    return Labelling(
        image,
        list(places),
        file.path,
        work.annotation,
        incomplete,
        entry.scored,
        remark,
        work.doubt,
    )
