"""[dropout]"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, cast

from darknetpy.formats import limits
from darknetpy.layers.base import Layer, LayerState, ParseContext

if TYPE_CHECKING:
    from torch import Tensor

    from darknetpy.layers.context import Context


@dataclass(frozen=True, kw_only=True)
class Dropout(Layer):
    draws_random_numbers: ClassVar[bool] = True

    probability: float

    @classmethod
    def parse(cls, parsing: ParseContext) -> Dropout:
        section = parsing.section
        probability = section.number("probability", 0.2, low=0, high=0.999999)
        share = section.number("dropblock_size_rel", 0.0, low=0)
        side = int(section.number("dropblock_size_abs", 0.0, low=0, high=limits.MAX_SIDE))
        if not section.flag("dropblock"):
            return cls(**parsing.wiring(), probability=probability)
        wiring = parsing.wiring()
        return Dropblock(
            **wiring,
            probability=probability,
            side=min(side, *wiring["inputs"][0][1:]) or (0 if share else 7),
            share=share,
            full_from=0.85 * parsing.net.schedule.max_batches,
        )

    def describe(self) -> str:
        values = self.shape.values
        return f"dropout    p = {self.probability:.3f}        {values:4d}  ->   {values:4d}"

    def forward(self, block: LayerState, context: Context, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        return self.drop(context, x) if block.training and self.probability else x

    def drop(self, context: Context, x: Tensor) -> Tensor:
        import torch

        from darknetpy.ops.dropout import DropOut

        if x.is_cpu and x.dtype == torch.float32 and not torch.compiler.is_compiling():
            return cast("Tensor", DropOut.apply(x, context.uniform(x, (2,)), self.probability))
        _, channels, height, width = x.shape
        kept = context.uniform(x, (height, width, channels)).permute(0, 3, 1, 2) >= self.probability
        return x * kept / (1 - self.probability)


@dataclass(frozen=True, kw_only=True)
class Dropblock(Dropout):
    """Clears at most one square in each channel. Its chance and size grow during training."""

    side: int  # in pixels, or 0 to go by `share`
    share: float
    full_from: float  # the iteration

    @property
    def follows_iteration(self) -> bool:
        return True

    def describe(self) -> str:
        size = f"abs = {self.side}" if self.side else f"rel = {self.share:.2f}"
        change = f"{self.shape.values:4d}  ->   {self.shape.values:4d}"
        return f"dropblock    p = {self.probability:.3f}   l.dropblock_size_{size}    {change}"

    def drop(self, context: Context, x: Tensor) -> Tensor:
        _, channels, height, width = x.shape
        grown = context.iteration / self.full_from if context.iteration < self.full_from else 1
        shorter = min(height, width)
        side = min(max(int((self.side or self.share * shorter) * grown), 1), shorter)
        # Every pixel is a candidate for the corner, and one of those that come up is used.
        chance = 1 - (1 - self.probability * grown / side**2) ** (height * width)
        used, top, left = context.uniform(x, (3, channels, 1)).unbind(1)
        rows, columns = _span(top, side, height), _span(left, side, width)
        kept = ~((rows & (used < chance))[..., None] & columns[..., None, :])
        share = (
            kept.float().mean((1, 2, 3), keepdim=True).clamp(min=1 / (channels * height * width))
        )
        return x * (kept / share).to(x.dtype)


def _span(chance: Tensor, side: int, length: int) -> Tensor:
    """Marks `side` pixels of `length`. As in Darknet, a start too near the end wraps around."""
    import torch

    start, last = (chance * length).floor(), length - side
    start = torch.where(start > last, start - last, start).clamp(max=last)
    offsets = torch.arange(length, device=chance.device) - start
    return (offsets >= 0) & (offsets < side)
