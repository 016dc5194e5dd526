"""The keys that only training reads. A fault in one stops no other command."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import TypeVar

from darknetpy.errors import DarknetError
from darknetpy.formats.cfg import HEAD_SECTIONS, Section
from darknetpy.layers.net import Net

Parsed = TypeVar("Parsed")

_INFERENCE_IN_NET = ("width", "height", "channels", "letter_box")
_IN_ANY_LAYER = (
    "learning_rate", "stopbackward", "onlyforward", "train_only_bn", "dont_update", "burnin_update",
    "clip",
)  # fmt: skip
_IN_HEADS = (
    "bias_match", "class_scale", "classfix", "cls_normalizer", "coord_scale", "counters_per_class",
    "delta_normalizer", "focal_loss", "forced", "ignore_thresh", "iou_loss", "iou_normalizer",
    "iou_thresh", "iou_thresh_kind", "jitter", "label_smooth_eps", "max", "max_delta",
    "noobject_scale", "obj_normalizer", "object_scale", "objectness_smooth", "random", "rescore",
    "resize", "show_details", "thresh", "truth_thresh", "uc_normalizer",
)  # fmt: skip
_BY_SECTION = {
    **dict.fromkeys(HEAD_SECTIONS, _IN_HEADS),
    "cost": ("type", "scale"),
    "crop": ("flip", "angle", "saturation", "exposure", "shift"),
    "dropout": ("probability", "dropblock", "dropblock_size_abs", "dropblock_size_rel"),
    "softmax": ("noloss",),
}
_CLASSIFIERS_ONLY = ("angle", "aspect", "label_smooth_eps", "max_crop", "min_crop")
_POLICIES_OF_KEY = {
    "step": ("step", "sigmoid"),
    "scale": ("step",),
    "gamma": ("exp", "sigmoid"),
    **dict.fromkeys(("learning_rate_min", "sgdr_cycle", "sgdr_mult"), ("sgdr",)),
}


def parse_past_training_faults(section: Section, parse: Callable[[], Parsed]) -> Parsed:
    """Parse a section without its faulty training keys, whose faults go to `section.set_aside`."""
    while True:
        try:
            return parse()
        except DarknetError as fault:
            key = section.key_at_fault(fault)
            if key is None or not _is_for_training(section.name, key):
                raise
            section.set_aside[key] = fault
            section.drop(key)
            if key in ("steps", "scales"):  # or the policy would be blamed for their absence
                section.drop("policy")


def _is_for_training(section: str, key: str) -> bool:
    if section in ("net", "network"):
        return key not in _INFERENCE_IN_NET
    return key in _IN_ANY_LAYER or key in _BY_SECTION.get(section, ())


def idle_net_keys(net: Net, is_detector: bool) -> Collection[str]:
    """Return the keys of [net] that change no number even in this network's training."""
    return (
        *(key for key, policies in _POLICIES_OF_KEY.items() if net.schedule.policy not in policies),
        *(_CLASSIFIERS_ONLY if is_detector else ()),
        *(() if net.adam else ("b1", "b2", "eps")),
        "max_chart_loss",
    )
