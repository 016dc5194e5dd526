"""Why a weights file does not fit a cfg: a port's header, other classes, or another network."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

import numpy as np

from darknetpy.errors import DarknetError, located
from darknetpy.formats.printable import printable
from darknetpy.formats.section import without_warnings
from darknetpy.formats.weights import Weights
from darknetpy.layers.head import AnchorHead
from darknetpy.model.spec import NetworkSpec, read_spec
from darknetpy.model.transfer import stored_classes
from darknetpy.paths import shipped

_MOST_CFGS_TRIED = 30  # of one folder


def without_port_header(spec: NetworkSpec, weights: Weights) -> Weights:
    """Return the weights without the rest of a PyTorch port's header, if they fit only so.

    The ports write five numbers, 0, 0, 0, seen and 0, of 32 or 64 bits. Darknet takes that for
    version 0.0.0 with its 16-byte header, and so reads every value out of place.
    """
    if weights.version != (0, 0, 0) or _fits(spec, weights):
        return weights
    words = weights.values[:6].view(np.uint32)
    readings = [(1, weights.seen)] if words[:1].tolist() == [0] else []
    if len(words) == 6 and not weights.seen and not np.delete(words, 2).any():
        readings.append((6, int(words[2])))
    for extra, seen in readings:
        if _fits(spec, shorter := replace(weights, seen=seen, values=weights.values[extra:])):
            note = (
                f"read with the {16 + 4 * extra}-byte header that PyTorch ports of YOLO write. "
                "Darknet would misread it."
            )
            spec.net_section.warn_once(located(note, weights.path))
            return shorter
    return weights


def _fits(spec: NetworkSpec, weights: Weights) -> bool:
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
                if _fits(read_spec(spec.path, {"channels": str(channels)}), weights):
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
