"""[batchnorm]"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from darknetpy.layers.base import Array, Layer, LayerState, norm_arrays

if TYPE_CHECKING:
    from torch import Tensor

    from darknetpy.layers.context import Context


@dataclass(frozen=True, kw_only=True)
class Batchnorm(Layer):
    def arrays(self) -> tuple[Array, ...]:
        channels = self.shape.channels
        return Array("bias", (channels,), "parameter"), *norm_arrays(channels)

    def describe(self) -> str:
        channels, height, width = self.shape
        return f"Batch Normalization Layer: {width} x {height} x {channels} image"

    def forward(self, block: LayerState, context: Context, *inputs: Tensor) -> Tensor:
        return normalise(block, context, inputs[0], "linear")


def normalise(block: LayerState, context: Context, x: Tensor, activation: str) -> Tensor:
    """Apply a block's batch norm, then an activation."""
    from darknetpy.ops.batch_norm import Norm
    from darknetpy.ops.deferred import materialize
    from darknetpy.ops.normalise import batch_norm_activate

    norm = Norm(block.scale, block.bias, block.rolling_mean, block.rolling_variance)
    training = block.training and not block.spec.training.frozen
    return materialize(batch_norm_activate(x, norm, activation, training, context.shared))
