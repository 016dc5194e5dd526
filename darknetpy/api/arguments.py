"""Reads the arguments that `Detector`, `Classifier` and `evaluate` share, or refuses them."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence, Set
from dataclasses import replace
from typing import TYPE_CHECKING, TypeAlias

from darknetpy import values
from darknetpy.errors import DarknetError
from darknetpy.formats.files import StrPath
from darknetpy.formats.limits import MAX_SIDE
from darknetpy.model.classes import settle_names
from darknetpy.model.devices import DeviceName, find_device
from darknetpy.model.loading import load_model
from darknetpy.model.model import Model
from darknetpy.values import checked

if TYPE_CHECKING:
    from darknetpy.api.network import Network

CfgOrNetwork: TypeAlias = "StrPath | Network"


def model_of(
    cfg: CfgOrNetwork,
    weights: StrPath | None,
    device: DeviceName | None,
    precision: str | None,
    overrides: Mapping[str, object] | None,
    names: StrPath | Sequence[str] | None = None,
) -> Model:
    """Return the model that `load_model` reads, or a copy of a live Network as it is now."""
    keys = checked("overrides", {} if overrides is None else overrides, values.cfg_keys)
    given_names = None if names is None else checked("names", names, _path_or_list)
    if precision is not None:
        precision = str(precision)  # `settle_precision` checks it
    if not hasattr(cfg, "to_model") or isinstance(cfg, type):
        cfg = checked("cfg", cfg, _path_but_for_a_network)
        weights = None if weights is None else checked("weights", weights, values.path)
        return load_model(cfg, weights, device, precision or "fp32", keys, names=given_names)
    if weights is not None:
        raise DarknetError(
            "a Network has its own weights: leave out `weights`, and give the names as names=..."
        )
    model = cfg.to_model()
    return replace(
        model,
        spec=model.spec.resized(*_size(keys, model)) if keys else model.spec,
        device=model.device if device is None else find_device(device)[0],
        precision=precision or model.precision,
        names=settle_names(model.names, given_names, model.spec.classes),
    )


def _path_but_for_a_network(value: object) -> str:
    try:
        return values.path(value)
    except ValueError:
        raise ValueError("a path, or a Network from darknetpy.load") from None


def _size(keys: Mapping[str, str], model: Model) -> tuple[int, int]:
    """Return the width and height that `overrides` asks of a Network."""
    if others := sorted(keys.keys() - {"width", "height"}):
        raise DarknetError(f"with a Network, overrides takes width and height, not {others[0]}")
    _, height, width = model.spec.net.shape
    side = values.integer(1, MAX_SIDE)
    width = checked("width", keys.get("width", width), side)
    return width, checked("height", keys.get("height", height), side)


def _path_or_list(names: object) -> str | list[str]:
    if isinstance(names, str | bytes | os.PathLike):
        return values.path(names)
    if isinstance(names, Mapping) and names.keys() == set(range(len(names))):
        return [str(names[class_id]) for class_id in range(len(names))]
    if not isinstance(names, Collection) or isinstance(names, Mapping | Set):
        raise ValueError("a path, or a list in the order of the classes")
    return list(map(str, names))


def fraction(name: str, value: object) -> float:
    return checked(name, value, values.no_text(values.fraction))


def threshold(model: Model, value: object) -> float:
    """Return `thresh`, which is a fraction or "best"."""
    is_best = isinstance(value, str) and value == "best"
    return model.threshold("best") if is_best else fraction("thresh", value)


def whole_number(name: str, value: object, low: int) -> int:
    return checked(name, value, values.no_text(values.integer(low)))


def switch(name: str, value: object) -> bool:
    """None counts as False."""
    return value is not None and checked(name, value, values.switch)
