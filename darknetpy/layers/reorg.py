"""[reorg3d], which is space-to-depth, and YOLOv2's [reorg], which scrambles it.

With `reverse` it is the other way round: [reorg] is depth-to-space, and [reorg3d] scrambles that.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from darknetpy.errors import DarknetError
from darknetpy.formats import limits
from darknetpy.layers.base import Layer, LayerState, ParseContext, Shape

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


def _to_space_unevenly(x: Tensor, stride: int) -> Tensor:
    """Darknet's index formula where the channels fill no whole blocks. Writes then collide (the
    last wins), run on into the next image, and leave zeros at the end of the batch."""
    import torch

    _, channels, height, width = x.shape
    image, channel, row, column = torch.meshgrid(
        [torch.arange(length, device=x.device) for length in x.shape], indexing="ij"
    )
    planes = channels // stride**2
    plane, offset = image * planes + channel % planes, channel // planes
    row = (plane * height + row) * stride + offset // stride
    places = ((row * width + column) * stride + offset % stride).flatten()
    order = torch.arange(x.numel(), device=x.device)
    origins = torch.full_like(order, -1).scatter_reduce(0, places, order, "amax")
    return x.flatten()[origins].where(origins >= 0, 0).view(x.shape)


@dataclass(frozen=True, kw_only=True)
class Reorg3d(Layer):
    stride: int
    reverse: bool

    @classmethod
    def parse(cls, parsing: ParseContext) -> Layer:
        parsing.section.refuse("flatten")  # pjreddie's, like `extra`
        if extra := parsing.section.integer("extra", 0, low=0, high=limits.MAX_CHANNELS):
            parsing.section.accept("stride")
            return Extend(**parsing.wiring(), extra=extra)
        stride = parsing.section.integer("stride", 1, low=1, high=limits.MAX_SIDE)
        return cls(**parsing.wiring(), stride=stride, reverse=parsing.section.flag("reverse"))

    def output_shape(self) -> Shape:
        channels, height, width = self.inputs[0]
        block = self.stride**2
        if (self.reverse or self._scrambles) and channels % block:
            raise self._uneven(block)
        if self.reverse:
            if self._scrambles and channels < block**2:
                raise self._uneven(block**2)
            if self._scrambles and channels % block**2:
                self.section.warn(
                    "reverse",
                    "as in Darknet, this layer loses values and mixes the images of a batch: "
                    f"give it a multiple of {block**2} channels, or use [reorg] with reverse=1",
                )
            return Shape(channels // block, height * self.stride, width * self.stride)
        if height % self.stride or width % self.stride:
            raise self.section.error(
                "stride",
                f"stride={self.stride} must divide this layer's input of {width}x{height}: "
                "make the network's width and height multiples of its stride (usually 32)",
            )
        return Shape(channels * self.stride**2, height // self.stride, width // self.stride)

    def _uneven(self, block: int) -> DarknetError:
        return self.section.error(
            "stride",
            f"stride={self.stride} needs a multiple of {block} channels, not "
            f"{self.inputs[0].channels}: change the filters before it",
        )

    @property
    def _scrambles(self) -> bool:
        """Whether the NCHW buffer is shuffled as if it had another shape."""
        return self.reverse

    def describe(self) -> str:
        return f"reorg                    /{self.stride:2d} {self.describe_change()}"

    def forward(self, block: LayerState, context: Context, *inputs: Tensor) -> Tensor:
        import torch

        (x,) = inputs
        images, _, height, width = x.shape
        if self._scrambles:
            x = x.reshape(images, -1, height * self.stride, width * self.stride)
        if self.reverse:
            spread = _to_space_unevenly if x.shape[1] % self.stride**2 else _to_space
            x = spread(x, self.stride).reshape(
                images, -1, height * self.stride, width * self.stride
            )
        else:
            x = _to_depth(x, self.stride).reshape(
                images, -1, height // self.stride, width // self.stride
            )
        return x.contiguous(memory_format=torch.channels_last)


@dataclass(frozen=True, kw_only=True)
class Reorg(Reorg3d):
    """YOLOv2's weights depend on its scrambling."""

    @property
    def _scrambles(self) -> bool:
        return not self.reverse

    def describe(self) -> str:
        return f"reorg_old              /{self.stride:2d}  {self.inputs[0]}   ->  {self.shape}"


@dataclass(frozen=True, kw_only=True)
class Extend(Layer):
    """pjreddie's [reorg] with `extra`: the flat input, and so many zeros after it."""

    extra: int

    def output_shape(self) -> Shape:
        return Shape(self.inputs[0].values + self.extra, 1, 1)

    def describe(self) -> str:
        return f"reorg              {self.inputs[0].values:4d}   ->  {self.shape.values:4d}"

    def forward(self, block: LayerState, context: Context, *inputs: Tensor) -> Tensor:
        import torch.nn.functional as F

        return F.pad(inputs[0].flatten(1), (0, self.extra))[..., None, None]
