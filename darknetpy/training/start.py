"""Where a run starts: fresh, from a backbone, or from a checkpoint and its state."""

from __future__ import annotations

import logging
import secrets
from dataclasses import asdict, dataclass
from pathlib import Path

import torch

from darknetpy.data.randomness import Purpose, torch_seed
from darknetpy.errors import DarknetError
from darknetpy.formats.training_state import Buffers, Record, read_state, state_path
from darknetpy.formats.weights import read_weights
from darknetpy.model.network import Network
from darknetpy.model.spec import NetworkSpec
from darknetpy.training.options import TrainOptions
from darknetpy.training.parallel.replicas import Replicas

logger = logging.getLogger(__name__)


@dataclass
class Start:
    network: Network  # only the leader's has the right weights yet
    record: Record
    buffers: Buffers  # for this replica's optimiser
    story: str  # a line of the plan


def find_start(options: TrainOptions, spec: NetworkSpec, replicas: Replicas) -> Start:
    """Only the leader opens the weights and their state; it tells the others the rest."""
    if replicas.leads:
        start, shares = _read_start(options, spec, replicas.count)
        news = {"record": asdict(start.record), "seen": start.network.seen}
    else:
        start, shares, news = Start(Network(spec), Record(0), {}, ""), [], None
    news = replicas.exchange(news)[0]
    start.record, start.network.seen = Record(**news["record"]), news["seen"]
    start.buffers = replicas.scatter(shares)
    return start


def _read_start(
    options: TrainOptions, spec: NetworkSpec, count: int
) -> tuple[Start, list[Buffers]]:
    weights = read_weights(options.weights) if options.weights else None
    iteration = weights.seen // spec.net.batch if weights and not options.clear else 0
    if iteration >= (end := spec.net.schedule.max_batches):
        raise DarknetError(
            f"these weights are at iteration {iteration} of batch={spec.net.batch}, "
            f"and max_batches={end}: add -clear to fine-tune from them, or raise max_batches",
            options.weights,
        )
    record = Record(seed=secrets.randbits(31), scored_up_to=iteration)
    shares: list[Buffers] = [{}] * count
    if options.weights and iteration:
        record, shares = _resume(Path(options.weights), record, options, count)
    if options.seed is not None:
        record.seed = options.seed
    record.devices = count

    generator = torch.Generator().manual_seed(torch_seed(record.seed, Purpose.INITIAL_WEIGHTS))
    network = Network(spec, weights, backbone=True, generator=generator)
    network.seen = iteration * spec.net.batch
    if any(one.control.frozen and one.arrays() for one in spec.layers[network.loaded_layers :]):
        freezer = [one for one in spec.layers if one.control.stopbackward == 1][-1]
        freezer.section.warn(
            "stopbackward",
            "stopbackward=1 freezes layers that got no weights, so they stay random and the loss "
            "may overflow: start from trained weights, or remove this line.",
        )
    if not weights:
        story = "Starting from random weights"
    elif iteration:
        story = f"Resuming at iteration {iteration} from {options.weights}"
    else:
        story = f"Starting from {options.weights}"
    if weights and any(spec.stored_values()[network.loaded_layers :]):
        story += f", which holds the first {network.loaded_layers} layers"
    return Start(network, record, {}, f"{story}, with -seed {record.seed}"), shares


def _resume(
    weights: Path, fresh: Record, options: TrainOptions, count: int
) -> tuple[Record, list[Buffers]]:
    nothing: list[Buffers] = [{}] * count
    if not (state := read_state(weights)):
        logger.warning(
            "No state file (%s) goes with these weights, so momentum, the seed, the best mAP and "
            "the history are reset.",
            state_path(weights),
        )
        return fresh, nothing
    record, buffers = state
    if options.seed not in (None, record.seed):
        logger.warning("The run's seed, %d, is replaced by -seed %d.", record.seed, options.seed)
    # Under `-sync exact` all replicas have the same momentum, as on one device.
    copies = count if options.sync == "exact" else 1
    if len(buffers) * copies == count:
        if record.devices != count:
            logger.warning(
                "The run had %d devices and now has %d; nothing is reset.", record.devices, count
            )
        return record, buffers * copies
    if not buffers:
        reason = f"{state_path(weights)} does not hold it"
    elif record.devices != count:
        reason = f"the run had {record.devices} devices and now has {count}"
    else:
        reason = "-sync has changed"
    logger.warning("Momentum is reset, because %s. The seed and the best mAP are kept.", reason)
    # The moving average is worth far more than momentum, and any replica's will do.
    kept = {
        name: values for own in buffers[:1] for name, values in own.items() if name == "average"
    }
    return record, [kept] * count
