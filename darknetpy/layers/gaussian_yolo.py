"""[Gaussian_yolo]"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from darknetpy.layers.base import LayerState, ParseContext
from darknetpy.layers.head import named_sums
from darknetpy.layers.yolo import Yolo
from darknetpy.ops.heads.records import GaussianStatistics

if TYPE_CHECKING:
    from torch import Tensor

    from darknetpy.layers.context import Context


# How many of its sizes the predicted point of a box lies from the centre.
_CORNERS = {"center": 0.0, "left_top": -0.5, "right_bottom": 0.5}


@dataclass(frozen=True, kw_only=True)
class GaussianYolo(Yolo):
    type_number: ClassVar[int] = 29
    kernel: ClassVar[int] = 2
    box_values: ClassVar[int] = 8

    uc_normalizer: float
    corner: float

    @classmethod
    def parse(cls, parsing: ParseContext) -> GaussianYolo:
        section = parsing.section
        head = cls(
            **cls.parse_family(parsing),
            # Darknet divides the rate by loss_scale, and this head does not multiply by it.
            delta_scale=section.number("delta_normalizer", 1.0) / parsing.net.loss_scale,
            new_coords=False,
            focal_loss=False,
            show_details=True,
            uc_normalizer=section.number("uc_normalizer", 1.0),
            corner=_CORNERS[section.word("yolo_point", "center", _CORNERS)],
        )
        head.check_filters(parsing)
        return head

    def describe(self) -> str:
        return "Gaussian_yolo"

    def options(self, context: Context) -> tuple[float, ...]:
        return (*super().options(context), self.uc_normalizer, self.corner)

    def forward(self, block: LayerState, context: Context, *inputs: Tensor) -> Tensor:
        from darknetpy.ops.heads.dispatch import by_channel, by_prediction
        from darknetpy.ops.heads.gaussian_yolo import gaussian_output

        return by_channel(gaussian_output(by_prediction(inputs[0], len(self.mask)), self.scale_x_y))

    def cost(self, statistics: Tensor) -> Tensor:
        sums = named_sums(GaussianStatistics, statistics)
        return sums.score_squares + sums.point_squares + sums.size_squares

    def report(self, statistics: Tensor, images: int) -> str:
        sums = named_sums(GaussianStatistics, statistics)
        mean, loss = (
            named_sums(GaussianStatistics, statistics / n) for n in (sums.matches, images)
        )
        # Darknet's iou_loss and uc_loss are in fact those of the point and of the size.
        return (
            f"Region {self.index} Avg IOU: {mean.iou:f}, Class: {mean.class_score:f}, "
            f"Obj: {mean.objectness:f}, No Obj: {sums.any_objectness / sums.predictions:f}, "
            f".5R: {mean.recalled:f}, .75R: {mean.well_recalled:f},  count: {sums.matches:.0f}, "
            f"class_loss = {loss.score_squares:.2f}, iou_loss = {loss.point_squares:.2f}, "
            f"uc_loss = {loss.size_squares:.2f}, total_loss = {self.cost(statistics) / images:.2f} "
        )
