"""`check`: what `train` and `map` would say of a project's files, and more, in one report."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from darknetpy import values
from darknetpy.api import project_report
from darknetpy.api.arguments import switch
from darknetpy.api.project_picture import sample_sheet
from darknetpy.api.project_report import CheckReport, Report
from darknetpy.data.media.images import write_image
from darknetpy.data.sets import dataset as sets
from darknetpy.data.sets.class_set import load_class_set, read_class_labels
from darknetpy.data.sets.dataset import DetectionSet
from darknetpy.data.sets.origins import refuse_stale
from darknetpy.data.sets.survey import Survey, Surveyor
from darknetpy.errors import DarknetError
from darknetpy.formats.datafile import DataFile, read_data
from darknetpy.formats.files import StrPath
from darknetpy.formats.limits import MAX_CHANNELS
from darknetpy.formats.lists import read_numbered_list
from darknetpy.formats.names import read_names
from darknetpy.formats.outputs import refuse_overwriting, same_file
from darknetpy.formats.printable import counted
from darknetpy.model.loading import load_spec
from darknetpy.model.official import is_official
from darknetpy.model.sources import find_record, read_any_weights
from darknetpy.model.spec import NetworkSpec
from darknetpy.model.training_sizes import check_training_inputs
from darknetpy.model.transfer import stored_classes
from darknetpy.model.weights import split_weights, without_port_header
from darknetpy.project.record import SIDES, read_record
from darknetpy.training.inputs import check_trainable
from darknetpy.training.pitfalls import warn_of_mirroring, warn_of_schedule
from darknetpy.values import checked

# Where labelImg and Roboflow record the order of the classes, among the images.
_LABELLERS_NAMES = ("classes.txt", "_darknet.labels")


class _Outputs(NamedTuple):
    picture: Path | None
    bad_lists: bool


def check(
    data: StrPath,
    cfg: StrPath | None = None,
    weights: StrPath | None = None,
    *,
    overrides: Mapping[str, object] | None = None,
    tile: bool = False,
    picture: StrPath | None = None,
    bad_lists: bool = False,
) -> CheckReport:
    """Check a project's files. Their faults are in the report, and are not raised.

    `tile` judges the boxes for `train -tile`. Samples are drawn in the file `picture`, if given.
    `bad_lists` writes Darknet's bad.list and bad_label.list in the working directory.
    """
    data = checked("data", data, values.path)
    cfg, weights, picture = (
        None if path is None else checked(name, path, values.path)
        for name, path in (("cfg", cfg), ("weights", weights), ("picture", picture))
    )
    keys = checked("overrides", {} if overrides is None else overrides, values.cfg_keys)
    outputs = _Outputs(Path(picture) if picture else None, switch("bad_lists", bad_lists))
    tile, report = switch("tile", tile), Report()
    with report.collecting():
        spec = _check_network(report, cfg, weights, keys)
        with report.step():
            _check_data(
                report, read_data(data), spec, tile or _is_tiled(data, cfg, weights), outputs
            )
    return report.result


def _is_tiled(data: str, cfg: str | None, weights: str | None) -> bool:
    """Return whether the weights were trained on tiles, or `init` meant the cfg to be."""
    with suppress(DarknetError):
        if (model := weights or cfg) and (record := find_record(model)) and record.tile_scales:
            return True
        project = read_record(folder := Path(data).parent)
        if project and cfg and same_file(cfg, folder / project.files.get("cfg", "")):
            return "-tile" in project.flags
    return False


def _check_network(
    report: Report, cfg: str | None, weights: str | None, overrides: Mapping[str, str]
) -> NetworkSpec | None:
    spec, whole_weights = None, False
    if cfg:
        with report.step():
            spec = _network(cfg, weights, overrides)
            shape = spec.net.shape
            report.fact(
                "cfg",
                f"{cfg}: {counted(len(spec.layers), 'layer')}, input {shape.width}x{shape.height}x"
                f"{shape.channels}, {counted(spec.classes, 'class')}",
            )
    if weights and is_official(weights):
        report.fact("weights", f"{weights}: the official ones, which training downloads")
    elif weights:
        with report.step():
            whole_weights = _check_weights(report, weights, spec)
    if spec:
        with report.step():
            _check_training(report, spec, detects_only=whole_weights and spec.net.batch == 1)
        with report.step():
            check_training_inputs(spec)
    return spec


def _network(cfg: str, weights: str | None, overrides: Mapping[str, str]) -> NetworkSpec:
    """Return the cfg with the settings of the weights' run, unless those are only its start."""
    spec = load_spec(cfg, None, overrides)
    record = find_record(weights) if weights and os.path.isfile(weights) else None
    if record and record.overrides and len(record.names or ()) == spec.classes:
        return load_spec(cfg, weights, overrides)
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
    weights = read_any_weights(path)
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


def _check_data(
    report: Report, data: DataFile, spec: NetworkSpec | None, tiles: bool, outputs: _Outputs
) -> None:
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
    if outputs.bad_lists:
        sets.write_bad_lists(*(survey.scan for survey in surveys.values()))
    datasets = {key: sets.as_set(survey.scan) for key, survey in surveys.items()}
    training = None
    for key, survey in surveys.items():
        project_report.describe_list(report, key, datasets[key], survey)
        if spec:
            project_report.describe_fit(report, key, datasets[key], survey, spec, tiles)
        with report.step():
            if key == "train":
                max_boxes = spec.last_head.max_boxes if spec else None
                training = sets.training_set(survey.scan, max_boxes, report=True)
            else:
                validation = sets.validation_set(survey.scan, report=True)
                if key == "valid" and "difficult" in data:
                    sets.load_difficult_set(data.file("difficult"), validation, classes)
    for key in ("valid", "test"):
        if key in surveys and "train" in surveys:
            project_report.describe_overlap(report, key, surveys[key], surveys["train"])
    _compare_with_labellers_names(report, names, datasets)
    highest = max(int(dataset.boxes[:, 4].max(initial=-1)) for dataset in datasets.values())
    names = names or [str(index) for index in range(classes or highest + 1)]
    if outputs.picture:
        with report.step():
            augmented = training if report.result.ok else None
            _draw_samples(report, outputs.picture, datasets, names, spec, augmented, tiles)
    project_report.describe_classes(report, names, datasets)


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
    for key in [key for key in SIDES if key in data] or ["train"]:
        # Darknet never reads `test`, so users' files name any list there, or one that is gone.
        if key == "test" and not read_record(data.path.parent):
            continue
        with report.step():
            path = data.file(key, "data/train.txt")
            with report.step():
                refuse_stale(path)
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
            if names and (own := read_names(path))[: len(names)] != names[: len(own)]:
                report.warn(f"{path}: the labelling tool's classes differ from the names file's.")


def _draw_samples(
    report: Report,
    path: Path,
    datasets: dict[str, DetectionSet],
    names: list[str],
    spec: NetworkSpec | None,
    training: DetectionSet | None,
    tiles: bool,
) -> None:
    listed = (x for dataset in datasets.values() for x in dataset.images if x.name == path.name)
    if any(same_file(image, path) for image in listed):
        report.warn(f"{path}: this image is in a list, so no samples are drawn over it.")
        return
    refuse_overwriting(path, kind="image")
    if spec and spec.net.shape.channels not in (1, 3):
        spec = None
    sheet = sample_sheet(next(iter(datasets.values())), names, spec, training, tiles)
    if sheet is not None:
        write_image(path, sheet, quality=90)
        seen = " as the network gets them" if spec else ""
        augmented = "; the lower half as training alters them" if spec and training else ""
        report.fact("picture", f"{path}: samples with their boxes{seen}{augmented}")
