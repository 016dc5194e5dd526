"""`check`: what `train` and `map` would say of a project's files, and more, in one report."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from tqdm import tqdm

from darknetpy.cli.output import check_report
from darknetpy.cli.output.check_picture import sample_sheet
from darknetpy.cli.output.check_report import Report
from darknetpy.cli.parsing.arguments import Arguments
from darknetpy.data.media.images import write_image
from darknetpy.data.sets import dataset as sets
from darknetpy.data.sets.class_set import load_class_set, read_class_labels
from darknetpy.data.sets.dataset import DetectionSet
from darknetpy.data.sets.survey import Survey, Surveyor
from darknetpy.errors import DarknetError
from darknetpy.formats.datafile import DataFile, read_data
from darknetpy.formats.limits import MAX_CHANNELS
from darknetpy.formats.lists import read_numbered_list
from darknetpy.formats.names import read_names
from darknetpy.formats.printable import counted
from darknetpy.formats.weights import read_weights
from darknetpy.model.spec import NetworkSpec, read_spec
from darknetpy.model.training_sizes import check_training_inputs
from darknetpy.model.transfer import stored_classes
from darknetpy.model.weights import split_weights, without_port_header
from darknetpy.training.inputs import check_trainable
from darknetpy.training.pitfalls import warn_of_mirroring, warn_of_schedule

PICTURE = Path("check_samples.jpg")
# Where labelImg and Roboflow record the order of the classes, among the images.
_LABELLERS_NAMES = ("classes.txt", "_darknet.labels")


def check(arguments: Arguments) -> int:
    report = Report()
    with report.collecting():
        spec = _check_network(report, arguments)
        with report.step():
            _check_data(report, read_data(arguments["data"]), spec)
    return report.finish()


def _check_network(report: Report, arguments: Arguments) -> NetworkSpec | None:
    spec, whole_weights = None, False
    if cfg := arguments.get("cfg"):
        with report.step():
            spec = read_spec(cfg, arguments.overrides)
            shape = spec.net.shape
            report.fact(
                "cfg",
                f"{cfg}: {counted(len(spec.layers), 'layer')}, input {shape.width}x{shape.height}x"
                f"{shape.channels}, {counted(spec.classes, 'class')}",
            )
    if path := arguments.get("weights"):
        with report.step():
            whole_weights = _check_weights(report, path, spec)
    if spec:
        with report.step():
            _check_training(report, spec, detects_only=whole_weights and spec.net.batch == 1)
        with report.step():
            check_training_inputs(spec)
    return spec


def _check_training(report: Report, spec: NetworkSpec, detects_only: bool) -> None:
    """What `train` would refuse is an error, unless the files are plainly for detection."""
    try:
        check_trainable(spec)
    except DarknetError as error:
        if not detects_only:
            raise
        report.warn(str(error))
    finally:
        if not detects_only:
            warn_of_schedule(spec)


def _check_weights(report: Report, path: str, spec: NetworkSpec | None) -> bool:
    """Return whether the weights fill the whole network."""
    weights = read_weights(path)
    version = ".".join(map(str, weights.version))
    report.fact(
        "weights", f"{path}: version {version}, trained on {counted(weights.seen, 'image')}"
    )
    if not spec:
        return False
    weights = without_port_header(spec, weights)
    classes = stored_classes(spec, weights)
    if classes not in (None, spec.classes):
        report.warn(
            f"{path}: these weights have {counted(classes or 0, 'class')}, and the cfg has "
            f"{spec.classes:,}: they can only start training, which fine-tunes them."
        )
        return False
    filled = len(split_weights(spec, weights, partial=True))
    if filled < len(spec.layers):
        report.warn(
            f"{path}: a backbone of {counted(filled, 'layer')}: it can only start training."
        )
    if spec.net.batch > 1 and 0 < spec.net.schedule.max_batches <= weights.seen // spec.net.batch:
        report.warn(f"{path}: these weights have reached max_batches. To train on, pass -clear.")
    return filled == len(spec.layers)


def _check_data(report: Report, data: DataFile, spec: NetworkSpec | None) -> None:
    with report.step():
        _check_backup(data)
    if "labels" in data and not (spec.heads if spec else "names" in data):
        _check_classifier(report, data, spec)
        return
    if spec and not spec.heads:
        raise DarknetError(
            f"this is no detector: it has no [yolo] or [region] layer. If it is a classifier, "
            f"{data.path} needs a line 'labels = PATH'.",
            spec.path,
        )
    classes, names = _check_classes(report, data, spec)
    if spec:
        warn_of_mirroring(spec, names)
    surveys = _survey_lists(report, data, classes)
    if not surveys:
        return
    sets.write_bad_lists(*(survey.scan for survey in surveys.values()))
    datasets = {key: sets.as_set(survey.scan) for key, survey in surveys.items()}
    for key, survey in surveys.items():
        check_report.describe_list(report, key, datasets[key], survey)
        if spec:
            check_report.describe_fit(report, key, datasets[key], survey, spec)
        with report.step():
            if key == "train":
                sets.training_set(survey.scan, spec.last_head.max_boxes if spec else None, True)
            else:
                validation = sets.validation_set(survey.scan, report=True)
                if "difficult" in data:
                    sets.load_difficult_set(data.file("difficult"), validation, classes)
    if len(surveys) == 2:
        check_report.describe_overlap(report, surveys["valid"], surveys["train"])
    _compare_with_labellers_names(report, names, datasets)
    highest = max(int(one.boxes[:, 4].max(initial=-1)) for one in datasets.values())
    names = names or [str(index) for index in range(classes or highest + 1)]
    with report.step():
        _draw_samples(report, datasets, names)
    check_report.describe_classes(report, names, datasets)


def _check_classifier(report: Report, data: DataFile, spec: NetworkSpec | None) -> None:
    if spec and not spec.objectives:
        raise DarknetError("this network has no loss: end it with a [softmax]", spec.path)
    labels = read_class_labels(data, spec.classes) if spec else read_names(data.file("labels"))
    for key in [key for key in ("train", "valid") if key in data] or ["train"]:
        with report.step():
            listed = load_class_set(data.file(key, "data/train.list"), labels, key == "train")
            found = counted(len({i for ids in listed.class_ids for i in ids}), "class")
            report.fact(key, f"{listed.list_path}: {counted(len(listed), 'image')} of {found}")


def _check_classes(
    report: Report, data: DataFile, spec: NetworkSpec | None
) -> tuple[int | None, list[str]]:
    """The cfg decides the count, as in training; without one, the .data file or the names do."""
    classes = spec.last_head.classes if spec else None
    with report.step():
        stated = data.integer("classes", 0, low=1, high=MAX_CHANNELS)
        if stated and classes and stated != classes:
            data.warn("classes", f"classes={stated}, but the cfg has {classes}, which counts.")
        classes = classes or stated or None
    with report.step():
        path = data.file("names", "data/names.list")
        names = read_names(path, classes)
        report.fact("names", f"{path}: {counted(len(names), 'class')}")
        if len(set(names)) < len(names):
            report.warn(f"{path}: several classes have the same name.")
        return len(names), names
    return classes, []


def _check_backup(data: DataFile) -> None:
    for key in ("saveweights", "savelast"):
        data.integer(key, 1, low=1)
    folder = data.folder("backup", "backup").absolute()
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise data.error(
            "backup", f"training cannot write to {folder}. Name another backup folder."
        )


def _survey_lists(report: Report, data: DataFile, classes: int | None) -> dict[str, Survey]:
    surveyor, surveys = Surveyor(), {}
    if "valid" not in data:
        report.warn(f"{data.path}: there is no 'valid' key, so nothing can be scored.")
    elif "train" not in data:
        report.warn(f"{data.path}: there is no 'train' key, so this project can only be scored.")
    for key in [key for key in ("train", "valid") if key in data] or ["train"]:
        with report.step():
            path = data.file(key, "data/train.txt")
            entries = read_numbered_list(path)
            with tqdm(total=len(entries), desc=key, unit="image", leave=False, disable=None) as bar:
                surveys[key] = surveyor.survey(path, entries, classes, bar.update)
    return surveys


def _compare_with_labellers_names(
    report: Report, names: list[str], datasets: dict[str, DetectionSet]
) -> None:
    folders = dict.fromkeys(dataset.images[0].parent for dataset in datasets.values())
    for path in (folder / name for folder in folders for name in _LABELLERS_NAMES):
        with suppress(DarknetError):
            # labelImg's list grows as classes are met, so a folder may have only its start.
            if names and (own := read_names(path)) != names[: len(own)]:
                report.warn(f"{path}: the labelling tool's classes differ from the names file's.")


def _draw_samples(report: Report, datasets: dict[str, DetectionSet], names: list[str]) -> None:
    listed = (x for one in datasets.values() for x in one.images if x.name == PICTURE.name)
    if any(os.path.realpath(image) == os.path.realpath(PICTURE) for image in listed):
        report.warn(f"{PICTURE}: this image is in a list, so no samples are drawn over it.")
        return
    if (sheet := sample_sheet(next(iter(datasets.values())), names)) is not None:
        write_image(PICTURE, sheet, quality=90)
        report.fact("picture", f"{PICTURE}: samples with their boxes")
