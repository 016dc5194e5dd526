"""Ties a calibration file to the model that it was made for."""

from __future__ import annotations

import hashlib
import os
import shlex
from dataclasses import replace

import numpy as np

from darknetpy.errors import DarknetError
from darknetpy.formats.calibration import calibration_path, read_calibration
from darknetpy.model.model import Model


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
    """Return the model in int8, with the ranges that `calibrate` left beside its weights."""
    if model.weights_path is None:
        raise DarknetError("int8 needs a trained model's .weights file, and its calibration")
    command = ["darknetpy", "calibrate", "obj.data", str(model.spec.path), str(model.weights_path)]
    remedy = f"Run this, with your .data file for obj.data: {shlex.join(command)}"
    path = calibration_path(model.weights_path)
    if not os.path.exists(path):
        raise DarknetError(
            f"int8 needs this calibration file, which does not exist. {remedy}", path
        )
    calibration = read_calibration(path, remedy)
    if calibration.model_sha256 != model_digest(model):
        raise DarknetError(f"this calibration is for other weights or another cfg. {remedy}", path)
    return replace(model, precision="int8", ranges=calibration.ranges)
