"""The geometry that convolutions and pools share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from darknetpy.formats import limits
from darknetpy.formats.cfg import Section
from darknetpy.layers.base import Layer

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True, kw_only=True)
class Windowed(Layer):
    """A layer that slides a window. With `antialiasing` it does so pixel by pixel, and a blur
    afterwards takes the stride: 1 is a padded 3x3 tent, and 2 an unpadded 2x2 mean."""

    size: int
    stride: tuple[int, int]  # down, across
    antialiasing: int = 0

    @staticmethod
    def parse_stride(section: Section) -> tuple[int, int]:
        both = section.integer("stride", 1, low=1, high=limits.MAX_SIDE)
        down = section.integer("stride_y", both, low=1, high=limits.MAX_SIDE)
        return down, section.integer("stride_x", both, low=1, high=limits.MAX_SIDE)

    @property
    def step(self) -> tuple[int, int]:
        """The stride of the window itself."""
        return (1, 1) if self.antialiasing else self.stride

    def positions(self, reach: int, padding: int) -> tuple[int, int]:
        """Count the window's positions, down and across. `padding` is the total along an axis."""
        return self._slide(self.inputs[0][1:], reach, self.step, padding)

    def after_blur(self, sides: tuple[int, int]) -> tuple[int, int]:
        if not self.antialiasing:
            return sides
        reach, padding = (2, 0) if self.antialiasing == 2 else (3, 2)
        return self._slide(sides, reach, self.stride, padding)

    def blur(self, x: Tensor) -> Tensor:
        import torch.nn.functional as F

        if self.antialiasing == 1:  # the tent is two 2x2 means, one after the other
            x = F.avg_pool2d(x, 2, 1, 1)
        return F.avg_pool2d(x, 2, self.stride) if self.antialiasing else x

    def _slide(
        self, sides: tuple[int, int], reach: int, stride: tuple[int, int], padding: int
    ) -> tuple[int, int]:
        height, width = sides
        if min(height, width) + padding < reach:
            raise self.section.error(
                "size",
                f"a window of {reach} pixels does not fit this layer's input of {width}x{height}: "
                "raise the network's width and height, or pad the layer",
            )
        slack = padding - reach
        return (height + slack) // stride[0] + 1, (width + slack) // stride[1] + 1
