"""Estimates how long a training run takes on this machine, in well under a second on a CPU."""

from __future__ import annotations

import time
from collections.abc import Callable

import numpy as np

from darknetpy.layers.convolutional import Convolutional
from darknetpy.machine import compute_threads
from darknetpy.model.devices import Device
from darknetpy.model.spec import NetworkSpec

_PASSES = 3  # A step costs the forward pass, and as much again for each of two gradients.
# On a CPU a step takes as long as a matrix product would for this share of the convolutions'
# operations, plus this many for each value of each layer. Fitted to yolov4-tiny and Yolo-Fastest.
_CONVOLUTION_COST, _VALUE_COST = 0.5, 850
_SIDE = 640  # Of the matrices that are timed.
_BESIDE_CONVOLUTIONS = 1.5  # On a GPU: a guess at the step's time over that of its convolutions.
_GPU_IMAGES = 4
_LOADED_A_SECOND = 2000  # Cached images with mosaic, by each core.


def training_seconds(spec: NetworkSpec, device: Device) -> float:
    images = spec.net.schedule.max_batches * spec.net.batch
    if device.type == "cpu":
        return images * cpu_operations(spec) / product_speed()
    loading = 1 / (_LOADED_A_SECOND * compute_threads())
    return images * max(_BESIDE_CONVOLUTIONS * convolution_seconds(spec, str(device)), loading)


def cpu_operations(spec: NetworkSpec) -> float:
    """Return the operations of a matrix product that takes as long as training on one image."""
    flops = sum(layer.flops() for layer in spec.layers)
    values = sum(layer.shape.values for layer in spec.layers)
    return _CONVOLUTION_COST * _PASSES * flops + _VALUE_COST * values


def product_speed() -> float:
    """Return the operations a second of a float32 matrix product, which needs no build."""
    matrix = np.ones((_SIDE, _SIDE), np.float32)
    return 2 * _SIDE**3 / _shortest(lambda: matrix @ matrix, 10)


def convolution_seconds(spec: NetworkSpec, device: str) -> float:
    """Return the time that torch takes for one image's convolutions, forward and backward."""
    import torch

    def seconds(
        inputs: tuple[int, ...], filters: int, size: int, stride: int, groups: int
    ) -> float:
        images = torch.ones(_GPU_IMAGES, *inputs, device=device, requires_grad=True)
        shape = filters, inputs[0] // groups, size, size
        weights = torch.ones(shape, device=device, requires_grad=True)

        def step() -> float:
            outputs = torch.conv2d(images, weights, None, stride, size // 2, 1, groups)
            gradients = torch.autograd.grad(outputs, (images, weights), outputs)
            return float(gradients[1].flatten()[0])  # Reading a value waits for the device.

        return _shortest(step, 3) / _GPU_IMAGES

    shapes = [
        (tuple(x.inputs[0]), x.shape.channels, x.size, x.inputs[0].width // x.shape.width, x.groups)
        for x in spec.layers
        if isinstance(x, Convolutional)
    ]
    return sum(shapes.count(x) * seconds(x[0], x[1], x[2], max(x[3], 1), x[4]) for x in set(shapes))


def _shortest(work: Callable[[], object], runs: int) -> float:
    times = []
    for _ in range(runs):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times)


def in_words(seconds: float) -> str:
    for unit, length, most in (("minute", 60, 90), ("hour", 3600, 48), ("day", 86_400, np.inf)):
        if (amount := seconds / length) < most:
            rounded = 5 * round(amount / 5) if amount > 20 else max(round(amount), 1)
            return f"{rounded:,} {unit}{'s' * (rounded > 1)}"
    raise ValueError(seconds)
