"""The report of `check`: facts as they come, then every warning and error, on standard output."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from darknetpy.data.sets import findings
from darknetpy.data.sets.box_faults import SAME_OBJECT_IOU
from darknetpy.data.sets.dataset import DetectionSet
from darknetpy.data.sets.survey import Survey
from darknetpy.errors import DarknetError
from darknetpy.formats.labels import label_path
from darknetpy.formats.printable import counted, excerpt, printable
from darknetpy.model.spec import NetworkSpec

_EXAMPLES = 3


class Report(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.warnings: list[str] = []
        self.errors: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.warnings.append(record.getMessage())

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Take the package's warnings for the report, instead of printing them as they come."""
        logger = logging.getLogger("darknetpy")
        others, logger.handlers = logger.handlers, [self]
        try:
            yield
        finally:
            logger.handlers = others

    @contextmanager
    def step(self) -> Iterator[None]:
        """An error ends the block, and the check goes on."""
        try:
            yield
        except DarknetError as error:
            self.errors.append(str(error))

    def fact(self, label: str, text: str) -> None:
        print(f"{label:<9}{printable(text)}")

    def warn(self, text: str, examples: Sequence[object] = ()) -> None:
        self.warnings.append("\n  ".join([text, *map(printable, examples[:_EXAMPLES])]))

    def finish(self) -> int:
        """Print the faults, and give the exit status."""
        warnings, errors = (list(dict.fromkeys(x)) for x in (self.warnings, self.errors))
        print()
        for text in [*(f"warning: {x}" for x in warnings), *(f"error: {x}" for x in errors)]:
            print(*map(printable, text.split("\n")), sep="\n")
        print(f"{counted(len(errors), 'error')}, {counted(len(warnings), 'warning')}.")
        return 1 if errors else 0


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
    measured = [(x, one) for x, one in zip(dataset.images, survey.facts, strict=True) if one]
    if flat := [image for image, facts in measured if facts.loses_contrast]:
        report.warn(f"{path}: {counted(len(flat), 'image')} {findings.LOST_CONTRAST}", flat)
    if turned := [image for image, facts in measured if facts.orientation != 1]:
        report.warn(
            f"{path}: {counted(len(turned), 'image')} turned by EXIF rotation, as in Darknet. "
            "Make sure that the labelling tool showed them upright.",
            turned,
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


def describe_overlap(report: Report, validation: Survey, training: Survey) -> None:
    shared = findings.in_both(validation, training)
    report.fact("overlap", f"{counted(len(shared), 'image')} in both lists")
    if shared:
        report.warn(
            f"{validation.scan.list_path}: {counted(len(shared), 'image')} in both lists, which "
            "makes the score too high. Remove them from one.",
            _pairs(shared),
        )
    if copies := findings.copies_in_both(validation, training):
        report.fact("", f"{counted(len(copies), 'validation image')} with a copy in training")
        report.warn(
            f"{validation.scan.list_path}: copies of the same photo are in both lists for "
            f"{counted(len(copies), 'image')}, which makes the score too high. Keep all copies "
            "on one side, as `darknetpy init` does.",
            [f"{image} has the same source as {other}" for image, other in copies[:_EXAMPLES]],
        )


def describe_fit(
    report: Report, key: str, dataset: DetectionSet, survey: Survey, spec: NetworkSpec
) -> None:
    sizes, images = findings.sizes_in_network(dataset, survey.facts, spec)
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
            f"1 pixel: {outcome}. Raise width and height, or cut the images into tiles.",
            [dataset.images[index] for index in dict.fromkeys(lost.tolist())],
        )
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


def describe_classes(
    report: Report, names: Sequence[str], datasets: Mapping[str, DetectionSet]
) -> None:
    counts = {key: findings.class_counts(one, len(names)) for key, one in datasets.items()}
    print(f"\n{'class':>5}", *(f"{key + ' boxes':>12} {'images':>8}" for key in counts), " name")
    for index, name in enumerate(names):
        cells = (f"{boxes[index]:12,} {images[index]:8,}" for boxes, images in counts.values())
        print(f"{index:5}", *cells, "", printable(name))
    for key, (boxes, _) in counts.items():
        if absent := [excerpt(name) for name, n in zip(names, boxes, strict=True) if not n]:
            outcome = "cannot be learnt" if key == "train" else "will count as AP 0 in mAP"
            report.warn(
                f"{datasets[key].list_path}: {counted(len(absent), 'class')} without boxes "
                f"{outcome}: {excerpt(', '.join(absent), 200)}"
            )


def _area(size: tuple[int, int]) -> int:
    return size[0] * size[1]


def _pairs(pairs: Sequence[tuple[Path, Path]]) -> list[str]:
    return [str(a) if a == b else f"{a} is the same as {b}" for a, b in pairs[:_EXAMPLES]]
