"""Where a run starts: fresh, from trained weights, or from a checkpoint and its state."""

from __future__ import annotations

import hashlib
import logging
import math
import secrets
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import torch

from darknetpy.data.randomness import Purpose, torch_seed
from darknetpy.errors import DarknetError
from darknetpy.formats.datafile import DataFile
from darknetpy.formats.training_state import Buffers, Record, read_record
from darknetpy.formats.weights import Weights, read_seen, read_weights
from darknetpy.model.module import Network
from darknetpy.model.outputs import output_layers
from darknetpy.model.spec import NetworkSpec
from darknetpy.model.weights import split_weights, without_port_header
from darknetpy.training.backup import Backup
from darknetpy.training.fine_tuning import for_these_classes
from darknetpy.training.options import TrainOptions
from darknetpy.training.parallel.ranks import is_restart, job_name
from darknetpy.training.parallel.sync import SyncMode
from darknetpy.training.resuming import resumed_state

logger = logging.getLogger(__name__)

_OBJECTNESS_BIAS = -4.5  # an object in about 1% of the predictions


@dataclass
class Start:
    network: Network  # only the leader's has the right weights yet
    record: Record
    buffers: Buffers  # for this replica's optimiser
    plan_lines: list[str]  # lines of the plan
    resumed: Path | None = None  # the checkpoint, unless the run starts at iteration 0


def find_start(
    options: TrainOptions, data: DataFile, spec: NetworkSpec, backup: Backup, sync: SyncMode
) -> Start:
    """Only the leader opens the weights and their state; it tells the others the rest."""
    replicas = sync.replicas
    restarted = replicas.any(is_restart())  # each machine counts only its own failures
    if replicas.leads:
        job = _job_of(options)
        options = _pointed_at_backup(options, spec, backup, job, restarted)
        start, shares = _read_start(options, data, spec, sync)
        start.record.job = job
        news = {"record": asdict(start.record), "seen": start.network.seen}
    else:
        start, shares, news = Start(Network(spec), Record(0), {}, []), [], None
    news = replicas.all_gather(news)[0]
    start.record, start.network.seen = Record(**news["record"]), news["seen"]
    start.buffers = replicas.scatter(shares)
    return start


def _job_of(options: TrainOptions) -> str | None:
    """Return the scheduler's name for the job, marked with this command among the job's others."""
    command = repr((options.data, options.weights, options.seed, options.clear, options.recipe))
    return (name := job_name()) and f"{name}/{hashlib.sha256(command.encode()).hexdigest()[:8]}"


def _pointed_at_backup(
    options: TrainOptions, spec: NetworkSpec, backup: Backup, job: str | None, restarted: bool
) -> TrainOptions:
    """Return options that name the checkpoint to resume, with `resume` on only if there is one."""
    checkpoint = backup.resume_point() if options.resume or restarted else None
    if checkpoint and job and not options.resume:
        # A job that failed before its first step finds the files of the run before it.
        record = read_record(checkpoint)
        finished = read_seen(checkpoint) // spec.net.batch >= spec.net.schedule.max_batches
        if record.job != job if record and record.job else finished:
            checkpoint = None
    if checkpoint is None:
        return replace(options, resume=False)
    return replace(options, weights=str(checkpoint), resume=True, clear=False, source_names=None)


def _read_start(
    options: TrainOptions, data: DataFile, spec: NetworkSpec, sync: SyncMode
) -> tuple[Start, list[Buffers]]:
    weights, stored, plan_lines = None, [], list[str]()
    if options.weights:
        weights = without_port_header(spec, read_weights(options.weights))
        weights, plan_lines = for_these_classes(weights, spec, data, options)
        stored = split_weights(spec, weights, partial=True)
    iteration = _first_iteration(options, spec, weights)
    record = Record(seed=secrets.randbits(31), scored_up_to=iteration)
    record.trained_layers = 0 if iteration else len(stored)
    shares: list[Buffers] = [{}] * sync.replicas.count
    if weights and iteration:
        record, shares = resumed_state(weights, record, options, spec, sync)
    record.seed = record.seed if options.seed is None else options.seed
    record.recipe = options.recipe or record.recipe
    record.devices, record.batch = sync.replicas.count, spec.net.batch

    generator = torch.Generator().manual_seed(torch_seed(record.seed, Purpose.INITIAL_WEIGHTS))
    network = Network(spec, weights, backbone=True, generator=generator)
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
    elif iteration >= spec.net.schedule.max_batches:
        line = f"The run has already reached iteration {iteration} in {options.weights}"
    elif iteration:
        line = f"Resuming at iteration {iteration} from {options.weights}"
    else:
        line = f"Starting from {options.weights}"
    if weights and any(spec.stored_values()[len(stored) :]):
        line += f", which holds the first {len(stored)} layers"
    resumed = weights.path if weights and iteration else None
    return Start(
        network, record, {}, [f"{line}, with -seed {record.seed}", *plan_lines], resumed
    ), shares


def _first_iteration(options: TrainOptions, spec: NetworkSpec, weights: Weights | None) -> int:
    iteration = weights.seen // spec.net.batch if weights and not options.clear else 0
    if iteration >= (end := spec.net.schedule.max_batches) and not options.resume:
        raise DarknetError(
            f"these weights are at iteration {iteration} of batch={spec.net.batch}, "
            f"and max_batches={end}: add -clear to fine-tune from them, or raise max_batches",
            options.weights,
        )
    return iteration


@torch.no_grad()
def _set_priors(network: Network, loaded: set[int], objectness: float, classes: bool) -> None:
    """Give new heads a low objectness bias, since nearly every cell is empty.

    From Darknet's bias of 0, the first steps are spent on silencing thousands of cells, and wreck
    the features on the way. With `classes`, each class starts at a probability of 1 / classes.
    """
    for one in output_layers(network.spec):
        if one.fixed and one.layer.index not in loaded:
            biases = network.blocks[one.layer.index].get_parameter("bias").view(one.anchors, -1)
            biases[:, one.fixed - 1] = objectness
            if classes:
                biases[:, one.fixed :] = -math.log(max(one.classes - 1, 1))


def _warn_of_frozen_noise(spec: NetworkSpec, loaded_layers: int) -> None:
    if any(one.training.frozen and one.arrays() for one in spec.layers[loaded_layers:]):
        freezer = [one for one in spec.layers if one.training.stopbackward == 1][-1]
        freezer.section.warn(
            "stopbackward",
            "stopbackward=1 freezes layers that got no weights, so they stay random and the loss "
            "may overflow: start from trained weights, or remove this line.",
        )
