"""The one loader: a Model from a cfg with weights, or from weights that know their network."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from darknetpy.errors import DarknetError, located
from darknetpy.formats.files import StrPath
from darknetpy.formats.lists import IMAGE_SUFFIXES
from darknetpy.formats.model_record import ModelRecord, record_path
from darknetpy.formats.model_zip import is_zip
from darknetpy.formats.printable import counted, printable
from darknetpy.formats.section import without_warnings
from darknetpy.formats.weights import Weights, looks_like_weights, read_weights
from darknetpy.model.calibrated import with_calibration
from darknetpy.model.classes import settle_names
from darknetpy.model.devices import Device, DeviceName, find_device
from darknetpy.model.model import Model
from darknetpy.model.official import OFFICIAL, is_official, official_name_of, official_record
from darknetpy.model.records import has_same_layers, record_spec, recorded_overrides
from darknetpy.model.sources import find_record, read_any_weights
from darknetpy.model.spec import NetworkSpec, read_spec
from darknetpy.model.weights import split_weights

logger = logging.getLogger(__name__)

# The keys that `-set` can give and that change what a network finds.
_INFERENCE_KEYS = (
    "width", "height", "channels", "letter_box", "anchors", "scale_x_y", "nms_kind", "beta_nms",
)  # fmt: skip


def load_model(
    source: StrPath,
    weights: StrPath | None = None,
    device: DeviceName | None = "cpu",
    precision: str = "fp32",
    overrides: Mapping[str, str] | None = None,
    *,
    names: StrPath | Sequence[str] | None = None,
    untrained_ok: bool = False,
) -> Model:
    """Load a cfg with its `weights`, or alone: weights with a record, a zip or an official name.

    With `untrained_ok`, a lone cfg or bare name gives a new network, and the weights may be a
    backbone. Torch is imported only for a GPU, or to initialise the layers that get no weights.
    """
    cfg, weights = _cfg_and_weights(source, weights, untrained_ok)
    if weights is None and not untrained_ok:
        read_spec(source, overrides)  # whose own fault comes first
        raise DarknetError(
            "no weights are given: name a trained model's .weights file after the cfg, or an "
            f"official model ({', '.join(OFFICIAL)}) in its place"
        )
    spec, record = _spec_and_record(cfg, weights, overrides)
    stored = None if weights is None else read_any_weights(weights)
    model = model_from_weights(spec, stored, backbone_ok=untrained_ok)
    if record:
        model = replace(model, best_thresh=record.best_thresh, tile_scales=record.tile_scales)
    own_names = record.names if record and len(record.names or ()) == spec.classes else None
    if record and record.names and not own_names and cfg is None and names is None:
        message = f"it has {len(record.names)} names for {spec.classes} classes. Correct its names."
        raise DarknetError(message, weights)
    model = replace(model, names=settle_names(own_names, names, spec.classes))
    return place_model(model, device, precision)


def load_spec(
    source: StrPath, weights: StrPath | None = None, overrides: Mapping[str, str] | None = None
) -> NetworkSpec:
    """Return the network that `load_model` would load. Nothing is downloaded."""
    return _spec_and_record(*_cfg_and_weights(source, weights, untrained_ok=True), overrides)[0]


def place_model(
    model: Model,
    device: DeviceName | None = None,
    precision: str = "fp32",
    announce: Callable[[str], object] | None = None,
) -> Model:
    """Return the model on a device, by default the best. `announce` gets the line naming it."""
    in_int8 = precision == "int8"
    chosen = settle_device("cpu" if in_int8 and device is None else device, announce)
    model = replace(model, device=chosen, precision=precision)
    return with_calibration(model) if in_int8 and chosen.type == "cpu" else model


def model_from_weights(
    spec: NetworkSpec, stored: Weights | None, backbone_ok: bool = False
) -> Model:
    """Return a float32 model on the CPU. Arrays that the file does not give are initialised."""
    arrays = split_weights(spec, stored, partial=backbone_ok) if stored else []
    if stored and list(map(len, arrays)) == [len(layer.arrays()) for layer in spec.layers]:
        return Model(spec, tuple(arrays), stored.seen, weights_path=stored.path)
    if stored and len(arrays) < len(spec.layers):
        message = f"this backbone holds the first {len(arrays)} layers. The others are untrained."
        logger.warning("%s", located(message, stored.path))
    from darknetpy.model.module import NetworkModule

    return NetworkModule(spec, stored, backbone=backbone_ok).to_model()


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


def _cfg_and_weights(
    source: StrPath, weights: StrPath | None, untrained_ok: bool
) -> tuple[StrPath | None, StrPath | None]:
    is_model = is_zip(source) or looks_like_weights(source)
    if weights is None and (is_model or (is_official(source) and not untrained_ok)):
        return None, source
    is_bare = re.fullmatch(r"[\w-]+", os.fspath(source)) and not os.path.exists(source)
    if is_bare and not untrained_ok and not is_official(source) and _is_image(weights):
        raise DarknetError(
            f"no official weights have this name. These have: {', '.join(OFFICIAL)}.", source
        )
    return source, weights


def _is_image(path: StrPath | None) -> bool:
    return path is not None and os.fspath(path).lower().endswith(IMAGE_SUFFIXES)


def _spec_and_record(
    cfg: StrPath | None, weights: StrPath | None, overrides: Mapping[str, str] | None
) -> tuple[NetworkSpec, ModelRecord | None]:
    if cfg is None:
        assert weights is not None
        record = find_record(weights) or _record_of_official_copy(weights)
        return record_spec(record, weights, overrides), record
    if weights is None or not (found := find_record(weights)):
        return read_spec(cfg, overrides), None
    applied = recorded_overrides(cfg, found, overrides)
    spec = read_spec(cfg, applied)
    if found.names and len(found.names) != spec.classes:
        with without_warnings():
            own = record_spec(found, weights, overrides)
        if has_same_layers(spec, own):
            logger.info(
                "These weights have %s and %s has %d, so the cfg that they were trained with is "
                "used.", counted(own.classes, "class"), printable(spec.path), spec.classes,
            )  # fmt: skip
            return own, found
    shown = [key for key in _INFERENCE_KEYS if key in applied and key not in (overrides or {})]
    if shown:
        settings = ", ".join(f"{key}={applied[key]}" for key in shown)
        logger.info("Using the settings that the weights were trained with: %s.", settings)
    return spec, found


def _record_of_official_copy(weights: StrPath) -> ModelRecord:
    """Return the record of official weights that were saved by hand; an error for any others."""
    read_weights(weights)  # whose own fault comes first
    if name := official_name_of(weights):
        return official_record(name)
    record = record_path(weights)
    if record.is_file():
        cause = f"{printable(record.name)} is the record of other weights"
    else:
        cause = f"there is no record {printable(record.name)} beside these weights"
    beside = Path(weights).with_suffix(".cfg")
    example = printable(beside) if os.path.isfile(beside) else "net.cfg"
    raise DarknetError(
        f"{cause}, so their network is unknown. Name their cfg before them, as in: "
        f"{example} {printable(weights)}",
        weights,
    )
