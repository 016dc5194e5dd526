"""The file that `calibrate` writes beside the weights: which layers run in int8, and how."""

from __future__ import annotations

import base64
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from darknetpy.errors import DarknetError
from darknetpy.formats.text import read_text

VERSION = 2  # version 1 has only each layer's `low` and `high`
# Far beyond any trained network's values, and near enough to 1 that a scale is a normal float32.
SMALLEST_RANGE, LARGEST_VALUE = 1e-20, 1e20
_LARGEST_FACTOR = 1e6  # by which a filter may be rescaled, either way


class Int8Layer(NamedTuple):
    """How one convolution runs in int8. All is as it stands after `Calibration.filter_scales`."""

    low: float  # the lowest input that it keeps
    high: float
    means: tuple[float, ...] = ()  # of its input's channels, with which its biases are corrected
    # Its integers as (filters, channels, height, width), if they are not simply the nearest:
    weights: bytes = b""
    weight_scales: tuple[float, ...] = ()  # and each filter's scale for them


@dataclass(frozen=True)
class Calibration:
    model_sha256: str
    layers: Mapping[int, Int8Layer] = field(repr=False)
    # By layer, a factor for each filter; see infer/equalise.py.
    filter_scales: Mapping[int, tuple[float, ...]] = field(default_factory=dict, repr=False)
    path: Path | None = None  # where it was read from, for messages


def calibration_path(weights: Path) -> Path:
    return weights.with_name(f"{weights.name.removesuffix('.weights')}.int8.json")


def write_calibration(file: BinaryIO, calibration: Calibration) -> None:
    """Write JSON with a line for each layer, so that one is easy to remove."""

    def table(entries: Mapping[int, object]) -> str:
        lines = (f'  "{i}": {json.dumps(entry, allow_nan=False)}' for i, entry in entries.items())
        return "{\n" + ",\n".join(lines) + "\n }"

    layers = {
        index: layer._asdict() | {"weights": base64.b64encode(layer.weights).decode()}
        for index, layer in calibration.layers.items()
    }
    text = (
        f'{{\n "version": {VERSION},\n "model_sha256": {json.dumps(calibration.model_sha256)},\n'
        f' "layers": {table(layers)},\n "filter_scales": {table(calibration.filter_scales)}\n}}\n'
    )
    file.write(text.encode())


def read_calibration(path: Path, remedy: str) -> Calibration:
    """Read the file. `remedy` ends the message if it is damaged."""
    return parse_calibration("\n".join(read_text(path, "calibration file").lines), path, remedy)


def parse_calibration(text: str, path: Path, remedy: str) -> Calibration:
    """Return the calibration in a file's text. `path` names the file in messages."""
    try:
        record = json.loads(text)
        if (version := record["version"]) > VERSION:
            raise DarknetError(
                f"this calibration has version {version}, and this darknetpy reads up to "
                f"{VERSION}. Upgrade it, or calibrate again. {remedy}",
                path,
            )
        layers = {int(index): _parse_layer(entry) for index, entry in record["layers"].items()}
        scales = {
            int(index): _numbers(factors, 1 / _LARGEST_FACTOR, _LARGEST_FACTOR)
            for index, factors in record.get("filter_scales", {}).items()
        }
        calibration = Calibration(record["model_sha256"], layers, scales, path)
    except (
        ValueError,
        KeyError,
        TypeError,
        AttributeError,
        OverflowError,
        RecursionError,
    ) as error:
        line = getattr(error, "lineno", None)
        raise DarknetError(f"the calibration file is damaged. {remedy}", path, line) from None
    for index, (low, high, *_) in layers.items():
        if not (-LARGEST_VALUE <= low <= 0 <= high <= LARGEST_VALUE) or high - low < SMALLEST_RANGE:
            raise DarknetError(
                f"the range of layer {index} must be finite, include 0 and not be empty. {remedy}",
                path,
            )
    return calibration


def _parse_layer(entry: Mapping[str, Any]) -> Int8Layer:
    return Int8Layer(
        float(entry["low"]),
        float(entry["high"]),
        _numbers(entry.get("means", ()), -LARGEST_VALUE, LARGEST_VALUE),
        base64.b64decode(entry.get("weights", ""), validate=True),
        _numbers(entry.get("weight_scales", ()), 0, LARGEST_VALUE),
    )


def _numbers(values: Iterable[float], low: float, high: float) -> tuple[float, ...]:
    numbers = tuple(map(float, values))
    if not all(low <= number <= high for number in numbers):
        raise ValueError("a number is out of range")
    return numbers
