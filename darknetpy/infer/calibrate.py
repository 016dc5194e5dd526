"""Makes an int8 calibration from sample images, and finds the layers that int8 would harm."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darknetpy.errors import DarknetError
from darknetpy.formats.calibration import LARGEST_VALUE, SMALLEST_RANGE, Calibration, Int8Layer
from darknetpy.infer.backends.stages import Plan, to_host
from darknetpy.infer.classify import ClassPredictor
from darknetpy.infer.equalise import Channels, equalise
from darknetpy.infer.graph import ROWS, Convolution, lower
from darknetpy.infer.passes import optimise
from darknetpy.infer.plan import compile
from darknetpy.infer.predict import Predictor
from darknetpy.infer.quantise import can_quantise, level_groups
from darknetpy.infer.rounding import round_with_feedback
from darknetpy.layers.base import INPUT
from darknetpy.layers.convolutional import Convolutional
from darknetpy.model.calibrated import model_digest
from darknetpy.model.model import Model
from darknetpy.ops.host import Floats

# How far int8 may move the results, as a share of their size; see `_Trials.error`.
TOLERANCE = 0.1
_TRIAL_IMAGES = 16  # on which errors are measured
# A range covers the extremes of this share of the images. Peaks are where the objects are, so
# cutting more off costs more than the finer levels gain.
_COVERED = 0.99
# A channel that spans 1/n of its range is stretched by n to this power. All of n would leave the
# weights that read it too few levels.
_STRETCH = 0.6
_MOST_NARROW = 32  # the largest n, since a channel that the samples left idle may wake
# Layers of this size are rounded with feedback, and their integers are stored. The first layers,
# whose inputs are most alike and whose errors matter most, are among them.
_MOST_FITTED_WEIGHTS, _MOST_FITTED_DEPTH = 1 << 16, 1200
_WINDOWS = 256  # sampled from each image for a layer's covariance


class Choice(NamedTuple):
    calibration: Calibration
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
        self._nodes = [node for node in self._graph.nodes if can_quantise(node) and _gains(node)]
        if not self._nodes:
            raise DarknetError(
                "int8 would speed up no layer of this network: it takes convolutions without "
                "groups that are wider than these. Use fp32.",
                model.spec.path,
            )
        # For each value that they read, and each image: its channels' lows, highs and means.
        self._observed: dict[int, list[Floats]] = {node.sources[0]: [] for node in self._nodes}
        self._watched = compile(model, list(self._observed))
        self._windows = {n.layer.index: _Windows(n.layer) for n in self._nodes if _is_fitted(n)}
        self._batches: list[Floats] = []

    def observe(self, image: NDArray[np.uint8]) -> None:
        """Take one more sample image into account."""
        fitted = self._predictor.fit(image)
        batch = to_host(self._watched.stack([fitted[0] if isinstance(fitted, tuple) else fitted]))
        outputs = (to_host(x)[0].transpose(1, 2, 0) for x in self._watched(batch))
        values = dict(zip(self._observed, outputs, strict=True))
        for value, x in values.items():
            low, high = x.min(0).min(0), x.max(0).max(0)
            if not (low.min() >= -LARGEST_VALUE / 1e3 and high.max() <= LARGEST_VALUE / 1e3):
                raise DarknetError(
                    "these weights give infinite or NaN values: calibrate a checkpoint that has "
                    "been trained further"
                )
            self._observed[value].append(np.stack([low, high, x.mean(0).mean(0)]))
        for node in self._nodes:
            if windows := self._windows.get(node.layer.index):
                windows.add(values[node.sources[0]])
        if len(self._batches) < _TRIAL_IMAGES:
            self._batches.append(batch)

    def choose(self, tolerance: float, on_trial: Callable[[int, int], object]) -> Choice:
        """Put as much work into int8 as the tolerance allows.

        `on_trial` gets the number of layers that have been tried alone, and how many there are.
        """
        whole = self._calibration()
        trials = _Trials(self._model, whole, self._batches)
        work = {n.layer.index: _work(n) for n in self._graph.nodes if isinstance(n, Convolution)}
        order, count = list(whole.layers), len(whole.layers)
        if (error := trials.error(order)) > tolerance:
            alone = {}
            for layer in order:
                alone[layer] = trials.error([layer])
                on_trial(len(alone), len(order))
            # Errors add up roughly as their squares do, so this order buys most speed for least.
            order.sort(key=lambda layer: alone[layer] ** 2 / work[layer])
            count, error, too_many = 0, 0.0, len(order)
            while too_many - count > 1:
                middle = (count + too_many) // 2
                if (found := trials.error(order[:middle])) <= tolerance:
                    count, error = middle, found
                else:
                    too_many = middle
        share = sum(work[layer] for layer in order[:count]) / sum(work.values())
        return Choice(
            _with_only(whole, order[:count]), sorted(order[count:]), len(work), share, error
        )

    def _calibration(self) -> Calibration:
        """With every layer in int8 that would gain by it."""
        graph, groups = lower(self._model), level_groups(self._graph)
        observed = {value: np.stack(images, 1) for value, images in self._observed.items()}
        channels = Channels(graph)
        scales = _filter_scales(channels, observed, groups)
        factors = channels.factors(scales)
        ends: dict[int, list[float]] = defaultdict(lambda: [0.0, 2 * SMALLEST_RANGE])
        ends[groups[INPUT]].append(1.0)  # other images may be brighter than the samples
        for value, figures in observed.items():
            figures *= factors[channels.origins(value, figures.shape[2])]
            lows, highs = figures[0].min(1), figures[1].max(1)
            extremes = np.quantile(lows, 1 - _COVERED), np.quantile(highs, _COVERED)
            ends[groups[value]] += _short(extremes)
        rescaled = {
            n.result: n for n in equalise(graph, scales).nodes if isinstance(n, Convolution)
        }
        layers = {}
        for node in self._nodes:
            index, value = node.layer.index, node.sources[0]
            own = ends[groups[value]]
            layer = Int8Layer(min(own), max(own), _short(observed[value][2].mean(0), digits=4))
            if windows := self._windows.get(index):
                read = factors[channels.origins(value, node.layer.inputs[0].channels)]
                weight = rescaled[index].folded()[0]
                integers, steps = round_with_feedback(weight, windows.covariance(read))
                layer = layer._replace(weights=integers.tobytes(), weight_scales=_short(steps))
            layers[index] = layer
        return Calibration(model_digest(self._model), layers, scales)


def _filter_scales(
    channels: Channels, observed: Mapping[int, Floats], groups: Mapping[int, int]
) -> dict[int, tuple[float, ...]]:
    """Factors that stretch each channel towards the range that it shares with others."""
    lowest: dict[int, float] = defaultdict(lambda: -SMALLEST_RANGE)
    highest: dict[int, float] = defaultdict(lambda: SMALLEST_RANGE)
    for value, (lows, highs, _) in observed.items():
        lowest[groups[value]] = min(lowest[groups[value]], float(lows.min()))
        highest[groups[value]] = max(highest[groups[value]], float(highs.max()))
    spans = np.zeros(channels.count + 1)  # as shares of that range; 0 if no int8 layer reads it
    for value, (lows, highs, _) in observed.items():
        own = np.maximum(lows.min(0) / lowest[groups[value]], highs.max(0) / highest[groups[value]])
        np.maximum.at(spans, channels.origins(value, len(own)), own.clip(1 / _MOST_NARROW))
    return {
        layer: _short(np.where(spans[filters], spans[filters], 1) ** -_STRETCH, digits=3)
        for layer, filters in channels.filters.items()
        if spans[filters].any()
    }


class _Windows:
    """Gathers the covariance of the windows that a convolution reads."""

    def __init__(self, layer: Convolutional) -> None:
        depth = math.prod(layer.weight_shape[1:])
        self._taps = (np.arange(layer.size) - layer.size // 2) * layer.dilation
        self._sums, self._products = np.zeros(depth), np.zeros((depth, depth))
        self._drawn = self._distinct = 0
        self._random = np.random.default_rng(0)

    def add(self, x: Floats) -> None:
        """`x` is one image's input, as (height, width, channels)."""
        rows, columns = (
            (self._random.integers(side, size=(_WINDOWS, 1)) + self._taps).clip(0, side - 1)
            for side in x.shape[:2]
        )
        windows = x[rows[:, :, None], columns[:, None, :]].transpose(0, 3, 1, 2)
        flat = windows.reshape(_WINDOWS, -1).astype(np.float64)
        self._drawn += _WINDOWS
        self._distinct += min(_WINDOWS, x.shape[0] * x.shape[1])
        self._sums += flat.sum(0)
        self._products += flat.T @ flat

    def covariance(self, factors: Floats) -> NDArray[np.float64]:
        """After each channel has been multiplied by its factor."""
        means, each = self._sums / self._drawn, np.repeat(factors, len(self._taps) ** 2)
        found = (self._products / self._drawn - np.outer(means, means)) * np.outer(each, each)
        # The fewer the samples, the less their correlations are trusted.
        doubt = 0.002 + 0.1 * len(means) / self._distinct
        floor = 1e-9 * np.square(means * each).mean() + SMALLEST_RANGE
        return found + (doubt * abs(found.diagonal()).mean() + floor) * np.eye(len(means))


class _Trials:
    """Compares the results of some layers in int8 with those of float32."""

    def __init__(self, model: Model, calibration: Calibration, batches: Sequence[Floats]) -> None:
        self._model, self._calibration, self._batches = model, calibration, batches
        self._outputs = [ROWS] if model.spec.heads else []
        plan = compile(model, self._outputs)
        self._expected = [self._results(plan, batch) for batch in batches]
        self._last_plan: Plan | None = None

    def error(self, layers: Iterable[int]) -> float:
        """Return the root mean square change of the scores, as a share of their own.

        A box's move counts too: as a share of its size, times its best score.
        """
        model = replace(
            self._model, precision="int8", calibration=_with_only(self._calibration, layers)
        )
        plan = self._last_plan = compile(model, self._outputs, sharing=self._last_plan)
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

    def _results(self, plan: Plan, batch: Floats) -> tuple[Floats | None, Floats]:
        """One image's boxes, if it has any, and its scores as (predictions, classes)."""
        output = to_host(plan(batch)[0])[0]
        return (output[:, :4], output[:, 5:]) if self._outputs else (None, output.reshape(1, -1))


def _with_only(calibration: Calibration, layers: Iterable[int]) -> Calibration:
    return replace(calibration, layers={i: calibration.layers[i] for i in sorted(layers)})


def _short(numbers: Iterable[float], digits: int = 6) -> tuple[float, ...]:
    """The numbers with few digits, as the file will hold them."""
    return tuple(float(f"{number:.{digits}g}") for number in numbers)


def _work(node: Convolution) -> int:
    """The multiplications of a direct convolution."""
    return math.prod(node.layer.weight_shape[1:]) * node.layer.shape.values


def _gains(node: Convolution) -> bool:
    """Whether int8 is faster: in a narrow layer, converting costs more than the products save."""
    filters, channels, height, width = node.layer.weight_shape
    return filters >= 16 and channels * height * width >= 16


def _is_fitted(node: Convolution) -> bool:
    filters, depth = node.layer.filters, math.prod(node.layer.weight_shape[1:])
    return filters * depth <= _MOST_FITTED_WEIGHTS and depth <= _MOST_FITTED_DEPTH
