"""Which class reads which cfg section."""

from __future__ import annotations

import difflib

from darknetpy.layers.avgpool import Avgpool
from darknetpy.layers.base import Layer, Place
from darknetpy.layers.batchnorm import Batchnorm
from darknetpy.layers.connected import Connected
from darknetpy.layers.convolutional import Convolutional
from darknetpy.layers.cost import Cost
from darknetpy.layers.crop import Crop
from darknetpy.layers.dropout import Dropout
from darknetpy.layers.maxpool import Maxpool
from darknetpy.layers.region import Region
from darknetpy.layers.reorg import Reorg, Reorg3d
from darknetpy.layers.route import Route
from darknetpy.layers.shortcut import Shortcut
from darknetpy.layers.softmax import Softmax
from darknetpy.layers.upsample import Upsample
from darknetpy.layers.yolo import Yolo

LAYERS: dict[str, type[Layer]] = {
    "avg": Avgpool,
    "avgpool": Avgpool,
    "batchnorm": Batchnorm,
    "conn": Connected,
    "connected": Connected,
    "conv": Convolutional,
    "convolutional": Convolutional,
    "cost": Cost,
    "crop": Crop,
    "dropout": Dropout,
    "max": Maxpool,
    "maxpool": Maxpool,
    "region": Region,
    "reorg": Reorg,
    "reorg3d": Reorg3d,
    "route": Route,
    "shortcut": Shortcut,
    "soft": Softmax,
    "softmax": Softmax,
    "upsample": Upsample,
    "yolo": Yolo,
}


def parse_layer(place: Place) -> Layer:
    section = place.section
    if section.name not in LAYERS:
        nearest = difflib.get_close_matches(section.name, LAYERS, n=1)
        remedy = f"did you mean [{nearest[0]}]?" if nearest else f"use {', '.join(LAYERS)}"
        raise section.error(None, f"[{section.name}] is no layer that darknetpy knows: {remedy}")
    layer = LAYERS[section.name].parse(place)
    section.warn_unread()
    return layer
