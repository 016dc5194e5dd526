"""Which class reads which cfg section."""

from __future__ import annotations

from dataclasses import fields

from darknetpy.formats.cfg import Section
from darknetpy.formats.printable import excerpt, suggestion
from darknetpy.layers.activation import Activation, Empty, translate_activation
from darknetpy.layers.avgpool import Avgpool
from darknetpy.layers.base import Layer, ParseContext
from darknetpy.layers.batchnorm import Batchnorm
from darknetpy.layers.connected import Connected
from darknetpy.layers.convolutional import Convolutional
from darknetpy.layers.cost import Cost
from darknetpy.layers.crop import Crop
from darknetpy.layers.detection import DetectionHead
from darknetpy.layers.dropout import Dropout
from darknetpy.layers.gate import Gate
from darknetpy.layers.gaussian_yolo import GaussianYolo
from darknetpy.layers.implicit import Implicit
from darknetpy.layers.local import Local
from darknetpy.layers.local_avgpool import LocalAvgpool
from darknetpy.layers.maxpool import Maxpool
from darknetpy.layers.normalization import Normalization
from darknetpy.layers.reorg import Reorg, Reorg3d
from darknetpy.layers.route import Route
from darknetpy.layers.shortcut import Shortcut
from darknetpy.layers.softmax import Softmax
from darknetpy.layers.training_keys import parse_past_training_faults
from darknetpy.layers.tree_region import TreeRegion
from darknetpy.layers.upsample import Upsample
from darknetpy.layers.yolo import Yolo

LAYERS: dict[str, type[Layer]] = {
    "activation": Activation,
    "avgpool": Avgpool,
    "batchnorm": Batchnorm,
    "connected": Connected,
    "convolutional": Convolutional,
    "cost": Cost,
    "crop": Crop,
    "detection": DetectionHead,
    "dropout": Dropout,
    "empty": Empty,
    "gaussian_yolo": GaussianYolo,
    "implicit": Implicit,
    "local": Local,
    "local_avgpool": LocalAvgpool,
    "maxpool": Maxpool,
    "normalization": Normalization,
    "region": TreeRegion,  # which gives a plain Region unless there is a tree
    "reorg": Reorg,
    "reorg3d": Reorg3d,
    "route": Route,
    "sam": Gate,
    "scale_channels": Gate,
    "shortcut": Shortcut,
    "softmax": Softmax,
    "upsample": Upsample,
    "yolo": Yolo,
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
    if "activation" in {field.name for field in fields(LAYERS[name])}:
        translate_activation(section)
    layer = parse_past_training_faults(section, lambda: LAYERS[name].parse(parsing))
    section.accept(*layer.unsupported_in_training)
    section.warn_unread()
    return layer
