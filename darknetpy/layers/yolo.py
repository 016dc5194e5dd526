"""[yolo]"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from darknetpy.formats.cfg import Section
from darknetpy.layers.base import LayerState, ParseContext
from darknetpy.layers.head import PLAIN_NMS, AnchorHead, named_sums, parse_anchors, parse_class_map
from darknetpy.ops.heads.records import YoloOptions, YoloStatistics

if TYPE_CHECKING:
    from torch import Tensor

    from darknetpy.layers.context import Context

IOU_KINDS = ("iou", "giou", "diou", "ciou", "mse")  # in the order of IouKind in csrc/math/box.h
GREEDY_NMS_EXPONENT = 0.6


@dataclass(frozen=True, kw_only=True)
class Yolo(AnchorHead):
    type_number: ClassVar[int] = 28
    kernel: ClassVar[int] = 0

    scale_x_y: float
    new_coords: bool
    ignore_thresh: float
    truth_thresh: float
    iou_thresh: float
    iou_thresh_kind: str
    iou_loss: str
    iou_normalizer: float
    obj_normalizer: float
    cls_normalizer: float
    max_delta: float
    objectness_smooth: bool
    focal_loss: bool
    label_smooth_eps: float
    show_details: bool

    @classmethod
    def parse(cls, parsing: ParseContext) -> Yolo:
        section = parsing.section
        section.accept(
            "uc_normalizer", "beta1", "embedding_layer", "track_history_size", "sim_thresh",
            "dets_for_show", "dets_for_track", "track_ciou_norm",
        )  # fmt: skip
        head = cls(
            **cls.parse_family(parsing),
            delta_scale=section.number("delta_normalizer", 1.0),
            new_coords=section.flag("new_coords"),
            focal_loss=section.flag("focal_loss"),
            show_details=section.flag("show_details", True),
        )
        head.check_filters(parsing)
        return head

    @classmethod
    def parse_family(cls, parsing: ParseContext) -> dict[str, Any]:
        """The fields that [Gaussian_yolo] reads alike."""
        section = parsing.section
        common, anchors = (
            cls.parse_common(parsing),
            parse_anchors(section, section.integers("mask")),
        )
        max_delta = section.number("max_delta", math.inf, low=0)
        return dict(
            **common,
            anchors=anchors,
            mask=_parse_mask(section, len(anchors)),
            class_weights=_parse_class_weights(section, common["classes"], max_delta),
            class_map=parse_class_map(section, common["classes"]),
            nms_exponent=_parse_nms_exponent(section),
            scale_x_y=section.number("scale_x_y", 1.0),
            ignore_thresh=section.number("ignore_thresh", 0.5),
            truth_thresh=section.number("truth_thresh", 1.0),
            iou_thresh=section.number("iou_thresh", 1.0),
            iou_thresh_kind=section.word("iou_thresh_kind", "iou", IOU_KINDS[:4]),
            iou_loss=section.word("iou_loss", "mse", IOU_KINDS),
            iou_normalizer=section.number("iou_normalizer", 0.75),
            obj_normalizer=section.number("obj_normalizer", 1.0),
            cls_normalizer=section.number("cls_normalizer", 1.0),
            max_delta=max_delta,
            objectness_smooth=section.flag("objectness_smooth"),
            label_smooth_eps=section.number("label_smooth_eps", 0.0),
        )

    def describe(self) -> str:
        return "yolo"

    def options(self, context: Context) -> tuple[float, ...]:
        return YoloOptions(
            scale_x_y=self.scale_x_y,
            new_coords=self.new_coords,
            ignore_thresh=self.ignore_thresh,
            truth_thresh=self.truth_thresh,
            iou_thresh=self.iou_thresh,
            iou_thresh_kind=IOU_KINDS.index(self.iou_thresh_kind),
            iou_loss=IOU_KINDS.index(self.iou_loss),
            iou_normalizer=self.iou_normalizer,
            obj_normalizer=self.obj_normalizer,
            # Darknet reads cls_normalizer only together with counters_per_class.
            true_class_normalizer=self.cls_normalizer if self.class_weights else 1.0,
            max_delta=self.max_delta,
            objectness_smooth=self.objectness_smooth,
            focal_loss=self.focal_loss,
            label_smooth_eps=self.label_smooth_eps,
        )

    def forward(self, block: LayerState, context: Context, *inputs: Tensor) -> Tensor:
        from darknetpy.ops.heads.dispatch import by_channel, by_prediction
        from darknetpy.ops.heads.yolo import yolo_output

        raw = by_prediction(inputs[0], len(self.mask))
        return by_channel(yolo_output(raw, self.scale_x_y, self.new_coords))

    def cost(self, statistics: Tensor) -> Tensor:
        sums = named_sums(YoloStatistics, statistics)
        if self.iou_loss == "mse" or not self.show_details:
            return sums.box_squares + sums.score_squares
        mean_iou_loss = sums.iou_loss / sums.matches.clip(min=1)
        return self.obj_normalizer * sums.score_squares + self.iou_normalizer * mean_iou_loss

    def report(self, statistics: Tensor, images: int) -> str:
        matches, iou, _, box_squares, score_squares = statistics[:5].tolist()
        count = max(matches, 1)
        total = (box_squares + score_squares) / images
        of_classes = self.obj_normalizer * score_squares / images
        details = f"class_loss = {of_classes:f}, iou_loss = {total - of_classes:f}, "
        return (
            f"v3 ({self.iou_loss if self.iou_loss in ('mse', 'giou') else 'iou'} loss, "
            f"Normalizer: (iou: {self.iou_normalizer:.2f}, obj: {self.obj_normalizer:.2f}, "
            f"cls: {self.cls_normalizer:.2f}) Region {self.index} Avg (IOU: {iou / count:f}), "
            f"count: {count:.0f}, {details if self.show_details else ''}total_loss = {total:f} "
        )


def _parse_mask(section: Section, anchors: int) -> tuple[int, ...]:
    mask = section.integers("mask") or tuple(range(anchors))
    for index in mask:
        if not 0 <= index < anchors:
            raise section.error(
                "mask", f"mask names anchor {index}, but num={anchors} gives 0 to {anchors - 1}"
            )
    return mask


def _parse_class_weights(section: Section, classes: int, limit: float) -> tuple[float, ...]:
    counts = [max(count, 1) for count in section.integers("counters_per_class")]
    if counts and len(counts) != classes:
        raise section.error(
            "counters_per_class",
            f"counters_per_class has {len(counts)} numbers: give one for each of classes={classes}",
        )
    largest = max(counts, default=1)
    return tuple(min(largest / count, limit) for count in counts)


def _parse_nms_exponent(section: Section) -> float:
    exponents = {
        "default": PLAIN_NMS,
        "cornersnms": PLAIN_NMS,  # Darknet does nothing with the corners
        "greedynms": GREEDY_NMS_EXPONENT,
        "diounms": section.number("beta_nms", 0.6, low=0),
    }
    return exponents[section.word("nms_kind", "default", exponents)]
