"""Which class reads which cfg section."""

from __future__ import annotations

import importlib
from dataclasses import fields

from darknetpy.formats.cfg import Section
from darknetpy.formats.printable import excerpt, suggestion
from darknetpy.layers.activation import translate_activation
from darknetpy.layers.base import Layer, ParseContext
from darknetpy.layers.training_keys import parse_past_training_faults

# Each class is imported when a cfg first names it, so that a start pays only for those.
LAYERS = {
    "activation": "activation:Activation",
    "avgpool": "avgpool:Avgpool",
    "batchnorm": "batchnorm:Batchnorm",
    "connected": "connected:Connected",
    "convolutional": "convolutional:Convolutional",
    "cost": "cost:Cost",
    "crop": "crop:Crop",
    "detection": "detection:DetectionHead",
    "dropout": "dropout:Dropout",
    "empty": "activation:Empty",
    "gaussian_yolo": "gaussian_yolo:GaussianYolo",
    "implicit": "implicit:Implicit",
    "local": "local:Local",
    "local_avgpool": "local_avgpool:LocalAvgpool",
    "maxpool": "maxpool:Maxpool",
    "normalization": "normalization:Normalization",
    "region": "tree_region:TreeRegion",  # which gives a plain Region unless there is a tree
    "reorg": "reorg:Reorg",
    "reorg3d": "reorg:Reorg3d",
    "route": "route:Route",
    "sam": "gate:Gate",
    "scale_channels": "gate:Gate",
    "shortcut": "shortcut:Shortcut",
    "softmax": "softmax:Softmax",
    "upsample": "upsample:Upsample",
    "yolo": "yolo:Yolo",
}

ALIASES = {
    "avg": "avgpool",
    "conn": "connected",
    "conv": "convolutional",
    "local_avg": "local_avgpool",
    "lrn": "normalization",
    "max": "maxpool",
    "silence": "empty",
    "soft": "softmax",
}

# The sections of a Darknet that are not built, each with what it is.
_UNSUPPORTED = {
    **dict.fromkeys(("conv_lstm", "crnn", "gru", "history", "lstm", "rnn"), "a recurrent layer"),
    **dict.fromkeys(
        ("deconv", "deconvolutional", "iseg", "l2norm", "logistic"),
        "a layer of pjreddie's Darknet alone",
    ),
    "contrastive": "a layer for learning embeddings",
}


def refuse_unsupported(section: Section) -> None:
    if section.name in _UNSUPPORTED:
        raise section.error(
            None,
            f"[{section.name}] is {_UNSUPPORTED[section.name]}, which darknetpy does not support: "
            "use a cfg without it",
        )


def parse_layer(parsing: ParseContext) -> Layer:
    section = parsing.section
    name = ALIASES.get(section.name, section.name)
    if name not in LAYERS:
        remedy = suggestion(name, LAYERS) or f" Use one of: {', '.join(LAYERS)}."
        raise section.error(None, f"[{excerpt(name)}] is no layer that darknetpy knows.{remedy}")
    module, class_name = LAYERS[name].split(":")
    kind: type[Layer] = getattr(importlib.import_module(f"darknetpy.layers.{module}"), class_name)
    if "activation" in {field.name for field in fields(kind)}:
        translate_activation(section)
    layer = parse_past_training_faults(section, lambda: kind.parse(parsing))
    section.accept(*layer.unsupported_in_training)
    section.warn_unread()
    return layer
