"""Chooses the cfg and the weights that a project starts from."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from darknetpy.errors import DarknetError
from darknetpy.formats.model_record import ModelRecord
from darknetpy.formats.section import without_warnings
from darknetpy.formats.weights import Weights
from darknetpy.layers.head import AnchorHead
from darknetpy.model.official import OFFICIAL, is_official
from darknetpy.model.outputs import output_layers
from darknetpy.model.records import recorded_overrides
from darknetpy.model.sources import official_backbone, read_trained
from darknetpy.model.spec import NetworkSpec, parse_spec, read_spec
from darknetpy.model.transfer import stored_classes
from darknetpy.model.weights import split_weights, without_port_header
from darknetpy.paths import shipped_cfgs
from darknetpy.project.cfgs.fitted_cfg import BaseCfg, named_cfg
from darknetpy.project.earlier import EarlierProject

USUAL_MODEL = "yolov4-tiny"
NO_WEIGHTS = "none"

# These have no weights of their own, and begin with the layers of a model that has.
_RELATIVES = {"yolov4-tiny-3l": "yolov4-tiny", "yolov3-spp": "yolov3"}
_ENDING = re.compile(r"(?:_(?:best|last|final|[0-9]+))?\.weights$|\.conv\.[0-9]+$|\.zip$")
_SCHEDULE_KEYS = ("max_batches", "steps", "scales", "burn_in")


@dataclass
class Start:
    cfg: BaseCfg
    weights: str | None = None  # A file, as the user named it, or an official model.
    stored: Weights | None = None  # The file's content. Official weights are not downloaded.
    record: ModelRecord | None = None
    settings: dict[str, str] = field(default_factory=dict)  # What its training changed in the cfg.
    cfg_is_a_guess: bool = False  # Nothing named it, or said that the weights belong to it.
    goes_on: bool = False  # The cfg is the earlier project's.

    def has_heads(self, spec: NetworkSpec) -> bool:
        """Return whether the weights have trained heads. Raise if `train` would refuse them."""
        if not self.stored:
            return self.weights == self.cfg.name
        weights = without_port_header(spec, self.stored)
        if (classes := stored_classes(spec, weights)) is not None:
            if self.cfg_is_a_guess and spec.heads and classes != spec.classes:
                raise DarknetError(
                    "these weights were trained with a cfg of their own, whose anchors they need. "
                    "Name it with -model.",
                    self.weights,
                )
            return True
        if self.record or official_backbone(spec, weights):
            return False  # Training takes the first layers that agree.
        try:
            filled = len(split_weights(spec, weights, partial=True))
        except DarknetError as error:
            message = error.message.replace(str(spec.path), self.cfg.name)
            advice = "-model names the weights' own cfg."
            raise DarknetError(f"{message} {advice}", error.path) from None
        return not any(spec.stored_values()[filled:])

    def would_resume(self, spec: NetworkSpec) -> bool:
        """Return whether training needs -clear. With other classes it starts at 0 by itself."""
        if not self.stored:
            return False
        weights = without_port_header(spec, self.stored)
        classes = stored_classes(spec, weights)
        return weights.seen >= spec.net.batch and (
            classes is None or classes == output_layers(spec)[0].classes
        )


def choose_start(model: str | None, weights: str | None, earlier: EarlierProject | None) -> Start:
    """What is not named comes from the earlier project, else from the weights or the model."""
    own_cfg = earlier and earlier.file("cfg")
    if not (earlier and own_cfg) or (model and not _means(model, own_cfg)):
        start = _with_weights(weights)
        start.cfg = named_cfg(model) if model else start.cfg
        start.cfg_is_a_guess &= not model
        if not weights and start.cfg.shipped:
            start.weights = official_weights(start.cfg.name)
        return start
    trained = earlier.trained_weights()
    start = _with_weights(weights or (str(trained) if trained else earlier.start_weights()))
    changed = recorded_overrides(own_cfg, start.record, {}) if weights or trained else {}
    if weights and start.weights and not model and not _belongs(start, own_cfg, changed):
        return start
    start.cfg, start.goes_on, start.cfg_is_a_guess = named_cfg(str(own_cfg)), True, False
    start.settings = {key: changed[key] for key in changed if key not in _SCHEDULE_KEYS}
    return start


def _belongs(start: Start, cfg: Path, overrides: dict[str, str]) -> bool:
    """Return whether weights can go on with a project's cfg: it has their name and anchors."""
    if start.cfg.name != cfg.stem:
        return False
    if start.cfg.shipped:
        return True
    with without_warnings():
        specs = parse_spec(start.cfg.lines, start.cfg.name), read_spec(cfg, overrides)
    own, other = ([x.anchors for x in spec.heads if isinstance(x, AnchorHead)] for spec in specs)
    return own == other


def official_weights(model: str) -> str | None:
    return model if model in OFFICIAL else _RELATIVES.get(model)


def _means(model: str, cfg: Path) -> bool:
    """Return whether -model names the project's own cfg, or the shipped one that it came from."""
    if os.path.isfile(model):
        return os.path.samefile(model, cfg)
    return model.removesuffix(".cfg") == re.sub("-[0-9]+$", "", cfg.stem)


def _with_weights(weights: str | None) -> Start:
    """Return the weights with the cfg that they were trained with, as far as that is known."""
    if not weights or weights.lower() == NO_WEIGHTS:
        return Start(named_cfg(USUAL_MODEL), cfg_is_a_guess=True)
    if is_official(weights):
        return Start(named_cfg(weights), weights)
    trained, path = read_trained(weights), Path(weights)
    stem = _ENDING.sub("", path.name)
    if trained.record:
        cfg = BaseCfg(stem, trained.record.cfg.splitlines())
        return Start(cfg, weights, trained.weights, trained.record)
    for folder in Path(os.path.abspath(path)).parents[:2]:  # Beside the weights, or beside backup/.
        if os.path.isfile(beside := folder / f"{stem}.cfg"):
            return Start(named_cfg(str(beside)), weights, trained.weights)
    cfg = named_cfg(stem if stem in shipped_cfgs() else USUAL_MODEL)
    return Start(cfg, weights, trained.weights, cfg_is_a_guess=True)
