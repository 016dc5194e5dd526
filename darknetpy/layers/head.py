"""What the detection heads share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, cast

from darknetpy.formats import limits
from darknetpy.formats.cfg import Section
from darknetpy.layers.base import INPUT, LayerState, Objective, ParseContext
from darknetpy.layers.class_tree import read_class_map
from darknetpy.layers.hierarchy import named_file

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray
    from torch import Tensor

    from darknetpy.layers.context import Context

Sums = TypeVar("Sums")

PLAIN_NMS = -1.0  # as `nms_exponent`: IoU with no distance term


@dataclass(frozen=True, kw_only=True)
class Head(Objective):
    """A layer that gives boxes. The last one of a network also steers augmentation and NMS."""

    type_number: ClassVar[int]  # in Darknet's "Detection layer" line

    classes: int
    jitter: float
    resize: float
    random: float
    max_boxes: int | None  # of a training sample; None keeps every box
    nms_exponent: float = PLAIN_NMS

    @property
    def size_factor(self) -> float:
        """By up to how much training scales the network's size, or 0."""
        return 1.4 if self.random == 1 else self.random

    @staticmethod
    def parse_common(parsing: ParseContext, classes: int = 20) -> dict[str, Any]:
        section = parsing.section
        most = section.integer("max", 1, low=1, high=limits.MAX_BOXES)
        return {
            **parsing.wiring(),
            "classes": section.integer("classes", classes, low=1, high=limits.MAX_CHANNELS),
            "jitter": section.number("jitter", 0.2, low=0, high=10),
            "resize": section.number("resize", 1.0, low=0.01, high=100),
            "random": section.number("random", 0.0, low=0, high=10),
            "max_boxes": most if "max" in section else None,
        }

    def decode(
        self, block: LayerState, context: Context, x: Tensor, frames: Tensor, threshold: float
    ) -> Tensor:
        """Return the rows of `ops.heads.dispatch.head_decode`, from the layer's input."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class AnchorHead(Head):
    """A head that predicts by cell and anchor, on the kernels of `ops.heads`."""

    kernel: ClassVar[int]  # its place in ops.heads.dispatch.HEADS
    box_values: ClassVar[int] = 4

    anchors: tuple[tuple[float, float], ...]
    mask: tuple[int, ...]
    delta_scale: float = 1.0
    class_weights: tuple[float, ...] = ()
    class_map: tuple[int, ...] = ()  # in training, what each of the labels' classes stands for

    def options(self, context: Context) -> tuple[float, ...]:
        raise NotImplementedError

    def anchor_unit(self, context: Context, x: Tensor | NDArray[np.float32]) -> tuple[int, int]:
        """How many of the anchors' units span the image, across and down."""
        return context.input_size

    def check_filters(self, parsing: ParseContext) -> None:
        found, each = self.inputs[0].channels, self.classes + self.box_values + 1
        if found == (needed := len(self.mask) * each):
            return
        reason = (
            f"{needed} for classes={self.classes} on line {self.section.line_of('classes')}: "
            f"{len(self.mask)} anchors x (classes + {self.box_values + 1})"
        )
        fitting, rest = divmod(found, len(self.mask))
        if not rest and fitting > self.box_values + 1:
            reason += f". As it is, it suits classes={fitting - self.box_values - 1}"
        if self.sources[0] != INPUT and "filters" in (before := parsing.earlier[-1].section):
            line = before.line_of("filters")
            raise before.error("filters", f"filters={found} on line {line} should be {reason}")
        raise self.section.error(None, f"the head gets {found} channels but needs {reason}")

    def constants(self) -> dict[str, Tensor]:
        import torch

        return {
            "anchors": torch.tensor(self.anchors, dtype=torch.float32),
            "mask": torch.tensor(self.mask, dtype=torch.int32),
            "class_weights": torch.tensor(self.class_weights or [1.0] * self.classes),
            "class_map": torch.tensor(self.class_map, dtype=torch.int64),
        }

    def loss(
        self, block: LayerState, context: Context, x: Tensor, truths: Tensor
    ) -> tuple[Tensor, Tensor]:
        from darknetpy.ops.heads.dispatch import head_loss

        *tensors, options = self.loss_inputs(block, context, x, truths)
        delta, statistics = head_loss(*tensors, block.class_weights.float(), self.kernel, options)
        return self.input_delta(delta), statistics

    def loss_inputs(
        self, block: LayerState, context: Context, x: Tensor, truths: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor, list[float]]:
        """Return the predictions, truths, anchors, mask and options, as a loss's op takes them."""
        from darknetpy.ops.heads.dispatch import by_prediction

        return (
            by_prediction(x.detach(), len(self.mask)),
            self._mapped(block, truths.float()).contiguous(),
            self._anchor_fractions(block, context, x),
            block.mask,
            [float(option) for option in self.options(context)],
        )

    def input_delta(self, delta: Tensor) -> Tensor:
        """Return an op's delta in the layout of the head's input."""
        from darknetpy.ops.heads.dispatch import by_channel

        return by_channel(delta if self.delta_scale == 1 else delta * self.delta_scale)

    def decode(
        self, block: LayerState, context: Context, x: Tensor, frames: Tensor, threshold: float
    ) -> Tensor:
        from darknetpy.ops.heads.dispatch import by_prediction, head_decode

        return head_decode(
            by_prediction(x.detach(), len(self.mask)),
            frames,
            self._anchor_fractions(block, context, x),
            block.mask,
            self.kernel,
            [float(option) for option in self.options(context)],
            threshold,
        )

    def _mapped(self, block: LayerState, truths: Tensor) -> Tensor:
        import torch

        if not self.class_map:
            return truths
        ids = truths[..., 4:]
        listed = (ids >= 0) & (ids < len(self.class_map))
        mapped = block.class_map[ids.where(listed, 0).long()]
        return torch.cat([truths[..., :4], torch.where(listed, mapped, ids)], -1)

    def _anchor_fractions(self, block: LayerState, context: Context, x: Tensor) -> Tensor:
        import torch

        across, down = self.anchor_unit(context, x)
        widths, heights = block.anchors.float().unbind(1)
        return torch.stack([widths / across, heights / down], 1)


def named_sums(names: type[Sums], statistics: Tensor) -> Sums:
    """The sums along the last axis of a tensor or a NumPy array, as a head's own named tuple."""
    return names(*(statistics[..., i] for i in range(len(cast(Any, names)._fields))))


def parse_class_map(section: Section, classes: int) -> tuple[int, ...]:
    return read_class_map(named_file(section, "map"), classes) if "map" in section else ()


def parse_anchors(section: Section, mask: Sequence[int] = ()) -> tuple[tuple[float, float], ...]:
    count = section.integer("num", 1, low=1, high=limits.MAX_CHANNELS)
    sizes = section.numbers("anchors") or (0.5,) * (2 * count)
    if mask and 2 * max(mask) + 1 < len(sizes) < 2 * count:
        section.warn(
            "anchors",
            f"anchors has {len(sizes)} numbers, but num={count} needs {2 * count}. This head's "
            "mask uses none of the missing ones, which are 0.5 as in Darknet",
        )
        sizes += (0.5,) * (2 * count - len(sizes))
    if len(sizes) < 2 * count:
        raise section.error(
            "anchors",
            f"anchors has {len(sizes)} numbers, but num={count} needs {2 * count}: "
            f"add anchors, or set num={len(sizes) // 2} and a mask to match",
        )
    if count <= max(mask, default=0) < len(sizes) // 2:  # Darknet would read past its array
        section.warn("num", f"mask goes beyond num={count}, so num={len(sizes) // 2} is used")
        count = len(sizes) // 2
    elif len(sizes) > 2 * count:
        section.warn("anchors", f"only the first {count} anchors are used, since num={count}")
    if min(sizes[: 2 * count]) < 0:
        raise section.error("anchors", "anchors are widths and heights, and cannot be negative")
    return tuple(zip(sizes[: 2 * count : 2], sizes[1 : 2 * count : 2], strict=True))
