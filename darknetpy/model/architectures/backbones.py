"""The backbones. Those that detectors share return their outputs, from fine to coarse."""

from __future__ import annotations

from functools import partial

from darknetpy.model.architectures.blocks import alternate, csp, residual, tiny_csp
from darknetpy.model.architectures.builder import Builder

_STAGES = ((128, 2), (256, 8), (512, 8), (1024, 4))  # channels and residual blocks


def tiny_darknet(net: Builder) -> list[int]:
    stages = []
    for filters in (16, 32, 64, 128, 256, 512):
        stages.append(net.conv(filters, 3))
        net.maxpool(2, 1 if filters == 512 else 2)
    return [*stages, net.conv(1024, 3)]


def darknet19(net: Builder) -> list[int]:
    stages = [net.conv(32, 3)]
    for filters, count in ((64, 1), (128, 3), (256, 3), (512, 5), (1024, 5)):
        net.maxpool()
        stages.append(alternate(net, filters // 2, count, first=3))
    return stages


def darknet53(net: Builder) -> list[int]:
    stages = [net.conv(32, 3)]
    for filters, repeats in ((64, 1), *_STAGES):
        net.conv(filters, 3, 2)
        stages.append(residual(net, filters // 2, filters, repeats))
    return stages


def csp_darknet53(net: Builder, split_first_stage: bool) -> list[int]:
    def body(narrow: int, wide: int, repeats: int) -> int:
        residual(net, narrow, wide, repeats)
        return net.conv(wide, 1)

    net.activation = "mish"
    net.conv(32, 3)
    net.conv(64, 3, 2)
    stages = [
        csp(net, 64, partial(body, 32, 64, 1), 64)
        if split_first_stage
        else residual(net, 32, 64, 1)
    ]
    for filters, repeats in _STAGES:
        half = filters // 2
        net.conv(filters, 3, 2)
        stages.append(csp(net, half, partial(body, half, half, repeats), filters))
    return stages


def tiny_csp_darknet(net: Builder) -> list[int]:
    net.conv(32, 3, 2)
    net.conv(64, 3, 2)
    stages = []
    for filters in (64, 128, 256):
        stages.append(tiny_csp(net, filters) - 1)
        net.maxpool()
    return [*stages, net.conv(512, 3)]
