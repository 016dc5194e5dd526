"""Reads the arguments that `Detector`, `Classifier` and `evaluate` share, or refuses them."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence, Set
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias

from darknetpy import values
from darknetpy.errors import DarknetError
from darknetpy.formats.files import StrPath
from darknetpy.formats.limits import MAX_SIDE
from darknetpy.formats.names import read_names
from darknetpy.model.devices import DeviceName, find_device
from darknetpy.model.loading import load_model
from darknetpy.model.model import Model
from darknetpy.values import checked

if TYPE_CHECKING:
    from darknetpy.model.module import Network

CfgOrNetwork: TypeAlias = "StrPath | Network"


def model_of(
    cfg: CfgOrNetwork,
    weights: StrPath | None,
    device: DeviceName | None,
    precision: str | None,
    overrides: Mapping[str, object] | None,
) -> Model:
    """Return the model in these files, or a copy of a live Network as it is now."""
    keys = checked("overrides", {} if overrides is None else overrides, values.cfg_keys)
    if precision is not None:
        precision = str(precision)  # `settle_precision` checks it
    if not hasattr(cfg, "snapshot") or isinstance(cfg, type):
        cfg = checked("cfg", cfg, _path_but_for_a_network)
        weights = None if weights is None else checked("weights", weights, values.path)
        return load_model(cfg, weights, device, precision or "fp32", keys)
    if weights is not None:
        raise DarknetError(
            "a Network has its own weights: leave out `weights`, and give the names as names=..."
        )
    model = cfg.snapshot()
    return replace(
        model,
        spec=model.spec.resized(*_size(keys, model)) if keys else model.spec,
        device=model.device if device is None else find_device(device)[0],
        precision=precision or model.precision,
    )


def _path_but_for_a_network(value: Any) -> str:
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


def class_names(names: StrPath | Sequence[str] | None, classes: int) -> list[str]:
    """Return the names in a file or a list, or else the classes' numbers."""
    if names is None:
        return [str(class_id) for class_id in range(classes)]
    if isinstance(names, str | bytes | os.PathLike):
        return read_names(os.fsdecode(names), classes, extra_ok=True)
    listed = checked("names", names, _in_order)
    if len(listed) != classes:
        raise DarknetError(
            f"names has {len(listed)} entries, but the network has {classes} classes"
        )
    return listed


def _in_order(names: Any) -> list[str]:
    if isinstance(names, Mapping) and names.keys() == set(range(len(names))):
        return [str(names[class_id]) for class_id in range(len(names))]
    if not isinstance(names, Collection) or isinstance(names, Mapping | Set):
        raise ValueError("a path, or a list in the order of the classes")
    return list(map(str, names))


def fraction(name: str, value: object) -> float:
    return checked(name, value, values.no_text(values.fraction))


def whole_number(name: str, value: object, low: int) -> int:
    return checked(name, value, values.no_text(values.integer(low)))


def switch(name: str, value: object) -> bool:
    """None counts as False."""
    return value is not None and checked(name, value, values.switch)
