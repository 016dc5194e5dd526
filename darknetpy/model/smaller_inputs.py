"""The smaller input sizes at which a network can run."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress

from darknetpy.errors import DarknetError
from darknetpy.model.spec import NetworkSpec


def smaller_inputs(spec: NetworkSpec, aspect: float) -> Iterator[NetworkSpec]:
    """Yield the network at sizes near this ratio of width to height, from the largest area down.

    Both sides are multiples of its stride, and the area is less than the cfg's.
    """
    _, height, width = spec.net.shape
    stride = max(math.ceil(width / head.inputs[0].width) for head in spec.heads)
    cells, sizes = width * height / stride**2, set()
    for count in range(1, math.ceil(math.sqrt(cells * max(aspect, 1 / aspect))) + 1):
        sizes |= {(count, round(count / aspect)), (round(count * aspect), count)}
        if aspect == 1:  # squares alone lie too far apart
            sizes.add((count + 1, count))
    for across, down in sorted(sizes, key=lambda size: (-math.prod(size), size)):
        if 0 < across * down < cells:
            with suppress(DarknetError):
                yield spec.resized(across * stride, down * stride)
