"""How much memory training takes, from the cfg alone."""

from __future__ import annotations

from darknetpy.layers.base import Layer
from darknetpy.layers.convolutional import Convolutional
from darknetpy.layers.maxpool import Maxpool
from darknetpy.layers.route import Route
from darknetpy.model.spec import NetworkSpec

_FLOAT_BYTES = 4


def training_bytes(spec: NetworkSpec) -> int:
    """The tensors of a float32 mini-batch at its peak, with the weights and the optimiser's."""
    net = spec.net
    # Besides the weights, there are their gradient and their momentum.
    copies = 3 + 2 * bool(net.adam) + bool(net.ema_alpha)
    learning = [layer for layer in spec.layers if not layer.control.frozen]
    kept = net.shape.values + sum(map(_kept_for_backward, learning))
    # On top of that comes the layer at work, with its gradients.
    working = max(layer.shape.values + layer.inputs[0].values for layer in spec.layers)
    return _FLOAT_BYTES * (copies * sum(spec.stored_values()) + net.mini_batch * (kept + working))


def _kept_for_backward(layer: Layer) -> int:
    """In floats, for one image."""
    if isinstance(layer, Route) and len(layer.sources) == 1:
        return 0
    if isinstance(layer, Maxpool):
        return 3 * layer.shape.values  # the winners' places take 64 bits each
    keeps_sums = isinstance(layer, Convolutional) and layer.batch_normalize
    return (1 + keeps_sums) * layer.shape.values
