"""[shortcut]"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from darknetpy.layers.base import (
    ACTIVATIONS,
    Array,
    Layer,
    LayerState,
    ParseContext,
    Shape,
)

if TYPE_CHECKING:
    from torch import Tensor

    from darknetpy.layers.context import Context


_WEIGHTS_TYPES = {"none": 0, "per_feature": 1, "per_layer": 1, "per_channel": 2}
_NORMALIZATIONS = {"none": 0, "relu": 1, "avg_relu": 1, "softmax": 2}
_SMALLEST_WEIGHT = 0.001  # under the `relu` normalisation


@dataclass(frozen=True, kw_only=True)
class Shortcut(Layer):
    """Adds to the previous layer the leading channels that each `from` layer shares with it.

    Of a larger layer it takes every s-th pixel, and it adds a smaller one at every s-th pixel.
    """

    activation: str
    weights_type: int = 0  # Darknet's numbers, as its table shows them
    normalization: int = 0

    @classmethod
    def parse(cls, parsing: ParseContext) -> Shortcut:
        section = parsing.section
        section.refuse("alpha", "beta", neutral=1)  # pjreddie's
        weights_type = _WEIGHTS_TYPES[section.word("weights_type", "none", _WEIGHTS_TYPES)]
        normalization = section.word("weights_normalization", "none", _NORMALIZATIONS)
        return cls(
            **parsing.wiring(parsing.previous, *parsing.references("from")),
            activation=section.word("activation", "linear", ACTIVATIONS),
            weights_type=weights_type,
            normalization=_NORMALIZATIONS[normalization],
        )

    @property
    def is_plain(self) -> bool:
        same_size = all(shape[1:] == self.shape[1:] for shape in self.inputs)
        return same_size and not self.weights_type

    def output_shape(self) -> Shape:
        first = self.inputs[0]
        for source, shape in zip(self.sources, self.inputs, strict=True):
            small, large = sorted((first[1:], shape[1:]))
            ratio = large[0] // small[0]
            if large == (small[0] * ratio, small[1] * ratio):
                continue
            sizes = (
                f"[shortcut] adds layer {source}, of size {shape.width}x{shape.height}, to one of "
                f"{first.width}x{first.height}"
            )
            remedy = "mend `from=`, or make the width and height multiples of the network's stride"
            if large[1] // small[1] != ratio:
                raise self.section.error("from", f"{sizes}: {remedy}")
            self.section.warn("from", f"{sizes}, so their pixels do not line up: {remedy}")
        return first

    def arrays(self) -> tuple[Array, ...]:
        if not self.weights_type:
            return ()
        each = self.shape.channels if self.weights_type == _WEIGHTS_TYPES["per_channel"] else 1
        return (Array("weight", (len(self.sources), each), "parameter", (1, 1)),)

    def flops(self) -> float:
        return self.shape.values * (len(self.sources) - 1) * (2 if self.weights_type else 1)

    def describe(self) -> str:
        sources = "".join(f"{source}, " for source in self.sources[1:])
        weights = f"wt = {self.weights_type}, wn = {self.normalization}"
        cost = f"{self.flops() / 1e9:5.3f} BF"
        return f"Shortcut Layer: {sources} {weights}, outputs:{self.shape} {cost}"

    def forward(self, block: LayerState, context: Context, *inputs: Tensor) -> Tensor:
        from darknetpy.ops.activations import activate

        terms = [_fitted(x, inputs[0]) for x in inputs]
        if self.weights_type:
            weights = self._normalised(block.weight)[..., None, None].to(terms[0].dtype)
            terms = [x * weight for x, weight in zip(terms, weights.unbind(), strict=True)]
        return activate(sum(terms[1:], terms[0]), self.activation)

    def _normalised(self, weights: Tensor) -> Tensor:
        from darknetpy.ops.activations import shares, softmax_shares

        if self.normalization == _NORMALIZATIONS["relu"]:
            return shares(weights.clamp(min=_SMALLEST_WEIGHT), 0)
        return softmax_shares(weights, 0) if self.normalization else weights


def _fitted(x: Tensor, model: Tensor) -> Tensor:
    """`x` in the shape of `model`."""
    import torch.nn.functional as F

    if x.shape == model.shape:
        return x
    _, channels, height, width = model.shape
    if (step := x.shape[3] // width) > 1:
        x = x[:, :, ::step, ::step]
    elif (gap := width // x.shape[3] - 1) > 0:
        x = F.pad(x[:, :, :, None, :, None], (0, gap, 0, 0, 0, gap)).flatten(4).flatten(2, 3)
    # Negative padding cuts.
    return F.pad(x, (0, width - x.shape[3], 0, height - x.shape[2], 0, channels - x.shape[1]))
