"""What `Detector`, `Classifier` and the others need to open a trained model."""

from __future__ import annotations

import os
from collections.abc import Sequence

from darknetpy.errors import DarknetError
from darknetpy.formats.files import StrPath
from darknetpy.formats.names import read_names
from darknetpy.model.devices import DeviceName
from darknetpy.model.loading import load
from darknetpy.model.network import Network


def load_trained(
    cfg: StrPath, weights: StrPath, device: DeviceName | None, precision: str = "fp32"
) -> Network:
    network = load(cfg, weights, device)
    network.inference_precision = precision
    if any(network.spec.stored_values()[network.loaded_layers :]):
        raise DarknetError(
            f"only the first {network.loaded_layers} layers have weights, which can start "
            "training but not predict: give a whole model's .weights file",
            weights,
        )
    return network


def class_names(names: StrPath | Sequence[str] | None, classes: int) -> list[str]:
    if names is None:
        return [str(class_id) for class_id in range(classes)]
    if isinstance(names, str | os.PathLike):
        return read_names(names, classes, extra_ok=True)
    if len(names) != classes:
        raise DarknetError(f"names has {len(names)} entries, but the network has {classes} classes")
    return [str(names[class_id]) for class_id in range(classes)]


def check_fractions(**values: float) -> None:
    for name, value in values.items():
        if not 0 <= value <= 1:
            raise DarknetError(f"{name} takes a number from 0 to 1, not {value}")
