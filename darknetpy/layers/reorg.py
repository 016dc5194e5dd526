"""[reorg3d], which is space-to-depth, and YOLOv2's [reorg], which scrambles it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from darknetpy.formats import limits
from darknetpy.layers.base import Layer, Place, Shape

if TYPE_CHECKING:
    from torch import Tensor

    from darknetpy.layers.context import Context


def _to_depth(x: Tensor, stride: int) -> Tensor:
    """Channels come out ordered (dy, dx, c)."""
    images, channels, height, width = x.shape
    blocks = x.reshape(images, channels, height // stride, stride, width // stride, stride)
    return blocks.permute(0, 3, 5, 1, 2, 4).flatten(1, 3)


def _to_space(x: Tensor, stride: int) -> Tensor:
    images, _, height, width = x.shape
    blocks = x.reshape(images, stride, stride, -1, height, width)
    return blocks.permute(0, 3, 4, 1, 5, 2).reshape(images, -1, height * stride, width * stride)


@dataclass(frozen=True, kw_only=True)
class Reorg3d(Layer):
    stride: int
    reverse: bool

    @classmethod
    def parse(cls, place: Place) -> Layer:
        place.section.refuse("flatten")  # pjreddie's, like `extra`
        if extra := place.section.integer("extra", 0, low=0, high=limits.MAX_CHANNELS):
            place.section.accept("stride")
            return Extend(**place.wiring(), extra=extra)
        stride = place.section.integer("stride", 1, low=1, high=limits.MAX_SIDE)
        return cls(**place.wiring(), stride=stride, reverse=place.section.flag("reverse"))

    def output_shape(self) -> Shape:
        channels, height, width = self.inputs[0]
        if self.reverse:
            self._require_whole_blocks()
            return Shape(channels // self.stride**2, height * self.stride, width * self.stride)
        if height % self.stride or width % self.stride:
            raise self.section.error(
                "stride",
                f"stride={self.stride} must divide this layer's input of {width}x{height}: "
                "make the network's width and height multiples of its stride (usually 32)",
            )
        return Shape(channels * self.stride**2, height // self.stride, width // self.stride)

    def _require_whole_blocks(self) -> None:
        if (channels := self.inputs[0].channels) % self.stride**2:
            raise self.section.error(
                "stride",
                f"stride={self.stride} needs a multiple of {self.stride**2} channels, "
                f"not {channels}: change the filters before it, or use a plain [reorg3d]",
            )

    def describe(self) -> str:
        return f"reorg                    /{self.stride:2d} {self.describe_change()}"

    def forward(self, block: Any, context: Context, *inputs: Tensor) -> Tensor:
        import torch

        return self._shuffle(inputs[0]).contiguous(memory_format=torch.channels_last)

    def _shuffle(self, x: Tensor) -> Tensor:
        return _to_space(x, self.stride) if self.reverse else _to_depth(x, self.stride)


@dataclass(frozen=True, kw_only=True)
class Reorg(Reorg3d):
    """Shuffles the NCHW buffer as if it had another shape. YOLOv2's weights depend on that."""

    def output_shape(self) -> Shape:
        self._require_whole_blocks()
        return super().output_shape()

    def describe(self) -> str:
        return f"reorg_old              /{self.stride:2d}  {self.inputs[0]}   ->  {self.shape}"

    def _shuffle(self, x: Tensor) -> Tensor:
        if self.reverse:
            return _to_space(x, self.stride)
        images, _, height, width = x.shape
        misread = x.reshape(images, -1, height * self.stride, width * self.stride)
        shuffled = _to_depth(misread, self.stride)
        return shuffled.reshape(images, -1, height // self.stride, width // self.stride)


@dataclass(frozen=True, kw_only=True)
class Extend(Layer):
    """pjreddie's [reorg] with `extra`: the flat input, and so many zeros after it."""

    extra: int

    def output_shape(self) -> Shape:
        return Shape(self.inputs[0].values + self.extra, 1, 1)

    def describe(self) -> str:
        return f"reorg              {self.inputs[0].values:4d}   ->  {self.shape.values:4d}"

    def forward(self, block: Any, context: Context, *inputs: Tensor) -> Tensor:
        import torch.nn.functional as F

        return F.pad(inputs[0].flatten(1), (0, self.extra))[..., None, None]
