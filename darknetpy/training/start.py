"""Where a run starts: fresh, from trained weights, or from a checkpoint and its state."""

from __future__ import annotations

import hashlib
import math
import secrets
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from darknetpy.data.randomness import Purpose, torch_seed
from darknetpy.errors import DarknetError
from darknetpy.formats.datafile import DataFile
from darknetpy.formats.printable import counted
from darknetpy.formats.section import without_warnings
from darknetpy.formats.training_state import Buffers, Record, read_record
from darknetpy.formats.weights import Weights, read_seen
from darknetpy.model.module import NetworkModule
from darknetpy.model.official import is_official
from darknetpy.model.outputs import output_layers
from darknetpy.model.records import has_same_layers, record_spec, shared_backbone
from darknetpy.model.sources import find_record, official_backbone, read_trained
from darknetpy.model.spec import NetworkSpec
from darknetpy.model.transfer import stored_classes
from darknetpy.model.weights import split_weights, without_port_header
from darknetpy.training.backup import Backup
from darknetpy.training.changes import changed_keys, has_other_classes
from darknetpy.training.fine_tuning import for_these_classes
from darknetpy.training.inputs import read_class_names, read_trainable_spec, with_run_settings
from darknetpy.training.length import choose_length, is_over
from darknetpy.training.options import TrainOptions
from darknetpy.training.parallel.ranks import is_restart, job_name
from darknetpy.training.parallel.sync import SyncMode
from darknetpy.training.resuming import resumed_state

_OBJECTNESS_BIAS = -4.5  # an object in about 1% of the predictions


@dataclass
class Start:
    network: NetworkModule  # only the leader's has the right weights yet
    record: Record
    buffers: Buffers = field(default_factory=dict)  # for this replica's optimiser
    # Only the leader has the rest.
    plan_lines: list[str] = field(default_factory=list)
    names: list[str] | None = None
    resumed: Path | None = None  # the checkpoint, unless the run starts at iteration 0
    replaces_checkpoint: bool = False  # whether a new run starts from `-resume`'s checkpoint
    needs_clear_if_over: bool = False  # whether the checkpoint was given as the weights


def find_start(options: TrainOptions, data: DataFile, backup: Backup, sync: SyncMode) -> Start:
    """Only the leader opens the weights and their state; it tells the others the rest."""
    replicas = sync.replicas
    restarted = replicas.any(is_restart())  # each machine counts only its own failures
    if not replicas.leads:
        blank: tuple[dict[str, str], dict[str, Any], int] = {}, {}, 0
        overrides, record, seen = replicas.all_gather(blank)[0]
        # Its own flags go last, so that a difference between the machines shows.
        spec = _read_spec(replace(options, overrides=overrides | options.overrides))
        start = Start(NetworkModule(spec), Record(**record))
        start.network.seen, start.buffers = seen, replicas.scatter([])
        return start
    job = _job_of(options)
    checkpoint = _checkpoint_to_resume(options, backup, job, restarted)
    given, options = options.overrides, with_run_settings(options, checkpoint)
    if checkpoint:
        options = replace(options, weights=str(checkpoint), clear=False, source_names=None)
    start, shares = _read_start(replace(options, resume=checkpoint is not None), data, sync)
    start.record.job = job
    start.replaces_checkpoint = bool(checkpoint and not start.resumed)
    start.needs_clear_if_over = bool(start.resumed and not checkpoint)
    kept = {key: value for key, value in options.overrides.items() if key not in given}
    if kept:
        flags = " ".join(f"-set {key}={value}" for key, value in kept.items())
        start.plan_lines.insert(1, f"The run's own settings apply: {flags}")
    replicas.all_gather([kept, asdict(start.record), start.network.seen])
    start.buffers = replicas.scatter(shares)
    return start


def _read_spec(options: TrainOptions) -> NetworkSpec:
    with without_warnings():  # the launcher has given them
        return read_trainable_spec(options)


def _job_of(options: TrainOptions) -> str | None:
    """Return the scheduler's name for the job, marked with this command among the job's others."""
    command = repr((options.data, options.weights, options.seed, options.clear, options.recipe))
    return (name := job_name()) and f"{name}/{hashlib.sha256(command.encode()).hexdigest()[:8]}"


def _checkpoint_to_resume(
    options: TrainOptions, backup: Backup, job: str | None, restarted: bool
) -> Path | None:
    checkpoint = backup.resume_point() if options.resume or restarted else None
    if not checkpoint or not job or options.resume:
        return checkpoint
    # A job that failed before its first step finds the files of the run before it.
    if (record := read_record(checkpoint)) and record.job:
        return checkpoint if record.job == job else None
    net = _read_spec(with_run_settings(options, checkpoint)).net
    finished = is_over(record or Record(0), read_seen(checkpoint) // net.batch, net)
    return None if finished else checkpoint


def _read_start(
    options: TrainOptions, data: DataFile, sync: SyncMode
) -> tuple[Start, list[Buffers]]:
    """Return the start, and each replica's buffers. `options.resume` means a checkpoint is used."""
    spec = _read_spec(options)
    names = read_class_names(data, spec)
    resumes = options.resume
    options, weights, plan_lines = _read_weights(options, data, spec, names)
    stored = split_weights(spec, weights, partial=True) if weights else []
    iteration = weights.seen // spec.net.batch if weights and not options.clear else 0
    record = Record(seed=secrets.randbits(31), scored_up_to=iteration)
    record.trained_layers = 0 if iteration else len(stored)
    shares: list[Buffers] = [{}] * sync.replicas.count
    if weights and iteration:
        _refuse_finished(options, spec, weights, iteration)
        record, shares = resumed_state(weights, record, options, spec, sync)
    if weights and (iteration or resumes) and not record.tile_scales:
        record.tile_scales = list(own.tile_scales) if (own := find_record(weights.path)) else []
    if weights and resumes and not iteration and (earlier := read_record(weights.path)):
        options = replace(options, recipe=options.recipe or earlier.recipe)
    if options.recipe not in (None, record.recipe):
        record.recipe, record.loss = (
            options.recipe,
            "aligned" if options.recipe == "fast" else "darknet",
        )
    record.seed = record.seed if options.seed is None else options.seed
    record.devices, record.batch = sync.replicas.count, spec.net.batch
    choose_length(record, options, spec.net)

    generator = torch.Generator().manual_seed(torch_seed(record.seed, Purpose.INITIAL_WEIGHTS))
    network = NetworkModule(spec, weights, backbone=True, generator=generator)
    network.seen = iteration * spec.net.batch
    loaded = {index for index, arrays in enumerate(stored) if "bias" in arrays}
    fast = record.recipe == "fast"
    # Darknet's rate grows with the replicas. This keeps the background's first push the same.
    usual = _OBJECTNESS_BIAS - (0 if fast else math.log(sync.batches_per_step))
    objectness = usual if options.objectness_bias is None else options.objectness_bias
    _set_priors(network, loaded, objectness, classes=fast)
    _warn_of_frozen_noise(spec, len(stored))

    if not weights:
        line = "Starting from random weights"
    elif iteration and not options.epochs and is_over(record, iteration, spec.net):
        line = f"The run has already reached iteration {iteration} in {options.weights}"
    elif iteration:
        line = f"Resuming at iteration {iteration} from {options.weights}"
    else:
        line = f"Starting from {options.weights}"
    if weights and any(spec.stored_values()[len(stored) :]):
        line += f", which holds the first {len(stored)} layers"
    plan_lines = [f"{line}, with -seed {record.seed}", *plan_lines]
    resumed = weights.path if weights and iteration else None
    return Start(network, record, {}, plan_lines, names, resumed), shares


def _read_weights(
    options: TrainOptions, data: DataFile, spec: NetworkSpec, names: list[str] | None
) -> tuple[TrainOptions, Weights | None, list[str]]:
    """Return the start weights, fitted to the cfg's classes, and the plan's lines on them.

    The options come back with `clear` if the weights' own run cannot go on.
    """
    if not options.weights:
        return options, None, []
    weights, earlier = read_trained(options.weights)
    weights, lines = without_port_header(spec, weights), list[str]()
    if is_official(options.weights):
        options = replace(options, clear=True)
    if earlier is None:
        if options.resume:
            _refuse_other_class_count(spec, weights)
        elif backbone := official_backbone(spec, weights):
            return options, backbone, []
        weights, lines = for_these_classes(weights, spec, data, options, None)
        return options, weights, lines
    with without_warnings():
        own = record_spec(earlier, weights.path)
    if not has_same_layers(spec, own) or _misfits(spec, weights):
        if options.resume:
            raise DarknetError(
                "-resume cannot go on from this checkpoint, since the cfg's layers have changed: "
                "put them back, or leave out -resume to start a new run, perhaps from this file",
                weights.path,
            )
        return options, shared_backbone(spec, own, weights), []
    if not options.clear and (own.classes != spec.classes or has_other_classes(earlier, names)):
        options = replace(options, resume=False, clear=True)
        lines = ["The classes have changed since these weights, so this is a new run"]
    elif not options.clear:
        lines = changed_keys(own, spec)
    weights, tuned = for_these_classes(weights, spec, data, options, earlier.names)
    return options, weights, [*lines, *tuned]


def _misfits(spec: NetworkSpec, weights: Weights) -> bool:
    """Whether whole weights fit the cfg with no number of classes."""
    whole = weights.values.size == sum(spec.stored_values())
    return not whole and stored_classes(spec, weights) is None


def _refuse_other_class_count(spec: NetworkSpec, weights: Weights) -> None:
    if (classes := stored_classes(spec, weights)) and classes != output_layers(spec)[0].classes:
        raise DarknetError(
            f"-resume cannot go on from this checkpoint, which has {counted(classes, 'class')}. "
            "To fine-tune it, leave out -resume, give it as the weights, and give its class names "
            "with -source_names",
            weights.path,
        )


def _refuse_finished(
    options: TrainOptions, spec: NetworkSpec, weights: Weights, iteration: int
) -> None:
    """Trained weights without `-clear` would make a run that does nothing, or nothing useful."""
    if options.resume:
        return
    record = read_record(weights.path)
    if record and (options.time or options.epochs):
        return  # they may prolong a run of ours
    record = record or Record(0)
    choose_length(record, replace(options, time=None, epochs=None), spec.net)
    if is_over(record, iteration, spec.net):
        raise DarknetError(
            f"these weights are at iteration {iteration} of batch={spec.net.batch}, and "
            f"max_batches={record.max_batches or spec.net.schedule.max_batches}: "
            "add -clear to fine-tune from them, or raise max_batches",
            options.weights,
        )


@torch.no_grad()
def _set_priors(network: NetworkModule, loaded: set[int], objectness: float, classes: bool) -> None:
    """Give new heads a low objectness bias, since nearly every cell is empty.

    From Darknet's bias of 0, the first steps are spent on silencing thousands of cells, and wreck
    the features on the way. With `classes`, each class starts at a probability of 1 / classes.
    """
    for output in output_layers(network.spec):
        if output.fixed and output.layer.index not in loaded:
            bias = network.blocks[output.layer.index].get_parameter("bias")
            rows = bias.view(output.anchors, -1)
            rows[:, output.fixed - 1] = objectness
            if classes:
                rows[:, output.fixed :] = -math.log(max(output.classes - 1, 1))


def _warn_of_frozen_noise(spec: NetworkSpec, loaded_layers: int) -> None:
    if any(layer.training.frozen and layer.arrays() for layer in spec.layers[loaded_layers:]):
        freezer = [layer for layer in spec.layers if layer.training.stopbackward == 1][-1]
        freezer.section.warn(
            "stopbackward",
            "stopbackward=1 freezes layers that got no weights, so they stay random and the loss "
            "may overflow: start from trained weights, or remove this line.",
        )
