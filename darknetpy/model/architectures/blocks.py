"""The patterns that the models are made of. Each returns the index of its last layer."""

from __future__ import annotations

from collections.abc import Callable

from darknetpy.model.architectures.builder import Builder


def alternate(net: Builder, narrow: int, count: int, wide: int = 0, first: int = 1) -> int:
    """Convolutions that are in turn narrow 1x1 and wide 3x3, the first of size `first`."""
    for step in range(count):
        if (step % 2 == 0) == (first == 1):
            net.conv(narrow, 1)
        else:
            net.conv(wide or 2 * narrow, 3)
    return net.last


def residual(net: Builder, narrow: int, wide: int, repeats: int) -> int:
    for _ in range(repeats):
        alternate(net, narrow, 2, wide)
        net.add("shortcut", None, **{"from": -3}, activation="linear")
    return net.last


def csp(
    net: Builder, half: int, body: Callable[[], int], filters: int, bypass_first: bool = False
) -> int:
    """A cross-stage partial block: one half goes through `body`, and the other around it."""
    start = net.last
    bypass = net.conv(half, 1)
    net.conv(half, 1, source=start)
    net.route(*((bypass, body()) if bypass_first else (body(), bypass)))
    return net.conv(filters, 1)


def tiny_csp(net: Builder, filters: int) -> int:
    """Doubles the channels. The layer before its last is what the necks read."""
    whole = net.conv(filters, 3)
    net.route(whole, groups=2, group_id=1)
    first = net.conv(filters // 2, 3)
    net.route(net.conv(filters // 2, 3), first)
    return net.route(whole, net.conv(filters, 1))


def spp(net: Builder) -> int:
    """Spatial pyramid pooling."""
    start = net.last
    pools = [net.maxpool(size, 1, source=start) for size in (5, 9, 13)]
    return net.route(*reversed(pools), start)


def elan(net: Builder, half: int) -> int:
    """An efficient layer aggregation block, which joins every step of a chain."""
    start = net.last
    net.route(
        net.conv(half, 1), net.conv(half, 1, source=start), net.conv(half, 3), net.conv(half, 3)
    )
    return net.conv(2 * half, 1)


def enlarge(net: Builder, filters: int, source: int | None = None) -> int:
    net.conv(filters, 1, source=source)
    return net.add("upsample", stride=2)


def join_finer(net: Builder, filters: int, finer: int) -> int:
    """A step up a path aggregation network."""
    enlarged = enlarge(net, filters)
    return net.route(net.conv(filters, 1, source=finer), enlarged)


def join_coarser(net: Builder, filters: int, source: int, coarser: int) -> int:
    """A step down a path aggregation network."""
    return net.route(net.conv(filters, 3, 2, source), coarser)
