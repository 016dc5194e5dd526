"""The layers of each shipped model, in the order that its official weights need."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

from darknetpy.model.architectures import backbones
from darknetpy.model.architectures.blocks import (
    alternate,
    csp,
    elan,
    enlarge,
    join_coarser,
    join_finer,
    spp,
)
from darknetpy.model.architectures.builder import Builder

_V2 = {"bias_match": 1, "softmax": 1, "object_scale": 5, "thresh": 0.6, "random": 1}
_V3 = {"jitter": 0.3, "random": 1}
_CIOU = {"iou_loss": "ciou", "beta_nms": 0.6}
_V4 = {**_CIOU, "jitter": 0.3, "iou_normalizer": 0.07, "nms_kind": "greedynms"}
_SCALED = {
    **_CIOU, "new_coords": 1, "scale_x_y": 2, "jitter": 0.1, "resize": 1.5, "iou_thresh": 0.2,
    "iou_normalizer": 0.05, "cls_normalizer": 0.5, "nms_kind": "diounms",
}  # fmt: skip


def darknet19(net: Builder) -> None:
    backbones.darknet19(net)
    net.heading("Classifier")
    net.predict(net.classes)
    net.add("avgpool")
    net.add("softmax", groups=1)
    net.add("cost", type="sse")


def darknet53(net: Builder) -> None:
    backbones.darknet53(net)
    net.heading("Classifier")
    net.add("avgpool")
    net.predict(net.classes)
    net.add("softmax", groups=1)


def yolov2(net: Builder) -> None:
    finer = backbones.darknet19(net)[-2]
    net.heading("Head")
    net.conv(1024, 3)
    coarse = net.conv(1024, 3)
    net.conv(64, 1, source=finer)
    net.route(net.add("reorg", stride=2), coarse)
    net.conv(1024, 3)
    net.region(**_V2, jitter=0.3, rescore=1)


def yolov2_tiny(net: Builder) -> None:
    backbones.tiny_darknet(net)
    net.heading("Head")
    net.conv(512, 3)
    net.region(**_V2, jitter=0.2, rescore=0)


def yolov3(net: Builder, pooled: bool = False) -> None:
    *_, fine, middle, _ = backbones.darknet53(net)
    net.heading("Head at stride 32")
    trunk = _coarse_neck(net) if pooled else alternate(net, 512, 5)
    net.conv(1024, 3)
    net.yolo(6, **_V3)
    for stride, finer, anchor in ((16, middle, 3), (8, fine, 0)):
        net.heading(f"Head at stride {stride}")
        net.route(enlarge(net, 16 * stride, trunk), finer)
        trunk = alternate(net, 16 * stride, 5)
        net.conv(32 * stride, 3)
        net.yolo(anchor, **_V3)


def yolov3_tiny(net: Builder) -> None:
    _tiny_heads(net, [backbones.tiny_darknet(net)[4]], (3, 0), _V3)


def yolov4_tiny(net: Builder, heads: int = 2) -> None:
    finer = backbones.tiny_csp_darknet(net)[-2::-1][: heads - 1]
    # The official weights were trained with mask=1,2,3, which leaves the smallest anchor unused.
    anchors = (6, 3, 0) if heads == 3 else (3, 1 if net.official_anchors else 0)
    _tiny_heads(net, finer, anchors, {**_V4, "scale_x_y": 1.05, "resize": 1.5, "random": 0})


def yolov4(net: Builder) -> None:
    *_, fine, middle, _ = backbones.csp_darknet53(net, split_first_stage=True)
    net.heading("Neck")
    net.activation = "leaky"
    trunks = {32: _coarse_neck(net)}
    for stride, finer in ((16, middle), (8, fine)):
        join_finer(net, 16 * stride, finer)
        trunks[stride] = alternate(net, 16 * stride, 5)
    for level, (stride, scale) in enumerate(((8, 1.2), (16, 1.1), (32, 1.05))):
        net.heading(f"Head at stride {stride}")
        if level:
            join_coarser(net, 16 * stride, trunks[stride // 2], trunks[stride])
            trunks[stride] = alternate(net, 16 * stride, 5)
        net.conv(32 * stride, 3)
        net.yolo(
            3 * level,
            **_V4,
            scale_x_y=scale,
            iou_thresh=0.213,
            max_delta=5,
            random=int(stride == 32),
        )


def yolov4_csp(net: Builder) -> None:
    def pooled() -> int:
        alternate(net, 512, 2, 512, first=3)
        spp(net)
        return alternate(net, 512, 2, 512)

    def merge(filters: int) -> int:
        net.conv(filters, 1)
        return csp(net, filters, partial(alternate, net, filters, 3, filters, first=3), filters)

    *_, fine, middle, _ = backbones.csp_darknet53(net, split_first_stage=False)
    net.heading("Neck")
    trunks = {32: csp(net, 512, pooled, 512)}
    for stride, finer in ((16, middle), (8, fine)):
        join_finer(net, 16 * stride, finer)
        trunks[stride] = merge(16 * stride)
    for level, (stride, weight, limit) in enumerate(((8, 4, 5), (16, 1, 5), (32, 0.4, 2))):
        net.heading(f"Head at stride {stride}")
        if level:
            join_coarser(net, 16 * stride, trunks[stride // 2], trunks[stride])
            trunks[stride] = merge(16 * stride)
        net.conv(32 * stride, 3)
        net.yolo(
            3 * level,
            **_SCALED,
            objectness_smooth=int(level > 0),
            obj_normalizer=weight,
            max_delta=limit,
        )


def yolov7_tiny(net: Builder) -> None:
    def pooled() -> int:
        spp(net)
        return net.conv(256, 1)

    net.conv(32, 3, 2)
    net.conv(64, 3, 2)
    stages = {4: elan(net, 32)}
    for stride in (8, 16, 32):
        net.maxpool()
        stages[stride] = elan(net, 8 * stride)
    net.heading("Neck")
    trunks = {32: csp(net, 256, pooled, 256, bypass_first=True)}
    for stride in (16, 8):
        join_finer(net, 8 * stride, stages[stride])
        trunks[stride] = elan(net, 4 * stride)
    for stride in (16, 32):
        join_coarser(net, 8 * stride, trunks[stride // 2], trunks[stride])
        trunks[stride] = elan(net, 4 * stride)
    for level, stride in enumerate((8, 16, 32)):
        net.heading(f"Head at stride {stride}")
        net.conv(16 * stride, 3, source=trunks[stride])
        net.yolo(3 * level, **_SCALED, objectness_smooth=1, obj_normalizer=1, max_delta=2)


def _coarse_neck(net: Builder) -> int:
    alternate(net, 512, 3)
    spp(net)
    return alternate(net, 512, 3)


def _tiny_heads(
    net: Builder, finer: list[int], anchors: tuple[int, ...], keys: Mapping[str, object]
) -> None:
    net.heading("Head at stride 32")
    trunk = net.conv(256, 1)
    net.conv(512, 3)
    net.yolo(anchors[0], **keys)
    for stride, lateral, anchor in zip((16, 8), finer, anchors[1:], strict=False):
        net.heading(f"Head at stride {stride}")
        net.route(enlarge(net, 8 * stride, trunk), lateral)
        trunk = net.conv(16 * stride, 3)
        net.yolo(anchor, **keys)
