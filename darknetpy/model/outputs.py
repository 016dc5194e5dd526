"""The layers whose rows are a network's predictions, and what each row stands for."""

from __future__ import annotations

from typing import NamedTuple

from darknetpy.layers.base import INPUT, Layer
from darknetpy.layers.connected import Connected
from darknetpy.layers.convolutional import Convolutional
from darknetpy.layers.head import AnchorHead
from darknetpy.model.spec import NetworkSpec


class OutputLayer(NamedTuple):
    """For each anchor it has `fixed` rows, for the box and then the objectness, and the classes."""

    layer: Layer
    anchors: int
    fixed: int  # 0 in a classifier

    @property
    def classes(self) -> int:
        return self.layer.shape.channels // self.anchors - self.fixed


def output_layers(spec: NetworkSpec) -> list[OutputLayer]:
    """Return the layer that feeds each head with anchors, or a classifier's last with weights."""
    ends = [
        (head.sources[0], len(head.mask), head.box_values + 1)
        for head in spec.heads
        if isinstance(head, AnchorHead)
    ]
    found = {}
    for index, anchors, fixed in ends if spec.heads else [(spec.outputs[0], 1, 0)]:
        if layer := _producer(spec, index):
            found[layer.index] = OutputLayer(layer, anchors, fixed)
    return list(found.values())


def _producer(spec: NetworkSpec, index: int) -> Layer | None:
    """Look back through layers that keep the channels, such as YOLOR's implicit ones."""
    while index != INPUT:
        layer = spec.layers[index]
        if isinstance(layer, Convolutional | Connected):
            return (
                layer
                if layer.shares_weights_with is None
                else spec.layers[layer.shares_weights_with]
            )
        if not layer.inputs or layer.inputs[0].channels != layer.shape.channels:
            break
        index = layer.sources[0]
    return None
