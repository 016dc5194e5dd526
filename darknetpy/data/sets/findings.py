"""What a surveyed list shows: its counts, its duplicates, and how its boxes suit a network."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darknetpy.data.augment.tiling import tile_scales
from darknetpy.data.sets.anchors import Sizes, best_overlaps, find_anchors
from darknetpy.data.sets.box_faults import DoubledBoxes, doubled_boxes
from darknetpy.data.sets.copies import photo_numbers
from darknetpy.data.sets.dataset import DetectionSet, as_set
from darknetpy.data.sets.sizing import filled_part
from darknetpy.data.sets.survey import ImageFacts, Survey
from darknetpy.data.sets.videos import find_videos, straddles
from darknetpy.formats.printable import excerpt
from darknetpy.layers.head import AnchorHead
from darknetpy.layers.region import Region
from darknetpy.layers.yolo import Yolo
from darknetpy.model.spec import NetworkSpec

POOR_FIT = 0.3  # The IoU of sizes under which no anchor is a fair start for a box.
_ANCHOR_SAMPLE = 10_000
# A letter or digit, perhaps after a word that says so; a playing card; or a speed limit.
_GLYPH = re.compile(
    r"(?:(?:char(?:acter)?|digit|letter|num(?:ber)?|capital|upper|lower|small)[-_ ]*)?"
    r"(?:[0-9A-Za-z\u0370-\u0fff\u3040-\u30ff\uac00-\ud7af]|[0-9]{2}"
    r"|zero|one|two|three|four|five|six|seven|eight|nine)"
    r"|(?:10|[2-9AJQK])[CDHS]|.*(?:limit|speed)\D*[0-9]+\D*",
    re.IGNORECASE,
)
_MANY_GLYPHS = 6  # So many classes count, however many others there are.
LOST_CONTRAST = (
    "with 16-bit values in a narrow range. Reading keeps only the upper 8 bits, as in Darknet, so "
    "the network sees an almost flat picture. Rescale them to 0-255, for detection too."
)


class AnchorFit(NamedTuple):
    mean_iou: float
    poor_boxes: int
    idle_anchors: int  # Those that are the best for no box.
    anchors: int
    boxes: int
    unlearnt_boxes: int  # Those whose best anchor is in no head's mask.

    @property
    def wastes_boxes(self) -> bool:
        return self.unlearnt_boxes > 0.02 * self.boxes


def class_counts(dataset: DetectionSet, classes: int) -> tuple[list[int], list[int]]:
    """Count, for each class, its boxes and the images that have any."""
    ids = dataset.boxes[:, 4].astype(np.int64)
    pairs = np.unique(_image_of_box(dataset) * classes + ids)
    boxes, images = (np.bincount(x, minlength=classes) for x in (ids, pairs % max(classes, 1)))
    return boxes.tolist(), images.tolist()


def count_backgrounds(dataset: DetectionSet) -> int:
    empty = np.flatnonzero(np.diff(dataset.offsets) == 0)
    return len(set(empty.tolist()) - dataset.unreadable)


def images_with_doubled_boxes(dataset: DetectionSet) -> DoubledBoxes:
    return doubled_boxes(dataset.boxes, _image_of_box(dataset))


def _left_and_right(names: Sequence[str]) -> tuple[str, str] | None:
    """Return two classes whose names differ only in `left` and `right`, if there are any."""
    known = {name.lower(): name for name in names}
    for lower, name in known.items():
        if "left" in lower and (other := known.get(lower.replace("left", "right"))):
            return name, other
    return None


def harm_of_mirroring(names: Sequence[str]) -> str | None:
    """Return what a mirror does to these classes, if they cannot be learnt from mirrored images."""
    if pair := _left_and_right(names):
        return f"turns {excerpt(pair[0])} into {excerpt(pair[1])}"
    glyphs = [name for name in names if _GLYPH.fullmatch(name)]
    if len(glyphs) >= min(max(len(names) / 2, 2), _MANY_GLYPHS):
        return f"spoils letters and digits, such as {excerpt(glyphs[-1])}"
    return None


def duplicates(survey: Survey) -> list[tuple[Path, Path]]:
    """Return each image whose file has the same content as an earlier one's, with that one."""
    first: dict[bytes, Path] = {}
    pairs = []
    for digest, image in _fingerprints(survey):
        if digest in first:
            pairs.append((image, first[digest]))
        else:
            first[digest] = image
    return pairs


def in_both(validation: Survey, training: Survey) -> list[tuple[Path, Path]]:
    """Return each validation image that is also trained on, under whatever name."""
    trained = dict(_fingerprints(training))
    return [(image, trained[x]) for x, image in _fingerprints(validation) if x in trained]


class Leaks(NamedTuple):
    """Pairs of an image that is scored on, and one that is trained on."""

    copies: list[tuple[Path, Path]]  # Altered ones, beside those of `in_both`.
    frames: list[tuple[Path, Path]]  # Of one video.


def find_leaks(validation: Survey, training: Survey) -> Leaks:
    sets = [as_set(survey.scan) for survey in (training, validation)]
    images, facts = sets[0].images + sets[1].images, training.facts + validation.facts
    photos = photo_numbers(images, facts, [x.truths(i) for x in sets for i in range(len(x))])
    held_out = [index >= len(sets[0]) for index in range(len(images))]
    trained = dict(zip(photos, sets[0].images, strict=False))
    identical = {image for image, _ in in_both(validation, training)}
    scored = zip(photos[len(sets[0]) :], sets[1].images, strict=True)
    leaks = Leaks([(x, trained[n]) for n, x in scored if n in trained and x not in identical], [])
    videos = find_videos(images, facts, photos)
    for video in videos:
        if straddles(video, held_out, len(videos)):
            other = next(images[frame] for frame in video if not held_out[frame])
            leaks.frames.extend((images[frame], other) for frame in video if held_out[frame])
    return leaks


def measured_boxes(
    dataset: DetectionSet, facts: Sequence[ImageFacts | None]
) -> tuple[Sizes, Sizes, NDArray[np.int64]]:
    """For each box that has an area, return its size, its image's size and that image's index."""
    images = _image_of_box(dataset)
    pixels = np.array([(x.width, x.height) if x else (0, 0) for x in facts], np.float32)[images]
    kept = (dataset.boxes[:, 2:4] * pixels > 0).all(axis=1)
    return dataset.boxes[kept, 2:4], pixels[kept], images[kept]


def sizes_at_input(boxes: Sizes, images: Sizes, spec: NetworkSpec, tiles: bool) -> Sizes:
    """Return the boxes' sizes in network pixels. `images` has the size of each box's image."""
    size = spec.net.shape.width, spec.net.shape.height
    if tiles and (scales := tile_scales(boxes * images, images, size)):
        return boxes * images * np.float32(scales[0])
    return boxes * filled_part(images, size, spec.net.letter_box)


def anchor_unit(head: AnchorHead, spec: NetworkSpec) -> tuple[float, float]:
    """Return the pixels of one unit: [region] counts its anchors in cells, and [yolo] in pixels."""
    grid = head.inputs[0] if isinstance(head, Region) else spec.net.shape
    return spec.net.shape.width / grid.width, spec.net.shape.height / grid.height


def anchor_fit(sizes: Sizes, spec: NetworkSpec) -> AnchorFit | None:
    """Measure how near each size is to its best anchor, among those that some head uses."""
    anchors = np.array(sorted(set(_anchors_in_pixels(spec))), np.float32)
    if not len(anchors) or not len(sizes):
        return None
    best = best_overlaps(sizes, anchors)
    idle = sum(not (best_overlaps(sizes, anchor[None]) == best).any() for anchor in anchors)
    poor = int((best < POOR_FIT).sum())
    return AnchorFit(
        float(best.mean()), poor, idle, len(anchors), len(sizes), _unlearnt(sizes, spec)
    )


def much_better_fit(sizes: Sizes, fit: AnchorFit) -> float | None:
    """Return the mean IoU of new anchors, if the present ones are poor and those would not be."""
    if fit.mean_iou >= 0.5 and fit.poor_boxes <= 0.1 * fit.boxes:
        return None
    # Boxes of every size, such as COCO's, suit no few anchors well.
    anchors = find_anchors(sizes[:: len(sizes) // _ANCHOR_SAMPLE + 1], fit.anchors, seed=0)
    possible = float(best_overlaps(sizes, anchors).mean())
    return possible if possible > fit.mean_iou + 0.1 else None


def _unlearnt(sizes: Sizes, spec: NetworkSpec) -> int:
    """Count the boxes that no [yolo] takes: each takes those whose best anchor is in its mask."""
    taken = np.zeros(len(sizes), bool)
    for head in spec.heads:
        if not isinstance(head, Yolo):
            return 0
        anchors = np.array(head.anchors, np.float32)
        own = best_overlaps(sizes, anchors[list(head.mask)])
        taken |= (own >= best_overlaps(sizes, anchors)) | (own > head.iou_thresh)
    return int((~taken).sum())


def _anchors_in_pixels(spec: NetworkSpec) -> Iterator[tuple[float, float]]:
    for head in spec.heads:
        if not isinstance(head, AnchorHead):
            continue
        across, down = anchor_unit(head, spec)
        for index in head.mask:
            yield head.anchors[index][0] * across, head.anchors[index][1] * down


def _image_of_box(dataset: DetectionSet) -> NDArray[np.int64]:
    return np.repeat(np.arange(len(dataset)), np.diff(dataset.offsets))


def _fingerprints(survey: Survey) -> Iterator[tuple[bytes, Path]]:
    for facts, image in zip(survey.facts, survey.scan.images, strict=True):
        if facts:
            yield facts.digest, image
