"""New weights files from old ones: a network's first layers, and the mean of several."""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np

from darknetpy.errors import DarknetError, located
from darknetpy.formats.files import StrPath
from darknetpy.formats.model_record import write_record
from darknetpy.formats.weights import write_weights
from darknetpy.model.loading import model_from_weights
from darknetpy.model.sources import find_record, read_any_weights
from darknetpy.model.spec import NetworkSpec
from darknetpy.model.transfer import stored_classes
from darknetpy.model.weights import without_port_header

logger = logging.getLogger(__name__)


def write_partial(spec: NetworkSpec, source: StrPath, target: StrPath, layers: int) -> None:
    """Keep layers 0 to `layers` - 1, as a backbone that has seen no images.

    The source's later layers may differ from the cfg's, as a head for other classes does.
    """
    ends = list(accumulate(spec.stored_values()))
    if not 0 < layers <= len(ends):
        raise DarknetError(f"it has {len(ends)} layers: keep 1 to {len(ends)}", spec.path)
    if not (needed := ends[layers - 1]):
        raise DarknetError(f"its first {layers} layers have no weights: keep more", spec.path)
    weights = without_port_header(spec, read_any_weights(source))
    if (have := weights.values.size) < needed:
        raise DarknetError(
            f"the file has {have:,} values, and the first {layers} layers of {spec.path} need "
            f"{needed:,}. It is truncated or of another network.",
            source,
        )
    backbone = replace(spec, layers=spec.layers[:layers])
    model = model_from_weights(backbone, replace(weights, values=weights.values[:needed]))
    if have not in ends and not stored_classes(spec, weights):
        variances = (arrays.get("rolling_variance", np.zeros(1)) for arrays in model.arrays)
        if any((variance < 0).any() for variance in variances):
            raise DarknetError(
                f"its first {layers} layers are not those of {spec.path}: read so, it has negative "
                "variances. Use the cfg that it was trained with.",
                source,
            )
        message = (
            f"the file has {have:,} values, and {spec.path} needs {ends[-1]:,}. The result is "
            f"right only if their first {layers} layers are alike."
        )
        logger.warning("%s", located(message, source))
    write_weights(target, 0, model.stored_arrays())


def write_average(spec: NetworkSpec, sources: Sequence[StrPath], target: StrPath) -> None:
    """Write the mean of every stored value, with the first file's count of images and record."""
    records = list(map(find_record, sources))
    if len({record.names for record in records if record and record.names}) > 1:
        raise DarknetError(
            "these weights have different classes, or another order of them, so their mean would "
            "be worthless. Average weights of one run."
        )
    total: np.ndarray | float = 0.0
    for source in reversed(sources):
        model = model_from_weights(spec, read_any_weights(source))
        total += np.concatenate([[], *model.stored_arrays()])
    write_weights(target, model.seen, [np.divide(total, len(sources))])
    if records[0] and os.path.isfile(target):
        write_record(target, replace(records[0], best_thresh=None))
