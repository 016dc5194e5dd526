"""Finds each layer's arrays in a .weights file, or says why the file does not fit the cfg."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from darknetpy.errors import DarknetError, located
from darknetpy.formats.printable import printable
from darknetpy.formats.section import without_warnings
from darknetpy.formats.weights import Weights, count_layers
from darknetpy.layers.base import Array, Layer
from darknetpy.layers.batchnorm import Batchnorm
from darknetpy.layers.connected import Connected
from darknetpy.layers.head import AnchorHead
from darknetpy.model.spec import NetworkSpec, read_spec
from darknetpy.model.transfer import stored_classes
from darknetpy.paths import shipped

Layout = Sequence[Sequence[Array]]


def split_weights(
    spec: NetworkSpec, weights: Weights, partial: bool
) -> list[dict[str, NDArray[np.float32]]]:
    """The arrays by name, for each layer up to the file's end; an error if the file does not fit.

    With `partial` the file may be a backbone, which ends where a layer ends.
    """
    weights = without_port_header(spec, weights)
    layout = _layout(spec, weights)
    sizes = _sizes(layout)
    storing = [layer for layer in spec.layers if layer.arrays()]
    if storing and not layout[storing[-1].index]:  # `dontload` leaves another head unread
        weights = replace(weights, values=weights.values[: sum(sizes)])
    found: list[dict[str, NDArray[np.float32]]] = []
    end = 0
    filled = count_layers(weights, sizes, spec.path, partial, lambda: misfit_advice(spec, weights))
    for layer in spec.layers[:filled]:
        found.append({})
        for array in layout[layer.index]:
            values = weights.values[end : (end := end + array.values)]
            if weights.transposed and isinstance(layer, Connected):
                values = values.reshape(array.shape[::-1]).T
            found[-1][array.name] = values.reshape(array.shape)
    return found


def _layout(spec: NetworkSpec, weights: Weights) -> Layout:
    whole = [layer.arrays() for layer in spec.layers]
    asked = [_asked_for(layer) for layer in spec.layers]
    # A file trained with `dontload` holds every array, and Darknet itself would misread it.
    if sum(_sizes(whole)) == weights.values.size:
        partly_read = (layer for layer in spec.layers if asked[layer.index] != layer.arrays())
        if skipping := next(partly_read, None):
            key = "dontload" if skipping.training.dontload else "dontloadscales"
            skipping.section.warn(
                key,
                f"{key} is not applied, since {weights.path.name} holds exactly this network. "
                "To start a layer afresh, cut the file with `darknetpy partial`.",
            )
        return whole
    pjreddies = [
        arrays[1:] if isinstance(layer, Batchnorm) else arrays  # his has no bias
        for layer, arrays in zip(spec.layers, asked, strict=True)
    ]
    is_his = weights.version < (0, 2, 5) and sum(_sizes(pjreddies)) == weights.values.size
    return pjreddies if is_his else asked


def _asked_for(layer: Layer) -> tuple[Array, ...]:
    if layer.training.dontload:
        return ()
    if layer.training.dontloadscales and not isinstance(layer, Batchnorm):
        return tuple(array for array in layer.arrays() if array.name in ("bias", "weight"))
    return layer.arrays()


def _sizes(layout: Layout) -> list[int]:
    return [sum(array.values for array in arrays) for arrays in layout]


_MOST_CFGS_TRIED = 30  # of one folder


def without_port_header(spec: NetworkSpec, weights: Weights) -> Weights:
    """Return the weights without the rest of a PyTorch port's header, if they fit only so.

    The ports write five numbers, 0, 0, 0, seen and 0, of 32 or 64 bits. Darknet takes that for
    version 0.0.0 with its 16-byte header, and so reads every value out of place.
    """
    if weights.version != (0, 0, 0) or fits(spec, weights):
        return weights
    words = weights.values[:6].view(np.uint32)
    readings = [(1, weights.seen)] if words[:1].tolist() == [0] else []
    if len(words) == 6 and not weights.seen and not np.delete(words, 2).any():
        readings.append((6, int(words[2])))
    for extra, seen in readings:
        if fits(spec, shorter := replace(weights, seen=seen, values=weights.values[extra:])):
            note = (
                f"read with the {16 + 4 * extra}-byte header that PyTorch ports of YOLO write. "
                "Darknet would misread it."
            )
            spec.net_section.warn_once(located(note, weights.path))
            return shorter
    return weights


def fits(spec: NetworkSpec, weights: Weights) -> bool:
    """Return whether they are this network's first layers, or all of it for some classes."""
    ends_with_a_layer = weights.values.size in accumulate(spec.stored_values())
    return ends_with_a_layer or stored_classes(spec, weights) is not None


def misfit_advice(spec: NetworkSpec, weights: Weights) -> str | None:
    """Return what the weights would fit, as sentences, or None if nothing at hand does."""
    with without_warnings():
        if classes := stored_classes(spec, weights):
            return (
                f"It holds this network for classes={classes}{_filters_for(spec, classes)}: use "
                "that cfg. `detector train` can fine-tune it for this one."
            )
        for channels in {1, 3, 4} - {spec.net.shape.channels}:
            with suppress(DarknetError):
                if fits(read_spec(spec.path, {"channels": str(channels)}), weights):
                    return f"It fits this cfg with channels={channels}."
        for other in _cfgs_at_hand(spec, weights):
            if weights.values.size == sum(other.stored_values()):
                return f"It fits {printable(other.path)}."
            if classes := stored_classes(other, weights):
                return f"It fits {printable(other.path)} with classes={classes}."
    return None


def _filters_for(spec: NetworkSpec, classes: int) -> str:
    filters = (
        head.inputs[0].channels + len(head.mask) * (classes - head.classes)
        for head in spec.heads
        if isinstance(head, AnchorHead)
    )
    listed = " and ".join(map(str, dict.fromkeys(filters)))
    return f", with filters={listed} before the heads" if listed else ""


def _cfgs_at_hand(spec: NetworkSpec, weights: Weights) -> Iterator[NetworkSpec]:
    """Yield the cfgs beside the user's two files, then the shipped ones."""
    folders: list[Path] = [weights.path.parent, spec.path.parent, shipped("cfg")]
    for folder in dict.fromkeys(folders):
        # Darknet names weights after their cfg, so such a one comes first.
        paths = sorted(folder.glob("*.cfg"), key=lambda p: (p.stem not in weights.path.name, p))
        for path in paths[:_MOST_CFGS_TRIED]:
            with suppress(DarknetError):
                yield read_spec(path)
