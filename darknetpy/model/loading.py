"""The one loader: from a cfg and a .weights file to a Model."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace

from darknetpy.errors import DarknetError
from darknetpy.formats.files import StrPath
from darknetpy.formats.weights import Weights, read_weights
from darknetpy.model.calibrated import with_calibration
from darknetpy.model.devices import Device, DeviceName, find_device
from darknetpy.model.model import Model
from darknetpy.model.spec import NetworkSpec, read_spec
from darknetpy.model.weights import split_weights

logger = logging.getLogger(__name__)


def load_model(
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
    spec, stored = read_files(cfg, weights, overrides)
    in_int8 = precision == "int8"
    chosen = settle_device("cpu" if in_int8 and device is None else device, announce)
    model = replace(model_from_weights(spec, stored), device=chosen, precision=precision)
    return with_calibration(model) if in_int8 and chosen.type == "cpu" else model


def model_from_weights(spec: NetworkSpec, stored: Weights | None) -> Model:
    """A float32 model on the CPU. Arrays that the file does not give are initialised."""
    arrays = split_weights(spec, stored, partial=False) if stored else []
    if stored and list(map(len, arrays)) == [len(layer.arrays()) for layer in spec.layers]:
        return Model(spec, tuple(arrays), stored.seen, weights_path=stored.path)
    from darknetpy.model.module import Network

    return Network(spec, stored).snapshot()


def read_files(
    cfg: StrPath | NetworkSpec, weights: StrPath | None, overrides: Mapping[str, str] | None = None
) -> tuple[NetworkSpec, Weights | None]:
    spec = cfg if isinstance(cfg, NetworkSpec) else read_spec(cfg, overrides)
    return spec, None if weights is None else read_weights(weights)


def settle_device(
    name: DeviceName | None, announce: Callable[[str], object] | None = None
) -> Device:
    """Find the device and say which it is, with a warning if it is the CPU for want of a GPU."""
    device, why = find_device(name)
    if announce:
        announce(f"Running on {why}.")
    else:
        fell_back = name is None and device.type == "cpu"
        logger.log(logging.WARNING if fell_back else logging.DEBUG, "Running on %s.", why)
    return device
