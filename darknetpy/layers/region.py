"""[region]"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from darknetpy.layers.base import LayerState, ParseContext
from darknetpy.layers.head import AnchorHead, named_sums, parse_anchors, parse_class_map
from darknetpy.ops.heads.records import RegionOptions, RegionStatistics

if TYPE_CHECKING:
    from torch import Tensor

    from darknetpy.layers.context import Context
    from darknetpy.ops.host import Floats

WARM_UP_IMAGES = 12800  # until then every box is pulled towards its anchor


@dataclass(frozen=True, kw_only=True)
class Region(AnchorHead):
    type_number: ClassVar[int] = 27
    kernel: ClassVar[int] = 1

    softmax: bool
    bias_match: bool
    rescore: bool
    classfix: int
    focal_loss: bool
    thresh: float
    coord_scale: float
    object_scale: float
    noobject_scale: float
    class_scale: float

    @classmethod
    def parse(cls, parsing: ParseContext) -> Region:
        section = parsing.section
        anchors = parse_anchors(section)
        section.refuse("coords", neutral=4)
        section.accept("absolute", "log", "sqrt", "mask_scale")
        common = cls.parse_common(parsing)
        head = cls(
            **common,
            class_map=parse_class_map(section, common["classes"]),
            anchors=anchors,
            mask=tuple(range(len(anchors))),
            # Darknet divides the rate by loss_scale, and this head does not multiply by it.
            delta_scale=1 / parsing.net.loss_scale,
            softmax=section.flag("softmax"),
            bias_match=section.flag("bias_match"),
            rescore=section.flag("rescore"),
            classfix=section.integer("classfix", 0),
            focal_loss=section.flag("focal_loss"),
            thresh=section.number("thresh", 0.5),
            coord_scale=section.number("coord_scale", 1.0),
            object_scale=section.number("object_scale", 1.0),
            noobject_scale=section.number("noobject_scale", 1.0),
            class_scale=section.number("class_scale", 1.0),
        )
        head.check_filters(parsing)
        return head

    def describe(self) -> str:
        return "detection"

    def anchor_unit(self, context: Context, x: Tensor | Floats) -> tuple[int, int]:
        return x.shape[3], x.shape[2]

    def options(self, context: Context) -> tuple[float, ...]:
        from_cfg = (getattr(self, name) for name in RegionOptions._fields[:-1])
        return (*from_cfg, context.seen < WARM_UP_IMAGES)

    def forward(self, block: LayerState, context: Context, *inputs: Tensor) -> Tensor:
        from darknetpy.ops.heads.dispatch import by_channel, by_prediction
        from darknetpy.ops.heads.region import region_output

        return by_channel(region_output(by_prediction(inputs[0], len(self.mask)), self.softmax))

    def cost(self, statistics: Tensor) -> Tensor:
        return named_sums(RegionStatistics, statistics).squares

    def report(self, statistics: Tensor, images: int) -> str:
        sums = named_sums(RegionStatistics, statistics)
        return (
            f"Region Avg IOU: {sums.iou / sums.matches:f}, "
            f"Class: {sums.class_score / sums.class_targets:f}, "
            f"Obj: {sums.objectness / sums.matches:f}, "
            f"No Obj: {sums.any_objectness / sums.predictions:f}, "
            f"Avg Recall: {sums.recalled / sums.matches:f},  count: {sums.matches:.0f}"
        )
