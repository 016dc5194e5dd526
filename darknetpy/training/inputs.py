"""The checks of a run that need no torch, so that most faults show at once."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from darknetpy.errors import DarknetError
from darknetpy.formats.datafile import DataFile, read_data
from darknetpy.formats.names import read_names
from darknetpy.model.official import fetch_official, is_official
from darknetpy.model.records import recorded_overrides
from darknetpy.model.sources import find_record
from darknetpy.model.spec import NetworkSpec, read_spec
from darknetpy.model.training_sizes import check_training_inputs
from darknetpy.training.backup import Backup
from darknetpy.training.options import TrainOptions
from darknetpy.training.parallel.ranks import is_restart


def check_inputs(options: TrainOptions) -> None:
    """Check the .data file and the cfg, with their warnings, and fetch official weights."""
    backup = backup_of(options, read_data(options.data))
    checkpoint = backup.resume_point() if options.resume or is_restart() else None
    read_trainable_spec(with_run_settings(options, checkpoint))
    if options.weights and not checkpoint and is_official(options.weights):
        fetch_official(options.weights)  # here, where its progress shows


def backup_of(options: TrainOptions, data: DataFile) -> Backup:
    return Backup(data.folder("backup", "backup"), Path(options.cfg).stem)


def with_run_settings(options: TrainOptions, checkpoint: Path | None) -> TrainOptions:
    """Add the `-set` keys of the run that goes on, but those edited since or given again."""
    given = Path(options.weights or "")
    is_own = given.name.startswith(f"{Path(options.cfg).stem}_") and given.is_file()
    source = checkpoint or (given if is_own and not options.clear else None)
    record = find_record(source) if source else None
    overrides = recorded_overrides(options.cfg, record, options.overrides)
    # Whoever passes `_final` as the weights wants to go further than that run did.
    if not checkpoint and given.name.endswith("_final.weights"):
        overrides.pop("max_batches", None)
    return replace(options, overrides=overrides | options.overrides)


def read_trainable_spec(options: TrainOptions) -> NetworkSpec:
    spec = read_spec(options.cfg, options.overrides, training=True)
    check_trainable(spec)
    check_training_inputs(spec)
    return spec


def read_class_names(data: DataFile, spec: NetworkSpec) -> list[str] | None:
    """Return the names for the weights' record. As in Darknet, a detector trains without any."""
    try:
        path = data.file("names" if spec.heads or "names" in data else "labels")
    except DarknetError:
        return None
    return read_names(path, spec.classes)


def check_trainable(spec: NetworkSpec) -> None:
    section, net = spec.net_section, spec.net
    spec.refuse_untrainable()
    if net.batch == 1:
        raise section.error(
            "batch",
            "batch=1 is for detection and cannot train: set batch=64 and subdivisions=16, "
            "or pass -set batch=64 -set subdivisions=16",
        )
    if not net.schedule.max_batches:
        raise section.error("max_batches", "training needs max_batches, such as max_batches=6000")
    if (asked := section.integer("batch", 1)) != net.batch:
        section.warn(
            "batch",
            f"batch={asked} does not divide by subdivisions={net.subdivisions}, "
            f"so an iteration has {net.batch} images, as in Darknet",
        )
    if (asked := section.integer("subdivisions", 1)) != net.subdivisions:
        section.warn("subdivisions", f"subdivisions={asked} exceeds batch; {net.batch} is used")
    if not any(spec.stored_values()):
        raise section.error(None, "this network has no weights to train: add a [convolutional]")
