"""The inputs that training will give a network, checked before any work."""

from __future__ import annotations

import math

import numpy as np

from darknetpy.model.spec import NetworkSpec


def training_sizes(spec: NetworkSpec) -> list[tuple[int, int]]:
    """Return the widths and heights that training can use under `random=`, the largest last."""
    _, height, width = spec.net.shape
    factor = spec.heads[-1].size_factor if spec.heads else 0
    scales = np.geomspace(1 / factor, factor, 200).tolist() if factor else []
    return sorted({(width, height), *map(spec.net.scaled_size, scales)}, key=math.prod)


def check_training_inputs(spec: NetworkSpec) -> None:
    """Raise if no image has the cfg's channels, or its layers refuse a size that training uses."""
    channels, height, width = spec.net.shape
    if channels not in (1, 3):
        raise spec.net_section.error(
            "channels", f"images have 1 or 3 channels, but the cfg has channels={channels}."
        )
    for size in training_sizes(spec):
        if size != (width, height):
            spec.resized(*size)
