"""`init`: from a folder of labelled images to the lists and the cfg that training needs."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from darknetpy.data.sets.box_faults import wrong_convention
from darknetpy.data.sets.findings import LOST_CONTRAST
from darknetpy.errors import DarknetError
from darknetpy.formats.printable import counted
from darknetpy.formats.weights import Weights, read_weights
from darknetpy.model.outputs import output_layers
from darknetpy.model.spec import NetworkSpec
from darknetpy.model.transfer import stored_classes
from darknetpy.model.weights import split_weights, without_port_header
from darknetpy.project import notes
from darknetpy.project.cfgs.fitted_cfg import CfgFitter, FittedCfg, model_for
from darknetpy.project.labelled_images import LabelledImage
from darknetpy.project.reading.classifier_set import gather_classifier_set
from darknetpy.project.reading.detector_set import gather_detector_set
from darknetpy.project.split import split


@dataclass(frozen=True)
class InitOptions:
    model: str | None = None  # a shipped model or a cfg; by default that of the weights
    weights: str | None = None
    names: str | None = None  # the file; by default it is looked for
    valid_share: float | None = None
    seed: int = 0
    settings: Mapping[str, str] = field(default_factory=dict)  # keys of [net] or the heads


class Project(NamedTuple):
    names: list[str]
    train: list[LabelledImage]
    valid: list[LabelledImage]
    cfg: FittedCfg
    needs_clear: bool  # Without -clear, training would go on from the weights' own iteration.


def plan_project(folder: Path, options: InitOptions, scratch: Path) -> Project:
    """Read the folder. Only `scratch` is written to, and the project needs it until it is saved."""
    if not folder.is_dir():
        hint = f", such as {folder.parent}" if folder.is_file() else ""
        raise DarknetError(f"this is no folder. Name the one that holds the images{hint}.", folder)
    folder = Path(os.path.abspath(folder))
    weights = read_weights(options.weights) if options.weights else None
    fitter = CfgFitter(options.model or model_for(options.weights), options.settings)
    weights = weights and without_port_header(fitter.spec, weights)
    whole = bool(
        weights and output_layers(fitter.spec) and _is_whole(weights, fitter.spec, fitter.name)
    )
    if fitter.spec.heads:
        gathered = gather_detector_set(
            folder, Path(options.names) if options.names else None, scratch
        )
        _warn_of_contents(gathered.images)
    else:
        gathered = gather_classifier_set(folder, fitter.name)
    names, images, sides, sources = gathered
    train, valid = split(images, sides, sources, folder, options.valid_share, options.seed)
    if faults := [fault for image in valid for fault in image.faults]:
        summary = f"{counted(len(faults), 'bad label row')} for scoring would falsify the score."
        raise DarknetError(notes.with_examples(summary, faults), folder)
    if not any(len(image.boxes) for image in train):
        raise DarknetError("the labels of all training images are empty.", folder)
    cfg = fitter.fit(names, train, whole, options.seed)
    if weights and not output_layers(cfg.spec):  # Their length then depends on the classes.
        _is_whole(weights, cfg.spec, cfg.name)
    return Project(names, train, valid, cfg, bool(weights and _would_resume(weights, cfg.spec)))


def _is_whole(weights: Weights, spec: NetworkSpec, model: str) -> bool:
    """Return whether the weights have trained heads. Raise if `train` would refuse them."""
    if stored_classes(spec, weights) is not None:
        return True
    try:
        filled = len(split_weights(spec, weights, partial=True))
    except DarknetError as error:
        message = error.message.replace(str(spec.path), model)
        raise DarknetError(f"{message} -model names the weights' own cfg.", error.path) from None
    return not any(spec.stored_values()[filled:])


def _would_resume(weights: Weights, spec: NetworkSpec) -> bool:
    """Weights of another class count start at iteration 0 by themselves."""
    classes = stored_classes(spec, weights)
    return weights.seen >= spec.net.batch and (
        classes is None or classes == output_layers(spec)[0].classes
    )


def _warn_of_contents(images: list[LabelledImage]) -> None:
    """Warn of the faults that only the user can mend."""
    if suspicion := wrong_convention(np.concatenate([image.boxes for image in images])):
        notes.warn(suspicion)
    if flat := [image.path for image in images if image.facts.loses_contrast]:
        notes.warn(f"{counted(len(flat), 'image')} {LOST_CONTRAST}", flat)
