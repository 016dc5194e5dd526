"""Makes the record of a network's weights, and applies a record to a cfg."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from darknetpy.formats.cfg import cfg_lines, parse_cfg, value_of
from darknetpy.formats.files import StrPath
from darknetpy.formats.model_record import ModelRecord
from darknetpy.formats.section import without_warnings
from darknetpy.formats.weights import Weights
from darknetpy.layers.base import Layer
from darknetpy.model.spec import NetworkSpec, parse_spec
from darknetpy.paths import find_cfg

# Darknet reads these only in this spelling.
_DARKNETS_SPELLING = {
    "b1": "B1",
    "b2": "B2",
    "gaussian_yolo": "Gaussian_yolo",
    "workspace_size_limit_mb": "workspace_size_limit_MB",
}


def make_record(
    spec: NetworkSpec,
    names: Sequence[str] | None,
    best_thresh: float | None = None,
    tile_scales: Sequence[float] = (),
) -> ModelRecord:
    own_names = None if names is None else tuple(names)
    return ModelRecord(cfg_text(spec), spec.overrides, own_names, best_thresh, tuple(tile_scales))


def cfg_text(spec: NetworkSpec) -> str:
    """Return a plain cfg of this network as it runs, with the overrides in it."""
    flags = "".join(f" -set {key}={override.value}" for key, override in spec.overrides.items())
    lines = [f"# Written by darknetpy{flags and ', with'}{flags}"]
    for section in (spec.net_section, *(layer.section for layer in spec.layers)):
        keys = {key: value for key, value in section.items() if key in section.known_keys()}
        if section is spec.net_section:
            keys.update(width=str(spec.net.shape.width), height=str(spec.net.shape.height))
        lines += "", f"[{_DARKNETS_SPELLING.get(section.name, section.name)}]"
        lines += (f"{_DARKNETS_SPELLING.get(key, key)}={value}" for key, value in keys.items())
    return "\n".join([*lines, ""])


def record_spec(
    record: ModelRecord, path: StrPath, overrides: Mapping[str, str] | None = None
) -> NetworkSpec:
    """Return the network that the record's weights belong to. `path` names it in messages."""
    spec = parse_spec(record.cfg.splitlines(), path, overrides)
    in_all = dict(record.overrides)
    for key, override in spec.overrides.items():
        in_all[key] = in_all.get(key, override)._replace(value=override.value)
    return replace(spec, overrides=in_all)


def recorded_overrides(
    cfg: StrPath, record: ModelRecord | None, given: Mapping[str, str] | None = None
) -> dict[str, str]:
    """Return the `given` overrides, and the run's own for keys that were not edited since."""
    overrides = dict(given or {})
    if not record or not record.overrides:
        return overrides
    lines = cfg_lines(path := find_cfg(cfg))
    # The run's own plain cfg has the overrides in it, so any other value there is an edit.
    if lines[:1] == record.cfg.splitlines()[:1]:
        return overrides
    with without_warnings():
        sections = parse_cfg(lines, path)
    again = {key.strip().lower() for key in overrides}
    unedited = {
        key: override.value
        for key, override in record.overrides.items()
        if key not in again and value_of(sections, key) == override.in_cfg
    }
    return unedited | overrides


def has_same_layers(spec: NetworkSpec, other: NetworkSpec) -> bool:
    """Return whether two networks have the same kinds of layers, wired alike."""
    return list(map(_wiring, spec.layers)) == list(map(_wiring, other.layers))


def shared_backbone(spec: NetworkSpec, own: NetworkSpec, weights: Weights) -> Weights:
    """Cut the weights of the network `own` to the first layers that `spec` has too."""
    values = 0
    for layer, stored in zip(spec.layers, own.layers, strict=False):
        shapes = [[array.shape for array in side.arrays()] for side in (layer, stored)]
        if _wiring(layer) != _wiring(stored) or shapes[0] != shapes[1]:
            break
        values += sum(array.values for array in layer.arrays())
    return replace(weights, seen=0, values=weights.values[:values])


def _wiring(layer: Layer) -> tuple[type[Layer], tuple[int, ...]]:
    return type(layer), tuple(layer.sources)
