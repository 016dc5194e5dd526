"""Which input suits a set's boxes: its size and shape, a third head, or tiles."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from darknetpy.data.augment.tiling import tile_scales
from darknetpy.data.sets.anchors import Sizes
from darknetpy.model.spec import NetworkSpec

SMALL = 8  # Network pixels: half a cell of the finest head of a tiny YOLO.

_FEW, _MANY = 0.1, 0.2  # Shares of the boxes.
_STEP = 32  # The stride of the usual networks, which must divide both sides.
_GROWTH = (1, 1.25, 1.5)  # Of the sides. Past that, tiles are cheaper to train.
_SQUEEZE = 1.2  # A change of the aspect ratio under this is left alone.
_MUCH_LARGER = 1.5


class InputAdvice(NamedTuple):
    size: tuple[int, int]
    small_share: float  # Of the boxes at that size, without tiles.
    third_head: bool
    tiles: bool


def advise_input(boxes: Sizes, images: Sizes, spec: NetworkSpec, resize: bool) -> InputAdvice:
    """`boxes` are sizes in fractions, and `images` in pixels, a row for each box's image.

    Without `resize` the size is the network's own.
    """
    own = spec.net.shape.width, spec.net.shape.height
    native = math.sqrt(float(np.median(images.prod(axis=1))))
    sizes = [own]
    if resize:
        side, aspect = math.sqrt(math.prod(own)), _usual_aspect(images, own[0] / own[1])
        sides = [max(min(side * growth, native), side) for growth in _GROWTH]
        sizes = [(_rounded(x * aspect**0.5), _rounded(x / aspect**0.5)) for x in sides]
        if sides[0] == side and aspect == own[0] / own[1]:
            sizes[0] = own
    shares = {size: small_share(boxes, images, size, spec.net.letter_box) for size in sizes}
    size = next((size for size in sizes if shares[size] <= _FEW), sizes[-1])
    much_larger = native >= _MUCH_LARGER * math.sqrt(math.prod(size))
    if shares[size] > _MANY and much_larger and tile_scales(boxes * images, images, own):
        return InputAdvice(own, small_share(boxes, images, own, spec.net.letter_box), False, True)
    finest = min(own[0] / head.inputs[0].width for head in spec.heads)
    return InputAdvice(size, shares[size], shares[size] > _MANY and finest > SMALL, False)


def small_share(boxes: Sizes, images: Sizes, size: tuple[int, int], letter_box: bool) -> float:
    """Return the share of the boxes whose shorter side would be under SMALL network pixels."""
    return float(((boxes * filled_part(images, size, letter_box)).min(axis=1) < SMALL).mean())


def filled_part(images: Sizes, size: tuple[int, int], letter_box: bool) -> Sizes:
    """Return the part of the network's input that images of these sizes fill, in pixels."""
    frame = np.array(size, np.float32)
    return images / (images / frame).max(axis=1, keepdims=True) if letter_box else frame


def _usual_aspect(images: Sizes, own: float) -> float:
    """Return the images' aspect ratio if most agree on one, and else the network's own."""
    aspects = np.log(images[:, 0] / images[:, 1])
    usual = float(np.median(aspects))
    agree = (abs(aspects - usual) < abs(aspects - math.log(own))).mean() >= 0.8
    return math.exp(usual) if agree and abs(usual - math.log(own)) > math.log(_SQUEEZE) else own


def _rounded(side: float) -> int:
    return max(round(side / _STEP), 2) * _STEP
