"""Finds each layer's arrays in a .weights file, which has neither names nor shapes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from darknetpy.formats.weights import Weights, count_layers
from darknetpy.layers.base import Array, Layer
from darknetpy.layers.batchnorm import Batchnorm
from darknetpy.layers.connected import Connected
from darknetpy.model.misfit import misfit_advice, without_port_header
from darknetpy.model.spec import NetworkSpec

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
        if skipping := next((one for one in spec.layers if asked[one.index] != one.arrays()), None):
            key = "dontload" if skipping.control.dontload else "dontloadscales"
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
    if layer.control.dontload:
        return ()
    if layer.control.dontloadscales and not isinstance(layer, Batchnorm):
        return tuple(array for array in layer.arrays() if array.name in ("bias", "weight"))
    return layer.arrays()


def _sizes(layout: Layout) -> list[int]:
    return [sum(array.values for array in arrays) for arrays in layout]
