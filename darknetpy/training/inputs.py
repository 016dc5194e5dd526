"""The checks of a run that need no torch, so that most faults show at once."""

from __future__ import annotations

from darknetpy.formats.datafile import DataFile, read_data
from darknetpy.model.spec import NetworkSpec, read_spec
from darknetpy.model.training_sizes import check_training_inputs
from darknetpy.training.options import TrainOptions


def read_inputs(options: TrainOptions) -> tuple[DataFile, NetworkSpec]:
    data, spec = read_data(options.data), read_spec(options.cfg, options.overrides, training=True)
    check_trainable(spec)
    check_training_inputs(spec)
    return data, spec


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
