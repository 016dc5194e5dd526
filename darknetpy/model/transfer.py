"""Fits whole weights that were trained for other classes to a cfg, for fine-tuning."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from darknetpy.formats import limits
from darknetpy.formats.weights import Weights
from darknetpy.layers.base import Array
from darknetpy.layers.convolutional import Convolutional
from darknetpy.model.outputs import OutputLayer, output_layers
from darknetpy.model.spec import NetworkSpec

Floats = NDArray[np.float32]

# Darknet's COCO models keep VOC's spellings. Most other tools have COCO's own.
_SYNONYMS = {"airplane": "aeroplane", "motorcycle": "motorbike", "couch": "sofa", "tv": "tvmonitor"}


def stored_classes(spec: NetworkSpec, weights: Weights) -> int | None:
    """Return the class count with which this cfg would have written these weights, if any.

    A backbone of this cfg gives None, as does a file of another network.
    """
    outputs, sizes = _resizable_outputs(spec, weights), spec.stored_values()
    surplus = weights.values.size - sum(sizes)
    if not outputs or (surplus and weights.values.size in accumulate(sizes)):
        return None
    per_class = sum(sizes[one.layer.index] // (one.fixed + one.classes) for one in outputs)
    more, rest = divmod(surplus, per_class)
    classes = outputs[0].classes + more
    if rest or not 1 <= classes <= limits.MAX_CHANNELS:
        return None
    # The length of a foreign file may fit by chance, but its variances then have either sign.
    variances = (v for _, array, v in _split(spec, weights, classes) if "variance" in array.name)
    return classes if all((values >= 0).all() for values in variances) else None


def matching_classes(names: Sequence[str], source_names: Sequence[str]) -> dict[int, int]:
    """Return, for each class whose name the source has too, the source's class."""

    def plain(name: str) -> str:
        word = re.sub(r"[\s_-]", "", name).casefold()
        return _SYNONYMS.get(word, word)

    sources = {plain(name): index for index, name in enumerate(source_names)}
    return {i: sources[plain(name)] for i, name in enumerate(names) if plain(name) in sources}


def with_other_classes(
    spec: NetworkSpec, weights: Weights, classes: int, matches: dict[int, int]
) -> Weights:
    """Return weights of `classes` classes in the layout of this cfg, with nothing seen.

    The box and objectness rows are kept, and so are those of `matches`. The other classes start
    blank and equally likely, since random rows on trained features would begin with large errors.
    """
    outputs = {one.layer.index: one for one in output_layers(spec)}
    pieces = [
        _other_rows(outputs[index], array, values, classes, matches) if index in outputs else values
        for index, array, values in _split(spec, weights, classes)
    ]
    return replace(weights, seen=0, values=np.concatenate(pieces))


def _other_rows(
    output: OutputLayer, array: Array, values: Floats, classes: int, matches: dict[int, int]
) -> Floats:
    fixed = output.fixed
    stored = values.reshape(output.anchors, fixed + classes, -1)
    blank = {"bias": -math.log(output.classes), "scale": 1, "rolling_variance": 1}
    shape = output.anchors, fixed + output.classes, stored.shape[2]
    rows = np.full(shape, blank.get(array.name, 0), np.float32)
    rows[:, :fixed] = stored[:, :fixed]
    for own, source in matches.items():
        rows[:, fixed + own] = stored[:, fixed + source]
    return rows.ravel()


def _resizable_outputs(spec: NetworkSpec, weights: Weights) -> list[OutputLayer]:
    """Return the output layers if their stored rows follow the class count, and else none."""
    outputs = output_layers(spec)
    for layer, *_ in outputs:
        odd = layer.flipped or layer.groups > 1 if isinstance(layer, Convolutional) else False
        if odd or weights.transposed or layer.training.dontload:
            return []
    return outputs


def _split(spec: NetworkSpec, weights: Weights, classes: int) -> list[tuple[int, Array, Floats]]:
    """Return each array's layer, description and stored values, for so many classes."""
    outputs = {one.layer.index: one for one in output_layers(spec)}
    pieces, end = [], 0
    for layer in spec.layers:
        for array in layer.arrays():
            count = array.values
            if output := outputs.get(layer.index):
                count = count // (output.fixed + output.classes) * (output.fixed + classes)
            pieces.append((layer.index, array, weights.values[end : (end := end + count)]))
    return pieces
