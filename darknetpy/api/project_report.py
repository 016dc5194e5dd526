"""The report of `check`, and what it says of a set's lists, boxes and classes."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from darknetpy.data.media.flaws import decoder_complaints
from darknetpy.data.sets import findings
from darknetpy.data.sets.anchors import Sizes
from darknetpy.data.sets.box_faults import SAME_OBJECT_IOU
from darknetpy.data.sets.dataset import DetectionSet
from darknetpy.data.sets.sizing import SMALL, advise_input
from darknetpy.data.sets.survey import Survey
from darknetpy.errors import DarknetError
from darknetpy.formats.labels import label_path
from darknetpy.formats.printable import counted, excerpt, printable
from darknetpy.model.spec import NetworkSpec

_EXAMPLES = 3
_MOST_FLAWED = 20


@dataclass
class CheckReport:
    """What `check` found. `str()` gives the text that the command prints."""

    errors: list[str] = field(default_factory=list)  # What `train` or `map` would refuse.
    warnings: list[str] = field(default_factory=list)
    facts: list[tuple[str, str]] = field(default_factory=list)  # A heading or "", and a line.
    names: list[str] = field(default_factory=list)
    boxes: dict[str, list[int]] = field(default_factory=dict)  # For each list, of each class;
    images: dict[str, list[int]] = field(default_factory=dict)  # and the images that have any.

    @property
    def ok(self) -> bool:
        return not self.errors

    def __str__(self) -> str:
        lines = [f"{heading:<9}{text}" for heading, text in self.facts]
        if self.boxes:
            titles = " ".join(f"{key + ' boxes':>12} {'images':>8}" for key in self.boxes)
            lines += "", f"class {titles}  name"
            for index, name in enumerate(self.names):
                cells = (
                    f"{self.boxes[x][index]:12,} {self.images[x][index]:8,}" for x in self.boxes
                )
                lines.append(f"{index:5} {' '.join(cells)}  {name}")
        lines.append("")
        for kind, texts in (("warning", self.warnings), ("error", self.errors)):
            lines += (line for text in texts for line in f"{kind}: {text}".split("\n"))
        errors, warnings = (
            counted(len(self.errors), "error"),
            counted(len(self.warnings), "warning"),
        )
        return "\n".join(map(printable, [*lines, f"{errors}, {warnings}."]))


class Report(logging.Handler):
    """Fills a CheckReport."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.result = CheckReport()

    def emit(self, record: logging.LogRecord) -> None:
        self.warn(record.getMessage())

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Take the package's warnings for the report, instead of printing them as they come."""
        logger = logging.getLogger("darknetpy")
        before = logger.handlers, logger.propagate
        logger.handlers, logger.propagate = [self], False
        try:
            yield
        finally:
            logger.handlers, logger.propagate = before

    @contextmanager
    def step(self) -> Iterator[None]:
        """An error ends the block, and the check goes on."""
        try:
            yield
        except DarknetError as error:
            if str(error) not in self.result.errors:
                self.result.errors.append(str(error))

    def fact(self, heading: str, text: str) -> None:
        self.result.facts.append((heading, text))

    def warn(self, text: str, examples: Sequence[object] = (), most: int = _EXAMPLES) -> None:
        text = "\n  ".join([text, *map(printable, examples[:most])])
        if text not in self.result.warnings:
            self.result.warnings.append(text)


def describe_list(report: Report, key: str, dataset: DetectionSet, survey: Survey) -> None:
    path, copies = dataset.list_path, findings.duplicates(survey)
    report.fact(
        key,
        f"{path}: {counted(len(dataset), 'image')}, {counted(len(dataset.boxes), 'box')}, "
        f"{counted(findings.count_backgrounds(dataset), 'background')}, "
        f"{counted(len(copies), 'duplicate')}, {len(dataset.unreadable):,} unreadable",
    )
    readable = [facts for facts in survey.facts if facts]
    if sizes := sorted({(facts.width, facts.height) for facts in readable}, key=_area):
        extremes = dict.fromkeys(f"{width}x{height}" for width, height in (sizes[0], sizes[-1]))
        report.fact("", f"image sizes: {' to '.join(extremes)}")
    if survey.scan.labels_elsewhere:
        report.fact("", f"{counted(survey.scan.labels_elsewhere, 'label file')} in a labels folder")
    measured = [(x, facts) for x, facts in zip(dataset.images, survey.facts, strict=True) if facts]
    if flat := [image for image, facts in measured if facts.loses_contrast]:
        report.warn(f"{path}: {counted(len(flat), 'image')} {findings.LOST_CONTRAST}", flat)
    if turned := [image for image, facts in measured if facts.orientation != 1]:
        report.warn(
            f"{path}: {counted(len(turned), 'image')} turned by EXIF rotation, as in Darknet. "
            "Make sure that the labelling tool showed them upright.",
            turned,
        )
    if flawed := decoder_complaints(list(dict.fromkeys(image for image, _ in measured))):
        report.warn(
            f"{path}: {counted(len(flawed), 'flawed JPEG')}, used as decoded, as in Darknet. Look "
            "at them, and save them again to quiet the decoder.",
            [f"{image}: {words}" for image, words in flawed.items()],
            _MOST_FLAWED,
        )
    if copies:
        report.warn(f"{path}: {counted(len(copies), 'duplicate image')}.", _pairs(copies))
    _describe_doubled_boxes(report, dataset)


def _describe_doubled_boxes(report: Report, dataset: DetectionSet) -> None:
    found = findings.images_with_doubled_boxes(dataset)
    overlap = f"IoU over {SAME_OBJECT_IOU:g}"
    for images, noun, advice in (
        (found.repeated, "duplicate box", "(one row written twice)."),
        (
            found.nearly_repeated,
            "near-duplicate box",
            f"(same class, {overlap}). NMS keeps one, so the other counts as missed: delete it.",
        ),
        (
            found.two_classes,
            "box",
            f"with two classes (two rows, {overlap}). Unless both are true, delete one.",
        ),
    ):
        if images:
            report.warn(
                f"{dataset.list_path}: {counted(len(images), noun)} {advice}",
                [label_path(dataset.images[index]) for index in sorted(set(images))[:_EXAMPLES]],
            )


def describe_overlap(report: Report, key: str, validation: Survey, training: Survey) -> None:
    shared = findings.in_both(validation, training)
    copies, frames = findings.find_leaks(validation, training)
    report.fact(
        "overlap",
        f"of {key} with train: {counted(len(shared), 'image')} in both lists, {len(copies):,} with "
        f"an altered copy, {len(frames):,} with other frames of their video",
    )
    if shared:
        report.warn(
            f"{validation.scan.list_path}: {counted(len(shared), 'image')} in both lists, which "
            "makes the score too high. Remove them from one.",
            _pairs(shared),
        )
    if frames:
        report.warn(
            f"{validation.scan.list_path}: {len(frames):,} of {len(validation.facts):,} images are "
            "frames of a video that is trained on too, which makes the score too high. Keep each "
            "video on one side, as `darknetpy init` does.",
            [f"{image} is of the video of {other}" for image, other in frames[:_EXAMPLES]],
        )
    if copies:
        report.warn(
            f"{validation.scan.list_path}: copies of the same photo are in both lists for "
            f"{counted(len(copies), 'image')}, which makes the score too high. Keep all copies "
            "on one side, as `darknetpy init` does.",
            [f"{image} has the same source as {other}" for image, other in copies[:_EXAMPLES]],
        )


def describe_fit(
    report: Report, key: str, dataset: DetectionSet, survey: Survey, spec: NetworkSpec, tiles: bool
) -> None:
    boxes, pixels, images = findings.measured_boxes(dataset, survey.facts)
    sizes = findings.sizes_at_input(boxes, pixels, spec, tiles)
    shorter = sizes.min(axis=1)
    lost, small = images[shorter < 1], int((shorter < 4).sum())
    report.fact(
        "",
        f"too small for the network: {counted(len(lost), 'box')} under 1 pixel; {small:,} under 4",
    )
    if len(lost):
        outcome = "training drops them" if key == "train" else "they will hardly be found"
        report.warn(
            f"{dataset.list_path}: {counted(len(lost), 'box')} too small for the network, under "
            f"1 pixel: {outcome}. Raise width and height, or train with -tile.",
            [dataset.images[index] for index in dict.fromkeys(lost.tolist())],
        )
    if (
        key == "train"
        and len(boxes)
        and not tiles
        and (advice := _input_advice(boxes, pixels, spec))
    ):
        report.fact("advice", advice)
        if small > len(sizes) / 10:
            share = f"{small / len(sizes):.0%} of the boxes are under 4 pixels"
            report.warn(f"{spec.path}: {share}, and few of those will be found. {advice}")
    if not (fit := findings.anchor_fit(sizes, spec)):
        return
    report.fact(
        "",
        f"anchor fit: mean IoU {fit.mean_iou:.1%}; {counted(fit.poor_boxes, 'box')} under "
        f"{findings.POOR_FIT:.0%}; {fit.idle_anchors} of {counted(fit.anchors, 'anchor')} unused",
    )
    if key == "train" and (possible := findings.much_better_fit(sizes, fit)):
        report.warn(
            f"{spec.path}: the anchors fit the boxes poorly, with a mean IoU of "
            f"{fit.mean_iou:.0%} where {possible:.0%} is possible. Try `detector calc_anchors`."
        )
    if key == "train" and fit.wastes_boxes:
        report.warn(
            f"{spec.path}: {counted(fit.unlearnt_boxes, 'box')} of {fit.boxes:,} would never be "
            "learnt, because their best anchor is in no head's mask. Add it to a mask."
        )


def _input_advice(boxes: Sizes, pixels: Sizes, spec: NetworkSpec) -> str:
    """Return what `init` would choose, where that is another input than the cfg's."""
    advice, remedies = advise_input(boxes, pixels, spec, resize=True), []
    width, height = advice.size
    if advice.tiles:
        remedies.append("`train -tile`, which keeps the objects at their own size")
    elif advice.size != (spec.net.shape.width, spec.net.shape.height):
        remedies.append(
            f"width={width} and height={height}, which suit the images' shape and leave "
            f"{advice.small_share:.0%} of the boxes under {SMALL} pixels"
        )
    if advice.third_head:
        remedies.append("a model with three heads, such as yolov4-tiny-3l")
    return f"Try {'; and '.join(remedies)}." if remedies else ""


def describe_classes(
    report: Report, names: Sequence[str], datasets: Mapping[str, DetectionSet]
) -> None:
    result = report.result
    result.names = list(names)
    for key, dataset in datasets.items():
        result.boxes[key], result.images[key] = findings.class_counts(dataset, len(names))
    for key, boxes in result.boxes.items():
        if absent := [excerpt(name) for name, n in zip(names, boxes, strict=True) if not n]:
            outcome = "cannot be learnt" if key == "train" else "cannot be scored"
            report.warn(
                f"{datasets[key].list_path}: {counted(len(absent), 'class')} without boxes "
                f"{outcome}: {excerpt(', '.join(absent), 200)}"
            )


def _area(size: tuple[int, int]) -> int:
    return size[0] * size[1]


def _pairs(pairs: Sequence[tuple[Path, Path]]) -> list[str]:
    return [str(a) if a == b else f"{a} is the same as {b}" for a, b in pairs[:_EXAMPLES]]
