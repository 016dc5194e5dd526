"""[crop], the augmentation layer of the oldest classifiers."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from darknetpy.formats import limits
from darknetpy.layers.base import Layer, LayerState, ParseContext, Shape

if TYPE_CHECKING:
    from torch import Tensor

    from darknetpy.layers.context import Context


@dataclass(frozen=True, kw_only=True)
class Crop(Layer):
    draws_random_numbers: ClassVar[bool] = True

    height: int
    width: int
    flip: bool
    angle: float  # in degrees
    saturation: float
    exposure: float
    shift: float
    noadjust: bool  # else values from 0 to 1 become -1 to 1

    @classmethod
    def parse(cls, parsing: ParseContext) -> Crop:
        section = parsing.section
        return cls(
            **parsing.wiring(),
            height=section.integer("crop_height", 1, low=1, high=limits.MAX_SIDE),
            width=section.integer("crop_width", 1, low=1, high=limits.MAX_SIDE),
            flip=section.flag("flip"),
            angle=section.number("angle", 0.0),
            saturation=section.number("saturation", 1.0, low=1e-3),
            exposure=section.number("exposure", 1.0, low=1e-3),
            shift=section.number("shift", 0.0),
            noadjust=section.flag("noadjust"),
        )

    def output_shape(self) -> Shape:
        channels, height, width = self.inputs[0]
        if self.height > height or self.width > width:
            raise self.section.error(
                "crop_height" if self.height > height else "crop_width",
                f"a crop of {self.width}x{self.height} does not fit this layer's input of "
                f"{width}x{height}: make it smaller, or raise the network's width and height",
            )
        return Shape(channels, self.height, self.width)

    def describe(self) -> str:
        channels, height, width = self.inputs[0]
        return f"Crop Layer: {height} x {width} -> {self.height} x {self.width} x {channels} image"

    def forward(self, block: LayerState, context: Context, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        if not block.training:
            return self._adjust(_middle(_middle(x, 2, self.height), 3, self.width))
        chances = context.uniform(x, (8, 1, 1))
        offsets = (context.uniform(x, (x.shape[1], 1, 1)) - 0.5) * self.shift
        coloured = self._adjust(self._recolour(x, *chances[:, :4].split(1, 1))) + offsets
        return self._cut(coloured, *chances[:, 4:].unbind(1)).to(x.dtype)

    def _adjust(self, x: Tensor) -> Tensor:
        return x if self.noadjust else 2 * x - 1

    def _recolour(self, x: Tensor, *chances: Tensor) -> Tensor:
        """Scales saturation and value, which needs no trip through HSV."""
        saturation = _factor(self.saturation, *chances[:2])
        value = x.amax(1, keepdim=True)
        return ((value - saturation * (value - x)) * _factor(self.exposure, *chances[2:])).clamp(
            0, 1
        )

    def _cut(self, x: Tensor, left: Tensor, top: Tensor, flip: Tensor, turn: Tensor) -> Tensor:
        """A window of each image, placed by four chances of the shape (images, 1, 1)."""
        import torch
        import torch.nn.functional as F

        height, width = x.shape[2:]
        across = torch.arange(self.width, device=x.device) + left * (width - self.width)
        across = torch.where((flip > 0.5) & self.flip, width - 1 - across, across) - width / 2
        down = torch.arange(self.height, device=x.device)[:, None] + top * (height - self.height)
        down = down - height / 2
        angle = math.radians(self.angle) * (2 * turn - 1)
        columns, rows = (
            angle.cos() * across - angle.sin() * down,
            angle.sin() * across + angle.cos() * down,
        )
        grid = torch.stack([(2 * columns + 1) / width, (2 * rows + 1) / height], -1)
        return F.grid_sample(x.float(), grid, align_corners=False)


def _factor(limit: float, size: Tensor, inverted: Tensor) -> Tensor:
    factor = 1 + size * (limit - 1)
    return factor.where(inverted <= 0.5, 1 / factor)


def _middle(x: Tensor, axis: int, length: int) -> Tensor:
    """An odd margin puts the window between pixels."""
    start, odd = divmod(x.shape[axis] - length, 2)
    window = x.narrow(axis, start, length)
    return (window + x.narrow(axis, start + 1, length)) / 2 if odd else window
