"""The geometry that convolutions and pools share."""

from __future__ import annotations

from darknetpy.formats import limits
from darknetpy.formats.cfg import Section
from darknetpy.layers.base import Layer


def parse_stride(section: Section) -> tuple[int, int]:
    """The stride down and across."""
    both = section.integer("stride", 1, low=1, high=limits.MAX_SIDE)
    down = section.integer("stride_y", both, low=1, high=limits.MAX_SIDE)
    return down, section.integer("stride_x", both, low=1, high=limits.MAX_SIDE)


def slide(layer: Layer, reach: int, stride: tuple[int, int], padding: int) -> tuple[int, int]:
    """The positions of a window, down and across. `padding` is the total along an axis."""
    _, height, width = layer.inputs[0]
    if min(height, width) + padding < reach:
        raise layer.section.error(
            "size",
            f"a window of {reach} pixels does not fit this layer's input of {width}x{height}: "
            "raise the network's width and height, or pad the layer",
        )
    return (height + padding - reach) // stride[0] + 1, (width + padding - reach) // stride[1] + 1
