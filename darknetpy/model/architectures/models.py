"""The shipped models, with the settings that their official weights were trained with."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from darknetpy.errors import DarknetError
from darknetpy.model.architectures import networks
from darknetpy.model.architectures.builder import Anchors, Builder, listed, section_text


class Architecture(NamedTuple):
    describe: Callable[[Builder], None]
    net: Mapping[str, Any]  # the keys of [net]
    anchors: Anchors = ()  # in pixels, from small to large; a classifier has none
    classes: int = 80


def _net(size: int, batch: int, subdivisions: int, **keys: object) -> dict[str, object]:
    return {
        "batch": batch, "subdivisions": subdivisions, "width": size, "height": size, "channels": 3,
        "momentum": 0.9, "decay": 0.0005, **keys,
    }  # fmt: skip


def _coco(size: int, subdivisions: int, **keys: object) -> dict[str, object]:
    recipe = {
        "saturation": 1.5, "exposure": 1.5, "hue": 0.1, "learning_rate": 0.001, "burn_in": 1000,
        "max_batches": 500200, "policy": "steps", "steps": "400000,450000", "scales": "0.1,0.1",
    }  # fmt: skip
    return _net(size, 64, subdivisions, **{**recipe, **keys})


def _pairs(*sides: float, unit: int = 1) -> Anchors:
    return tuple((sides[i] * unit, sides[i + 1] * unit) for i in range(0, len(sides), 2))


_V2 = _pairs(
    0.57273, 0.677385, 1.87446, 2.06253, 3.33843, 5.47434, 7.88282, 3.52778, 9.77052, 9.16828,
    unit=32,
)  # fmt: skip
_V3 = _pairs(10, 13, 16, 30, 33, 23, 30, 61, 62, 45, 59, 119, 116, 90, 156, 198, 373, 326)
_V4 = _pairs(12, 16, 19, 36, 40, 28, 36, 75, 76, 55, 72, 146, 142, 110, 192, 243, 459, 401)
_TINY = _pairs(10, 14, 23, 27, 37, 58, 81, 82, 135, 169, 344, 319)

_LONG_TINY = _coco(416, 1, learning_rate=0.00261, max_batches=2000200, steps="1600000,1800000")
_MOSAIC = {"momentum": 0.949, "max_batches": 500500, "mosaic": 1}
_IMAGENET = {"learning_rate": 0.1, "policy": "poly", "power": 4, "max_crop": 448}
_DISTORTED = {
    "min_crop": 128,
    "angle": 7,
    "hue": 0.1,
    "saturation": 0.75,
    "exposure": 0.75,
    "aspect": 0.75,
}

MODELS = {
    "yolov2": Architecture(networks.yolov2, _coco(416, 8), _V2),
    "yolov2-tiny": Architecture(networks.yolov2_tiny, _coco(416, 2), _V2),
    "yolov3": Architecture(networks.yolov3, _coco(416, 16), _V3),
    "yolov3-spp": Architecture(partial(networks.yolov3, pooled=True), _coco(608, 16), _V3),
    "yolov3-tiny": Architecture(networks.yolov3_tiny, _coco(416, 2), _TINY),
    "yolov4": Architecture(networks.yolov4, _coco(608, 8, **_MOSAIC, learning_rate=0.0013), _V4),
    "yolov4-csp": Architecture(
        networks.yolov4_csp, _coco(512, 8, **_MOSAIC, letter_box=1, ema_alpha=0.9998), _V4
    ),
    "yolov4-tiny": Architecture(networks.yolov4_tiny, _LONG_TINY, _TINY),
    "yolov4-tiny-3l": Architecture(
        partial(networks.yolov4_tiny, heads=3), _coco(608, 1, learning_rate=0.00261), _V4
    ),
    "yolov7-tiny": Architecture(networks.yolov7_tiny, _LONG_TINY, _V3),
    "darknet19": Architecture(
        networks.darknet19, _net(224, 128, 1, **_IMAGENET, max_batches=1600000), classes=1000
    ),
    "darknet53": Architecture(
        networks.darknet53,
        _net(256, 128, 4, burn_in=1000, **_IMAGENET, **_DISTORTED, max_batches=800000),
        classes=1000,
    ),
}


def cfg_text(
    name: str,
    *,
    classes: int | None = None,
    anchors: Anchors | None = None,
    size: tuple[int, int] | None = None,
    max_batches: int | None = None,
    steps: Sequence[int] | None = None,
    net: Mapping[str, object] | None = None,
) -> str:
    """The cfg of one of MODELS. Whatever is left out stays as in the official model.

    `anchors` are widths and heights in pixels of the network's input, from small to large. `size`
    is the width and height. The two `steps` default to 80% and 90% of a given `max_batches`, and
    mean nothing to a classifier. `net` sets any other keys of [net].
    """
    if name not in MODELS:
        raise DarknetError(f"there is no model `{name}`: choose one of {', '.join(MODELS)}")
    model = MODELS[name]
    if anchors is not None and len(anchors) != len(model.anchors):
        raise DarknetError(f"{name} takes {len(model.anchors)} anchors, not {len(anchors)}")
    keys = dict(model.net)
    if size is not None:
        keys["width"], keys["height"] = size
        for crop in keys.keys() & {"min_crop", "max_crop"}:
            keys[crop] = max(keys[crop] * size[0] // model.net["width"], 1)
    if max_batches is not None:
        keys["max_batches"] = max_batches
        steps = steps or (max_batches * 8 // 10, max_batches * 9 // 10)
    if steps and "steps" in keys:
        keys["steps"], keys["scales"] = listed(steps), listed([0.1] * len(steps))
    builder = Builder(
        classes or model.classes, model.anchors if anchors is None else anchors, anchors is None
    )
    builder.heading("Backbone")
    model.describe(builder)
    title = f"# {name}, written by darknetpy. The number above a layer is its index.\n"
    return "\n".join([title, section_text("net", {**keys, **(net or {})}), *builder.sections])
