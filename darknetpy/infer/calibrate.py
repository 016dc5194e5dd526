"""Finds the range of each convolution's input on sample images, and the layers that int8 harms."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darknetpy.errors import DarknetError
from darknetpy.formats.calibration import LARGEST_VALUE, SMALLEST_RANGE, Ranges
from darknetpy.infer.backends.stages import Plan, to_host
from darknetpy.infer.classify import ClassPredictor
from darknetpy.infer.graph import ROWS, Convolution, lower
from darknetpy.infer.passes import optimise
from darknetpy.infer.plan import compile
from darknetpy.infer.predict import Predictor
from darknetpy.infer.quantise import can_quantise, level_groups
from darknetpy.layers.base import INPUT
from darknetpy.model.model import Model

# How far int8 may move the results, as a share of their size; see `_Trials.error`.
TOLERANCE = 0.1
_TRIAL_IMAGES = 16  # on which each layer's own error is measured

Image = NDArray[np.uint8]
Batch = NDArray[np.float32]


class Choice(NamedTuple):
    ranges: Ranges  # of the layers that run in int8
    sensitive: list[int]  # the layers that stay in float32 for accuracy's sake
    convolutions: int
    share: float  # of all multiplications that are in int8
    error: float  # as TOLERANCE counts it


class Calibrator:
    def __init__(self, model: Model, letter_box: bool = False) -> None:
        self._model, self._graph = model, optimise(lower(model))
        self._predictor = (
            Predictor(model, letter_box) if model.spec.heads else ClassPredictor(model)
        )
        self._layers = [node for node in self._graph.nodes if can_quantise(node) and _gains(node)]
        if not self._layers:
            raise DarknetError(
                "int8 would speed up no layer of this network: it takes convolutions without "
                "groups that are wider than these. Use fp32.",
                model.spec.path,
            )
        self._inputs = tuple(dict.fromkeys(node.sources[0] for node in self._layers))
        self._watched = compile(model, self._inputs)
        self._extremes: list[list[tuple[float, float]]] = []  # by image and input
        self._batches: list[Batch] = []

    def observe(self, image: Image) -> None:
        """Take one more sample image into account."""
        fitted = self._predictor.fit(image)
        batch = self._watched.stack([getattr(fitted, "pixels", fitted)])
        self._extremes.append([(x.min(), x.max()) for x in self._watched(batch)])
        if len(self._batches) < _TRIAL_IMAGES:
            self._batches.append(batch)

    def choose(self, tolerance: float, on_trial: Callable[[int, int], object]) -> Choice:
        """Put as much work into int8 as the tolerance allows.

        `on_trial` gets the number of layers that have been tried alone, and how many there are.
        """
        ranges, trials = (
            self._ranges(),
            _Trials(self._model, self._batches),
        )
        work = {
            node.layer.index: _work(node)
            for node in self._graph.nodes
            if isinstance(node, Convolution)
        }
        order, count = list(ranges), len(ranges)
        if (error := trials.error(ranges)) > tolerance:
            alone = {}
            for layer in ranges:
                alone[layer] = trials.error({layer: ranges[layer]})
                on_trial(len(alone), len(ranges))
            # Errors add up roughly as their squares do, so this order buys most speed for least.
            order.sort(key=lambda layer: alone[layer] ** 2 / work[layer])
            count, error, too_many = 0, 0.0, len(order)
            while too_many - count > 1:
                middle = (count + too_many) // 2
                if (found := trials.error({i: ranges[i] for i in order[:middle]})) <= tolerance:
                    count, error = middle, found
                else:
                    too_many = middle
        chosen = {layer: ranges[layer] for layer in sorted(order[:count])}
        share = sum(work[layer] for layer in chosen) / sum(work.values())
        return Choice(chosen, sorted(order[count:]), len(work), share, error)

    def _ranges(self) -> dict[int, tuple[float, float]]:
        extremes = np.array(self._extremes, np.float64)
        if not (abs(extremes) <= LARGEST_VALUE).all():
            raise DarknetError(
                "these weights give infinite or NaN values: calibrate a checkpoint that has been "
                "trained further"
            )
        # A few images' extremes are cut off, which costs less than coarser levels for all would.
        lows, highs = np.quantile(extremes[..., 0], 0.1, 0), np.quantile(extremes[..., 1], 0.9, 0)
        groups = level_groups(self._graph)
        ends: dict[int, list[float]] = defaultdict(lambda: [0.0, 2 * SMALLEST_RANGE])
        ends[groups[INPUT]].append(1.0)  # other images may be brighter than the samples
        for value, low, high in zip(self._inputs, lows, highs, strict=True):
            ends[groups[value]] += [float(f"{low:.6g}"), float(f"{high:.6g}")]
        own = {node.layer.index: ends[groups[node.sources[0]]] for node in self._layers}
        return {layer: (min(values), max(values)) for layer, values in own.items()}


class _Trials:
    """Compares the results of int8 layers with those of float32."""

    def __init__(self, model: Model, batches: Sequence[Batch]) -> None:
        self._model, self._batches, self._outputs = model, batches, [ROWS] * bool(model.spec.heads)
        plan = compile(model, self._outputs)
        self._expected = [self._results(plan, batch) for batch in batches]

    def _results(self, plan: Plan, batch: Batch) -> tuple[Batch | None, Batch]:
        """One image's boxes, if it has any, and its scores as (predictions, classes)."""
        output = to_host(plan(batch)[0])[0]
        return (output[:, :4], output[:, 5:]) if self._outputs else (None, output.reshape(1, -1))

    def error(self, ranges: Ranges) -> float:
        """Return the root mean square change of the scores, as a share of their own.

        A box's move counts too: as a share of its size, times its best score.
        """
        plan = compile(replace(self._model, precision="int8", ranges=ranges), self._outputs)
        changes = total = 0.0
        for batch, (boxes, scores) in zip(self._batches, self._expected, strict=True):
            found_boxes, found = self._results(plan, batch)
            changes += np.square(found - scores).sum(dtype=float)
            total += np.square(scores).sum(dtype=float)
            if boxes is not None and found_boxes is not None:
                best = scores.max(1, keepdims=True)
                sizes = np.maximum(np.tile(boxes[:, 2:], 2), 1e-3)
                with np.errstate(invalid="ignore"):  # a box that overflowed counts as wholly moved
                    moves = np.fmin(abs(found_boxes - boxes) / sizes, 1)
                changes += np.square(moves * best).sum(dtype=float)
        return math.sqrt(changes / max(total, 1e-30)) if math.isfinite(changes) else math.inf


def _work(node: Convolution) -> int:
    """The multiplications of a direct convolution."""
    return math.prod(node.layer.weight_shape[1:]) * node.layer.shape.values


def _gains(node: Convolution) -> bool:
    """Whether int8 is faster: in a narrow layer, converting costs more than the products save."""
    filters, channels, height, width = node.layer.weight_shape
    return filters >= 16 and channels * height * width >= 16
