"""What a resumed run takes over from a checkpoint's state, and what it must reset."""

from __future__ import annotations

import logging

from darknetpy.formats.training_state import Buffers, Record, read_state, state_path
from darknetpy.formats.weights import Weights
from darknetpy.model.spec import NetworkSpec
from darknetpy.training.options import TrainOptions
from darknetpy.training.parallel.sync import SyncMode

logger = logging.getLogger(__name__)


def resumed_state(
    weights: Weights, fresh: Record, options: TrainOptions, spec: NetworkSpec, sync: SyncMode
) -> tuple[Record, list[Buffers]]:
    """Return the run's record, and each replica's buffers. Whatever is reset is warned of."""
    count = sync.replicas.count
    if not (state := read_state(weights.path)):
        logger.warning(
            "No state file (%s) goes with these weights, so momentum, the seed, the best mAP and "
            "the history are reset, and the recipe is %s.",
            *(state_path(weights.path), options.recipe or fresh.recipe),
        )
        return fresh, [{}] * count
    record, buffers = state
    if options.seed not in (None, record.seed):
        logger.warning("The run's seed, %d, is replaced by -seed %d.", record.seed, options.seed)
    _follow_batch(record, weights.seen, spec)

    if options.recipe not in (None, record.recipe):
        reason, buffers = f"the run had -recipe {record.recipe}", []
    elif len(buffers) == sync.batches_per_step:
        if record.devices != count:
            logger.warning(
                "The run had %d devices and now has %d; nothing is reset.", record.devices, count
            )
        return record, buffers * (count // sync.batches_per_step)
    elif not buffers:
        reason = f"{state_path(weights.path)} does not hold it"
    elif record.devices != count:
        reason = f"the run had {record.devices} devices and now has {count}"
    else:
        reason = "it was saved for another -sync, or by one replica alone"
    logger.warning("Momentum is reset, because %s. The seed and the best mAP are kept.", reason)
    record.into_round, record.steps_ahead = 0, []
    # The moving average is worth far more than momentum, and any replica's will do.
    kept = {
        name: values for own in buffers[:1] for name, values in own.items() if name == "average"
    }
    return record, [kept] * count


def _follow_batch(record: Record, seen: int, spec: NetworkSpec) -> None:
    """As in Darknet, the iteration is the images seen over `batch`. The history moves with it."""
    batch, schedule = spec.net.batch, spec.net.schedule
    earlier = record.batch or _guess_batch(record, seen, batch)
    if earlier == batch:
        return
    logger.warning(
        "The run had batch=%d and now has %d. Darknet counts images, so iteration %d becomes %d of "
        "%d, and the rate is that of the new place in the schedule. To keep the place, multiply "
        "max_batches, steps and burn_in by %g.",
        *(earlier, batch, seen // earlier, seen // batch, schedule.max_batches, earlier / batch),
    )
    record.scored_up_to = record.scored_up_to * earlier // batch
    for row in (*record.losses, *record.scores):
        row[0] = row[0] * earlier // batch


def _guess_batch(record: Record, seen: int, batch: int) -> int:
    """Version 1 has no batch, but its history ends less than one of its gaps before the save."""
    if len(record.losses) < 2:
        return batch
    previous, latest = (int(row[0]) for row in record.losses[-2:])
    return batch if latest <= seen // batch <= 2 * latest - previous else max(seen // latest, 1)
