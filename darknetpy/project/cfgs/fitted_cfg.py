"""Fits a shipped or a user's cfg to a set: its classes, anchors, schedule and limits."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from darknetpy.data.sets.findings import harm_of_mirroring
from darknetpy.errors import DarknetError
from darknetpy.formats.cfg import HEAD_SECTIONS, Section, overridden_sections, read_cfg
from darknetpy.formats.printable import excerpt, suggestion
from darknetpy.formats.section import without_warnings
from darknetpy.formats.text import read_lines
from darknetpy.layers.table import ALIASES
from darknetpy.model.spec import NetworkSpec
from darknetpy.model.training_sizes import check_training_inputs
from darknetpy.paths import shipped_cfgs
from darknetpy.project import notes
from darknetpy.project.cfgs.cfg_draft import CfgDraft
from darknetpy.project.cfgs.fitted_anchors import AnchorPolicy, fit_anchors
from darknetpy.project.cfgs.run_length import (
    SMALL_BATCH,
    SMALL_SET,
    classifier_length,
    darknets_length,
    detector_length,
)
from darknetpy.project.labelled_images import LabelledImage

_WIDTH_KEYS = {"convolutional": "filters", "connected": "output"}


class BaseCfg(NamedTuple):
    name: str
    lines: list[str]
    path: Path | None = None
    shipped: bool = False


class FitOptions(NamedTuple):
    anchors: AnchorPolicy
    length_is_ours: bool  # Else the cfg's max_batches is the user's, and stays if it is sensible.
    fine_tunes: bool
    tiles: bool
    seed: int


class FittedCfg(NamedTuple):
    name: str
    text: str
    spec: NetworkSpec
    anchor_fit: float | None  # The mean IoU of the boxes and their best anchors.
    chosen_length: int | None  # None if max_batches is the user's.


def named_cfg(model: str) -> BaseCfg:
    """Return a shipped model, or the cfg in a file."""
    shipped = shipped_cfgs()
    if model not in shipped and os.path.lexists(model):
        with without_warnings():
            read_cfg(model)
        return BaseCfg(Path(model).stem, read_lines(model, "cfg file"), Path(model))
    name = model.removesuffix(".cfg")
    if name in shipped:
        return BaseCfg(name, read_lines(shipped[name], "cfg file"), shipped=True)
    if name != model:
        raise DarknetError("the cfg file does not exist. Check the path.", model)
    raise DarknetError(f"there is no model `{excerpt(name)}`: choose one of {', '.join(shipped)}")


class CfgFitter:
    """It is made before the images are read, so that a fault in the settings shows at once."""

    def __init__(self, cfg: BaseCfg, settings: Mapping[str, str]) -> None:
        self._settings = {key.strip().lower(): value for key, value in settings.items()}
        self._shipped, self.name = cfg.shipped, cfg.name
        self._draft = CfgDraft(cfg.lines, str(cfg.path or cfg.name), cfg.path)
        self._net, *self._layers = self._draft.sections
        self._heads = [layer for layer in self._layers if layer.name in HEAD_SECTIONS]
        for key, value in self._settings.items():
            for section in overridden_sections(self._draft.sections, key):
                self._draft.set(section, key, value)
        with without_warnings():
            if self._heads:  # People change `classes` and forget the filters.
                self._set_classes(self._heads[-1].integer("classes", 20, low=1))
            self.spec = self._draft.spec(self._check_settings)
            self._set_batch()
            self._scale_crops()

    def resize(self, width: int, height: int) -> None:
        if (width, height) != (self.spec.net.shape.width, self.spec.net.shape.height):
            self._set_default("width", width)
            self._set_default("height", height)

    def fit(
        self, names: Sequence[str], train: Sequence[LabelledImage], options: FitOptions
    ) -> FittedCfg:
        anchor_fit = None
        with without_warnings():
            self._set_classes(len(names))
            if self._heads and self._shipped and len(train) < SMALL_SET:
                self._use_small_batch()
            chosen_length = self._set_length(len(names), len(train), options)
        if self._heads:
            policy = "keep" if "anchors" in self._settings else options.anchors
            anchor_fit = fit_anchors(self._draft, train, policy, options.tiles, options.seed)
            most = max(len(image.boxes) for image in train)
            if most > (self.spec.last_head.max_boxes or most) and "max" not in self._settings:
                for head in self._heads:
                    self._draft.set(head, "max", most)
        harm = self.spec.net.augmentation.flip and harm_of_mirroring(names)
        if harm and self._set_default("flip", 0):
            notes.tell(f"flip=0, since a mirror {harm}.")
        text, spec = self._draft.text(), self._draft.spec()
        return FittedCfg(self.name, text, spec, anchor_fit, chosen_length)

    def _use_small_batch(self) -> None:
        """Keep the images of a mini-batch, and so the memory, at most as they were."""
        if not {"batch", "subdivisions"} & set(self._settings):
            mini_batch = self._net.integer("batch", 1) // self._net.integer("subdivisions", 1)
            self._draft.set(self._net, "batch", SMALL_BATCH)
            self._draft.set(self._net, "subdivisions", max(SMALL_BATCH // mini_batch, 1))

    def _set_length(self, classes: int, images: int, options: FitOptions) -> int | None:
        """Set max_batches and the rate's steps. Return the length, unless it is the user's."""
        batch, end = self._draft.spec().net.batch, self.spec.net.schedule.max_batches
        if self._heads:
            advised = detector_length(images, batch, options.fine_tunes)
            longest = max(advised, darknets_length(classes, images))
        else:
            advised = longest = classifier_length(images, batch)
        ours = options.length_is_ours or not 0 < end <= longest
        ours = ours and self._set_default("max_batches", advised)
        self._set_steps(advised if ours else end)
        return advised if ours else None

    def _check_settings(self, spec: NetworkSpec) -> None:
        spec.refuse_untrainable()
        check_training_inputs(spec)
        sections = [spec.net_section, *(head.section for head in spec.heads)]
        for key in self._settings:
            if not any(
                key in section.known_keys() for section in overridden_sections(sections, key)
            ):
                known = set().union(*(section.known_keys() for section in sections))
                hint = suggestion(key, known - {key})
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

    def _set_steps(self, end: int) -> None:
        schedule = self.spec.net.schedule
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
