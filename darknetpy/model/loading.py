"""The one loader: from a cfg and a .weights file to a Model, or to a Network for torch's users."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from darknetpy.errors import DarknetError
from darknetpy.formats.files import StrPath
from darknetpy.formats.weights import Weights, read_weights
from darknetpy.model.devices import Device, DeviceName, find_device
from darknetpy.model.model import Arrays, Model
from darknetpy.model.spec import NetworkSpec, read_spec
from darknetpy.model.stored import split_weights

if TYPE_CHECKING:
    from darknetpy.model.network import Network

logger = logging.getLogger(__name__)


def open_model(
    cfg: StrPath | NetworkSpec,
    weights: StrPath | None,
    device: DeviceName | None = None,
    precision: str = "fp32",
    overrides: Mapping[str, str] | None = None,
    *,
    untrained_ok: bool = False,
    announce: Callable[[str], object] | None = None,
) -> Model:
    """A model for inference. Torch is imported only for a GPU, or to initialise missing weights.

    `overrides` replaces keys of [net]. `announce` gets the line that names the device, which is
    otherwise logged.
    """
    if weights is None and not untrained_ok:
        raise DarknetError("no weights are given: name a trained model's .weights file")
    spec = cfg if isinstance(cfg, NetworkSpec) else read_spec(cfg, overrides)
    stored = None if weights is None else read_weights(weights)
    arrays = split_weights(spec, stored, partial=False) if stored else []
    chosen = _choose(device, announce)
    if stored and _are_complete(spec, arrays):
        return Model(spec, tuple(arrays), stored.seen, chosen, precision, stored.path)
    return replace(_network(spec, stored).snapshot(), device=chosen, precision=precision)


def load(cfg: StrPath, weights: StrPath | None = None, device: DeviceName | None = None) -> Network:
    """Build a cfg's network, in evaluation mode.

    Without `weights` it has Darknet's random initialisation. So have the layers after a backbone,
    which is a file named like `yolov4.conv.137`. `device` is a GPU's number, "cpu" or a torch
    device; by default GPU 0 if there is one, else the CPU.
    """
    spec = read_spec(cfg)
    stored = None if weights is None else read_weights(weights)
    chosen = _choose(device, None)
    backbone = weights is not None and ".conv." in Path(weights).name
    return _network(spec, stored, backbone).to(str(chosen)).eval()


def _choose(name: DeviceName | None, announce: Callable[[str], object] | None) -> Device:
    device, why = find_device(name)
    if announce:
        announce(f"Running on {why}.")
    else:
        fell_back = name is None and device.type == "cpu"
        logger.log(logging.WARNING if fell_back else logging.DEBUG, "Running on %s.", why)
    return device


def _are_complete(spec: NetworkSpec, arrays: Sequence[Arrays]) -> bool:
    return [len(own) for own in arrays] == [len(layer.arrays()) for layer in spec.layers]


def _network(spec: NetworkSpec, weights: Weights | None, backbone: bool = False) -> Network:
    from darknetpy.model.network import Network

    return Network(spec, weights, backbone=backbone)
