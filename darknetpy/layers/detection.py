"""[detection], the head of YOLOv1."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from darknetpy.formats import limits
from darknetpy.layers.base import LayerState, ParseContext, Shape
from darknetpy.layers.head import Head, named_sums

if TYPE_CHECKING:
    from torch import Tensor

    from darknetpy.layers.context import Context


class _Sums(NamedTuple):
    matches: Tensor
    iou: Tensor
    class_score: Tensor
    any_class: Tensor
    objectness: Tensor
    any_objectness: Tensor
    squares: Tensor


@dataclass(frozen=True, kw_only=True)
class DetectionHead(Head):
    """Reads a flat vector: every cell's classes, then its objectness values, then its boxes."""

    type_number: ClassVar[int] = 6
    # Here `random` hands truths to random boxes, and does not resize.
    unsupported_in_training: ClassVar[tuple[str, ...]] = ("random",)

    side: int
    boxes: int  # in each cell
    softmax: bool
    sqrt: bool  # it predicts the roots of sizes
    rescore: bool
    forced: bool  # box 1 learns the small truths, and box 0 the large ones
    coord_scale: float
    object_scale: float
    noobject_scale: float
    class_scale: float
    delta_scale: float

    @classmethod
    def parse(cls, parsing: ParseContext) -> DetectionHead:
        section = parsing.section
        if section.integer("coords", 1) != 4:
            raise section.error("coords", "[detection] needs coords=4")
        section.accept("reorg")
        forced = section.flag("forced")
        scales = (f"{name}_scale" for name in ("coord", "object", "noobject", "class"))
        common = cls.parse_common(parsing, classes=1)
        common.update({key: section.number(key, 1.0) for key in scales}, random=0.0)
        return cls(
            **common,
            side=section.integer("side", 7, low=1, high=limits.MAX_SIDE),
            boxes=section.integer("num", 1 + forced, low=1 + forced, high=limits.MAX_CHANNELS),
            softmax=section.flag("softmax"),
            sqrt=section.flag("sqrt"),
            rescore=section.flag("rescore"),
            forced=forced,
            delta_scale=1 / parsing.net.loss_scale,
        )

    def output_shape(self) -> Shape:
        needed = self.side**2 * (5 * self.boxes + self.classes)
        if (found := self.inputs[0].values) != needed:
            raise self.section.error(
                "classes",
                f"the layer before [detection] has {found} outputs but needs {needed}: "
                "side x side x (5 x num + classes)",
            )
        return self.inputs[0]

    def describe(self) -> str:
        return "Detection Layer"

    def forward(self, block: LayerState, context: Context, *inputs: Tensor) -> Tensor:
        return _concat(*self._split(inputs[0])).reshape(inputs[0].shape)

    def decode(
        self, block: LayerState, context: Context, x: Tensor, frames: Tensor, threshold: float
    ) -> Tensor:
        import torch

        from darknetpy.ops.heads.reference import cell_corners, decoded_rows

        scores, objectness, boxes = (
            part.unflatten(1, (self.side, self.side)) for part in self._split(x.detach())
        )
        boxes = self._in_cell(boxes)
        centres = boxes[..., :2] + cell_corners(boxes) / self.side
        scores = objectness[..., None] * scores[..., None, :]
        return decoded_rows(
            torch.cat([centres, boxes[..., 2:]], -1),
            objectness[..., None],
            scores.where(scores > threshold, 0),
            frames,
        )

    def loss(
        self, block: LayerState, context: Context, x: Tensor, truths: Tensor
    ) -> tuple[Tensor, Tensor]:
        import torch

        from darknetpy.ops.heads.boxes import BoxPair
        from darknetpy.ops.heads.reference import pack_statistics

        scores, objectness, boxes = self._split(x.detach())
        truth, class_ids, filled = self._truth_of_each_cell(truths.float())
        predicted = self._in_cell(boxes)
        wanted = torch.cat([truth[..., :2] / self.side, truth[..., 2:]], -1)[:, :, None]
        overlaps = BoxPair(predicted, wanted).iou
        best = torch.where(
            overlaps.amax(-1) > 0,
            overlaps.argmax(-1),
            (predicted - wanted).square().sum(-1).argmin(-1),
        )
        best = (truth[..., 2] * truth[..., 3] < 0.1).long() if self.forced else best
        chosen = filled & (torch.arange(self.boxes, device=x.device) == best[..., None])
        is_true = filled & (torch.arange(self.classes, device=x.device) == class_ids)
        if self.sqrt:
            truth = torch.cat([truth[..., :2], truth[..., 2:].sqrt()], -1)
        found = self.object_scale * ((overlaps if self.rescore else 1) - objectness)
        delta = _concat(
            self.class_scale * (is_true.float() - scores) * filled,
            torch.where(chosen, found, -self.noobject_scale * objectness),
            self.coord_scale * (truth[:, :, None] - boxes) * chosen[..., None],
        )
        each = _Sums(
            chosen.float(), overlaps * chosen, scores * is_true, scores * filled,
            objectness * chosen, objectness, delta.square(),
        )  # fmt: skip
        return self.delta_scale * delta.reshape(x.shape), pack_statistics(
            *(values.sum() for values in each)
        )

    def cost(self, statistics: Tensor) -> Tensor:
        return named_sums(_Sums, statistics).squares

    def report(self, statistics: Tensor, images: int) -> str:
        sums = named_sums(_Sums, statistics)
        mean = named_sums(_Sums, statistics / sums.matches)
        return (
            f"Detection Avg IOU: {mean.iou:f}, Pos Cat: {mean.class_score:f}, "
            f"All Cat: {mean.any_class / self.classes:f}, Pos Obj: {mean.objectness:f}, "
            f"Any Obj: {sums.any_objectness / (images * self.side**2 * self.boxes):f}, "
            f"count: {sums.matches:.0f}"
        )

    def _split(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """(images, cells, classes), (images, cells, boxes) and (images, cells, boxes, 4)."""
        cells = self.side**2
        sizes = [cells * each for each in (self.classes, self.boxes, 4 * self.boxes)]
        scores, objectness, boxes = (
            part.unflatten(1, (cells, -1)) for part in x.float().flatten(1).split(sizes, 1)
        )
        return (
            scores.softmax(2) if self.softmax else scores,
            objectness,
            boxes.unflatten(2, (-1, 4)),
        )

    def _in_cell(self, boxes: Tensor) -> Tensor:
        """As fractions of the image, with centres measured from the cell's corner."""
        import torch

        sizes = boxes[..., 2:].square() if self.sqrt else boxes[..., 2:]
        return torch.cat([boxes[..., :2] / self.side, sizes], -1)

    def _truth_of_each_cell(self, truths: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The box (its centre in cells, from the corner), class and presence of the first one."""
        import torch
        import torch.nn.functional as F

        truths = F.pad(truths, (0, 0, 0, 1))  # the row of the cells that have none
        centres, sizes, class_ids = truths.split(2, -1)
        sound = torch.cat([centres >= 0, centres <= 1, sizes >= 0.001, class_ids >= 0], -1).all(-1)
        listed = (
            (centres[..., 0] != 0).cumprod(1).bool() & sound & (class_ids[..., 0] < self.classes)
        )
        corners = (centres * self.side).floor().clamp(max=self.side - 1)
        cells = torch.arange(self.side**2, device=truths.device)[:, None]
        own = listed[:, None] & ((corners[..., 1] * self.side + corners[..., 0])[:, None] == cells)
        slots = torch.arange(truths.shape[1], device=truths.device)
        first = torch.where(own, slots, truths.shape[1] - 1).amin(-1, keepdim=True)
        rows = torch.cat([centres * self.side - corners, sizes, class_ids.floor()], -1)
        rows = rows.gather(1, first.expand(-1, -1, 5))
        return rows[..., :4], rows[..., 4:], own.any(-1, keepdim=True)


def _concat(*parts: Tensor) -> Tensor:
    import torch

    return torch.cat([part.flatten(1) for part in parts], 1)
