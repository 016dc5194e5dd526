"""The file that `calibrate` writes beside the weights: which layers run in int8, on what range."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO, NamedTuple

from darknetpy.errors import DarknetError
from darknetpy.formats.text import read_text

VERSION = 1
# Far beyond any trained network's values, and near enough to 1 that a scale is a normal float32.
SMALLEST_RANGE, LARGEST_VALUE = 1e-20, 1e20

Ranges = Mapping[int, tuple[float, float]]  # by layer, the lowest and highest input that it keeps


class Calibration(NamedTuple):
    model_sha256: str
    ranges: Ranges


def calibration_path(weights: Path) -> Path:
    return weights.with_name(f"{weights.name.removesuffix('.weights')}.int8.json")


def write_calibration(file: BinaryIO, calibration: Calibration) -> None:
    ranges = {
        layer: {"low": low, "high": high} for layer, (low, high) in calibration.ranges.items()
    }
    record = {"version": VERSION, "model_sha256": calibration.model_sha256, "layers": ranges}
    file.write(f"{json.dumps(record, indent=1, allow_nan=False)}\n".encode())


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
        ranges = {
            int(layer): (float(ends["low"]), float(ends["high"]))
            for layer, ends in record["layers"].items()
        }
        calibration = Calibration(record["model_sha256"], ranges)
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
    for layer, (low, high) in ranges.items():
        if not (-LARGEST_VALUE <= low <= 0 <= high <= LARGEST_VALUE) or high - low < SMALLEST_RANGE:
            raise DarknetError(
                f"the range of layer {layer} must be finite, include 0 and not be empty. {remedy}",
                path,
            )
    return calibration
