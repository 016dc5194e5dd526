"""The upright box around each kind of shape, from numbers as annotations hold them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from darknetpy.formats.printable import excerpt

Corners = tuple[float, float, float, float]  # left, top, right, bottom

_FARTHEST = 1e9  # In pixels. It keeps infinity and NaN out, too.


def number(written: object) -> float:
    """Return a coordinate. Raise TypeError if it is missing, and ValueError if it is no number."""
    if not isinstance(written, (float, int, str)):
        raise TypeError
    try:
        value = float(written.replace(",", ".") if isinstance(written, str) else written)
    except (OverflowError, ValueError):
        value = math.nan
    if not abs(value) < _FARTHEST:
        raise ValueError(f"'{excerpt(str(written))}' is not a number of pixels")
    return value


def around(points: Iterable[Sequence[object]]) -> Corners:
    """Return the box around (x, y) points, in whatever order they come."""
    points = list(points)
    if not points or any(isinstance(point, str) or len(point) != 2 for point in points):
        raise TypeError
    xs, ys = ([number(point[axis]) for point in points] for axis in (0, 1))
    return min(xs), min(ys), max(xs), max(ys)


def from_corner(left: float, top: float, width: float, height: float) -> Corners:
    """The size is negative if the box was dragged from another corner."""
    return around([(left, top), (left + width, top + height)])


def centred(x: float, y: float, half_width: float, half_height: float) -> Corners:
    return x - half_width, y - half_height, x + half_width, y + half_height


def turned(box: Corners, degrees: float, ellipse: bool = False) -> Corners:
    """Return the box around a rectangle, or the ellipse in it, turned about its centre."""
    if not degrees:
        return box
    left, top, right, bottom = box
    across, down = (right - left) / 2, (bottom - top) / 2
    cos, sin = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    reach = math.hypot if ellipse else float.__add__
    half_sides = reach(across * cos, down * sin), reach(across * sin, down * cos)
    return centred(left + across, top + down, *half_sides)
