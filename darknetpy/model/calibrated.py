"""Ties a calibration file to the model that it was made for."""

from __future__ import annotations

import hashlib
import logging
import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from darknetpy import system
from darknetpy.errors import DarknetError
from darknetpy.formats.calibration import calibration_path, parse_calibration, read_calibration
from darknetpy.formats.model_zip import is_zip, open_zip
from darknetpy.model.model import Model
from darknetpy.model.official import is_official

logger = logging.getLogger(__name__)


def model_digest(model: Model) -> str:
    """Return a hash of the weights and of the layers' wiring. The input size has no part in it."""
    digest = hashlib.sha256()
    for layer, arrays in zip(model.spec.layers, model.arrays, strict=True):
        sources = ",".join(map(str, layer.sources))
        digest.update(
            f"{layer.section.name} {sources} {getattr(layer, 'activation', '')};".encode()
        )
        for array in layer.arrays():
            digest.update(np.ascontiguousarray(arrays[array.name], "<f4").data)
    return digest.hexdigest()


def with_calibration(model: Model) -> Model:
    """Return the model in int8, with the ranges that `calibrate` left beside it or in its zip."""
    if model.weights_path is None:
        raise DarknetError("int8 needs a trained model's .weights file, and its calibration")
    source = model.spec.path
    is_alone = source == model.weights_path or is_official(source)
    files = [source] if is_alone else [source, model.weights_path]
    command = system.command_line(["darknetpy", "calibrate", "obj.data", *map(str, files)])
    remedy = f"Run this, with your .data file for obj.data: {command}"
    path = calibration_path(model.weights_path)
    if os.path.exists(path):
        calibration = read_calibration(path, remedy)
    elif content := _in_zip(model.weights_path):
        calibration = parse_calibration(
            content.decode(errors="replace"), model.weights_path, remedy
        )
    else:
        raise DarknetError(
            f"int8 needs this calibration file, which does not exist. {remedy}", path
        )
    if calibration.model_sha256 != model_digest(model):
        raise DarknetError(f"this calibration is for other weights or another cfg. {remedy}", path)
    return replace(model, precision="int8", calibration=calibration)


def stored_calibration(model: Model) -> bytes | None:
    """Return the bytes of the model's calibration file, if it has one that fits it."""
    if model.weights_path is None:
        return None
    path = calibration_path(model.weights_path)
    content = path.read_bytes() if path.is_file() else _in_zip(model.weights_path)
    if content:
        try:
            with_calibration(model)
        except DarknetError as error:
            logger.warning("The calibration is left out: %s", error)
            return None
    return content


def _in_zip(weights: Path) -> bytes | None:
    if not is_zip(weights):
        return None
    with open_zip(weights) as archive:
        return archive.calibration()
