"""How much memory training takes, from the cfg alone."""

from __future__ import annotations

from darknetpy.layers.avgpool import Avgpool
from darknetpy.layers.base import INPUT, Layer
from darknetpy.layers.convolutional import Convolutional
from darknetpy.layers.maxpool import Maxpool
from darknetpy.layers.route import Route
from darknetpy.layers.shortcut import Shortcut
from darknetpy.layers.upsample import Upsample
from darknetpy.model.spec import NetworkSpec

_FLOAT_BYTES = 4
_FORGET_THEIR_INPUTS = (Avgpool, Route, Shortcut, Upsample)


def training_bytes(spec: NetworkSpec) -> int:
    """The tensors of a float32 mini-batch at its peak, with the weights and the optimiser's.

    It counts what torch's convolutions and pools keep. With our kernels a step keeps less.
    """
    net = spec.net
    # Besides the weights, there are their gradient and their momentum.
    copies = 3 + 2 * bool(net.adam) + bool(net.ema_alpha)
    # On top of what is kept come the two gradients of the layer at work.
    each = _kept_for_backward(spec) + 2 * max(layer.shape.values for layer in spec.layers)
    return _FLOAT_BYTES * (copies * sum(spec.stored_values()) + net.mini_batch * each)


def _kept_for_backward(spec: NetworkSpec) -> int:
    """Count the floats that the backward pass needs for one image."""
    storage = {INPUT: (INPUT, spec.net.shape.values)}  # each output's owner and size
    kept: set[tuple[int, int]] = set()
    own = 0
    for layer in spec.layers:
        inputs = [storage[source] for source in layer.sources]
        is_view = isinstance(layer, Route) and len(inputs) == 1
        storage[layer.index] = inputs[0] if is_view else (layer.index, layer.shape.values)
        if not layer.training.frozen:
            own += _own_floats(layer)
            kept.update(() if isinstance(layer, _FORGET_THEIR_INPUTS) else inputs)
    return own + sum(values for _, values in kept)


def _own_floats(layer: Layer) -> int:
    if isinstance(layer, Maxpool):
        return 2 * layer.shape.values  # the winners' places take 64 bits each
    if isinstance(layer, (Convolutional, Shortcut)):  # the sums before they are activated
        normalised = isinstance(layer, Convolutional) and layer.batch_normalize
        return layer.shape.values if normalised or layer.activation != "linear" else 0
    return 0
