"""Fits a shipped or a user's cfg to a set: its classes, anchors, schedule and limits."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from darknetpy.data.sets.findings import mirrored_classes
from darknetpy.errors import DarknetError
from darknetpy.formats.cfg import HEAD_SECTIONS, Section, overridden_sections, read_cfg
from darknetpy.formats.printable import excerpt, suggestion
from darknetpy.formats.section import without_warnings
from darknetpy.formats.text import read_lines
from darknetpy.layers.table import ALIASES
from darknetpy.model.architectures import MODELS, cfg_text
from darknetpy.model.spec import NetworkSpec
from darknetpy.model.training_sizes import check_training_inputs
from darknetpy.project import notes
from darknetpy.project.cfgs.cfg_draft import CfgDraft
from darknetpy.project.cfgs.fitted_anchors import fit_anchors
from darknetpy.project.labelled_images import LabelledImage

_USUAL_MODEL = "yolov4-tiny"
_WIDTH_KEYS = {"convolutional": "filters", "connected": "output"}


class FittedCfg(NamedTuple):
    name: str
    text: str
    spec: NetworkSpec
    anchor_fit: float | None  # The mean IoU of the boxes and their best anchors.


def model_for(weights: str | None) -> str:
    """Return the cfg beside the weights, or the shipped model that their name begins with."""
    if weights:
        path = Path(weights)
        stem = re.sub(r"(?:_(?:best|last|final|[0-9]+))?\.weights$|\.conv\.[0-9]+$", "", path.name)
        if os.path.isfile(beside := path.parent / f"{stem}.cfg"):
            return str(beside)
        if stem in MODELS:
            return stem
    return _USUAL_MODEL


class CfgFitter:
    """It is made before the images are read, so that a fault in the settings shows at once."""

    def __init__(self, model: str, settings: Mapping[str, str]) -> None:
        self._settings = {key.strip().lower(): value for key, value in settings.items()}
        self._shipped = model in MODELS or not os.path.lexists(model)
        if not self._shipped:
            with without_warnings():
                read_cfg(model)
            self.name = Path(model).stem
            self._draft = CfgDraft(read_lines(model, "cfg file"), model, Path(model))
        elif model.removesuffix(".cfg") in MODELS or not model.endswith(".cfg"):
            self.name = model.removesuffix(".cfg")
            self._draft = CfgDraft(cfg_text(self.name).splitlines(), self.name)
        else:
            raise DarknetError("the cfg file does not exist. Check the path.", model)
        self._net, *self._layers = self._draft.sections
        self._heads = [one for one in self._layers if one.name in HEAD_SECTIONS]
        for key, value in self._settings.items():
            for section in overridden_sections(self._draft.sections, key):
                self._draft.set(section, key, value)
        with without_warnings():
            if self._heads:  # People change `classes` and forget the filters.
                self._set_classes(self._heads[-1].integer("classes", 20, low=1))
            self.spec = self._draft.spec(self._check_settings)
            self._set_batch()
            self._scale_crops()

    def fit(
        self, names: Sequence[str], train: Sequence[LabelledImage], trained_heads: bool, seed: int
    ) -> FittedCfg:
        """With `trained_heads`, the anchors stay unless they suit the boxes badly."""
        anchor_fit = None
        with without_warnings():
            self._set_classes(len(names))
            if self._heads:  # The advice of Darknet's README.
                self._set_schedule(max(2000 * len(names), 6000, len(train)))
            else:
                self._set_schedule(max(100 * len(train) // self._draft.spec().net.batch, 1000))
        if self._heads:
            given = "anchors" in self._settings
            anchor_fit = fit_anchors(self._draft, train, seed, keep=given, trained=trained_heads)
            most = max(len(image.boxes) for image in train)
            if most > (self.spec.last_head.max_boxes or most) and "max" not in self._settings:
                for head in self._heads:
                    self._draft.set(head, "max", most)
        pair = self.spec.net.augmentation.flip and mirrored_classes(names)
        if pair and self._set_default("flip", 0):
            notes.tell(f"flip=0, since a mirror turns {excerpt(pair[0])} into {excerpt(pair[1])}.")
        return FittedCfg(self.name, self._draft.text(), self._draft.spec(), anchor_fit)

    def _check_settings(self, spec: NetworkSpec) -> None:
        spec.refuse_untrainable()
        check_training_inputs(spec)
        sections = [spec.net_section, *(head.section for head in spec.heads)]
        for key in self._settings:
            if not any(key in one.known_keys() for one in overridden_sections(sections, key)):
                hint = suggestion(key, set().union(*(one.known_keys() for one in sections)) - {key})
                raise DarknetError(f"-set cannot change '{excerpt(key)}' in this network.{hint}")

    def _set_default(self, key: str, value: object) -> bool:
        """Set a key of [net] unless the user has, and return whether it was set."""
        if free := key not in self._settings:
            self._draft.set(self._net, key, value)
        return free

    def _set_batch(self) -> None:
        net = self.spec.net_section
        batch, subdivisions = net.integer("batch", 1), net.integer("subdivisions", 1)
        if batch == 1:
            if not self._set_default("batch", batch := 64):
                raise DarknetError("batch=1 is for detection and cannot train: try -set batch=64.")
            subdivisions = 16
            self._set_default("subdivisions", subdivisions)
            notes.tell("The cfg's batch=1 is for detection, so the copy has batch=64.")
        if batch % subdivisions:
            fitting = max(n for n in range(1, min(batch, subdivisions) + 1) if batch % n == 0)
            self._set_default("subdivisions", fitting)

    def _scale_crops(self) -> None:
        """A classifier's crops are in pixels, and follow its width."""
        before, width = self._net.integer("width", 0), self.spec.net.shape.width
        for key in ("min_crop", "max_crop"):
            if key in self._net and 0 < before != width:
                self._set_default(key, max(self._net.integer(key, 1) * width // before, 1))

    def _set_classes(self, classes: int) -> None:
        for head in self._heads:
            self._draft.set(head, "classes", classes)
            self._set_width(self._layers[: self._layers.index(head)], _head_inputs(head, classes))
            for key in {"counters_per_class", "map"} - set(self._settings):  # of the old classes
                self._draft.remove(head, key)
        if not self._heads:
            self._set_width(self._layers, classes)

    def _set_width(self, layers: Sequence[Section], width: int) -> None:
        """Resize the last of these layers that has weights."""
        for section in reversed(layers):
            if key := _WIDTH_KEYS.get(ALIASES.get(section.name, section.name)):
                old = section.integer(key, 1)
                self._draft.set(section, key, width)
                for other in layers:  # YOLOR multiplies it by an [implicit] layer.
                    if other.name == "implicit" and other.integer("filters", 0) == old:
                        self._draft.set(other, "filters", width)
                return

    def _set_schedule(self, advised: int) -> None:
        """A user's own schedule stays, if it is no longer than the advised one."""
        schedule = self.spec.net.schedule
        end = schedule.max_batches
        if "max_batches" not in self._settings and (self._shipped or not 0 < end <= advised):
            self._draft.set(self._net, "max_batches", end := advised)
        changed = end != self._net.integer("max_batches", 0)
        stale = schedule.steps and (changed or schedule.steps[-1][0] >= end)
        if stale and self._set_default("steps", f"{end * 8 // 10},{end * 9 // 10}"):
            self._set_default("scales", "0.1,0.1")
        if changed or schedule.burn_in > end / 2:
            self._set_default("burn_in", min(end // 6, schedule.burn_in or 1000))


def _head_inputs(head: Section, classes: int) -> int:
    anchors = head.integer("num", 1)
    if head.name == "detection":
        return head.integer("side", 7) ** 2 * (5 * anchors + classes)
    if head.name != "region":
        anchors = len(head.integers("mask")) or anchors
    return anchors * (classes + (9 if head.name == "gaussian_yolo" else 5))
