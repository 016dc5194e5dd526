"""Checks what only the CPU has against plain torch: its convolutions for training, and its plan."""

from __future__ import annotations

import math
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from darknetpy.formats.calibration import Calibration, Int8Layer
from darknetpy.infer.backends.cpu import CpuBackend
from darknetpy.infer.backends.plain_torch import TensorPlan
from darknetpy.infer.backends.stages import Plan
from darknetpy.infer.graph import Graph, lower
from darknetpy.infer.passes import optimise
from darknetpy.infer.quantise import quantise
from darknetpy.layers.base import Array
from darknetpy.model.model import Model
from darknetpy.model.spec import NetworkSpec, read_spec
from darknetpy.ops.convolution import conv_bias_activate
from darknetpy.ops.host import Floats
from darknetpy.ops.runtime import native
from darknetpy.ops.support import Geometry
from darknetpy.paths import shipped

TIMED_NETWORK = "yolov4-tiny"

_TOLERANCE = 1e-4  # of a result's largest value
# Channels, filters, size, stride, groups and side: direct, 1x1, each form of Winograd, and groups.
_CONVOLUTIONS = (
    (3, 21, 3, 2, 1, 19),
    (37, 50, 1, 1, 1, 11),
    (32, 32, 3, 1, 1, 45),
    (144, 80, 3, 1, 1, 13),
    (64, 64, 3, 2, 1, 60),
    (21, 21, 3, 2, 21, 17),
    (40, 40, 5, 1, 40, 12),
    (32, 48, 3, 1, 4, 10),
)
# An input's channels and side, and the layers. In int8 a value may round to another level than in
# torch, and each further convolution would spread that; so these are short.
_NETWORKS = (
    (
        3,
        37,
        "conv filters=21 size=3 stride=2 activation=mish | conv filters=255 activation=logistic",
    ),
    (160, 20, "conv filters=168 size=3 activation=leaky | conv filters=9 activation=linear"),
    (32, 45, "conv filters=32 size=3 activation=swish | conv filters=32 | shortcut from=0"),
    (21, 17, "conv filters=21 groups=21 size=3 stride=2 | conv filters=21 groups=21 size=5"),
    (8, 14, "conv filters=85 | maxpool size=2 stride=2 | upsample | route layers=0,2 | conv"),
)


def checks() -> Iterator[tuple[str, Callable[[], str]]]:
    """Yield a name and a check for each part that this CPU has. A check returns what is wrong."""
    backend = CpuBackend()
    if backend.library:
        yield "training convolutions", _check_convolutions
        yield "plan in float32", partial(_check_plan, int8=False)
    if backend.library and backend.has_int8:
        yield f"plan in int8, {backend.library.int8_kernels()}", partial(_check_plan, int8=True)


def forward_times() -> dict[str, float]:
    """Return the least seconds of TIMED_NETWORK's forward pass, in the plan and in plain torch."""
    graph = _random_graph(read_spec(shipped("cfg") / f"{TIMED_NETWORK}.cfg"))
    images, backend = _images(graph, 1), CpuBackend()
    passes = {"float32": partial(Plan(graph, [backend]), images.numpy())}
    if backend.has_int8:
        passes["int8"] = partial(Plan(_in_int8(graph), [backend]), images.numpy())
    passes["torch"] = partial(native.references_only()(TensorPlan(graph)), images)
    return {name: min(_seconds(run) for _ in range(4)) for name, run in passes.items()}


def _seconds(run: Callable[[], object]) -> float:
    began = time.perf_counter()
    run()
    return time.perf_counter() - began


def _check_convolutions() -> str:
    for case in _CONVOLUTIONS:
        found = _with_gradients(*case)
        with native.references_only():
            expected = _with_gradients(*case)
        for name, ours in found.items():
            if share := _share_wrong(ours, expected[name]):
                return f"{case}: {share:.1%} of {name} is wrong"
    return ""


@torch.enable_grad()
def _with_gradients(
    channels: int, filters: int, size: int, stride: int, groups: int, side: int
) -> dict[str, Tensor]:
    generator = torch.Generator().manual_seed(0)
    x, weight, bias = (
        torch.randn(shape, generator=generator).requires_grad_()
        for shape in ((2, channels, side, side), (filters, channels // groups, size, size), filters)
    )
    geometry = Geometry((stride, stride), size // 2, 1, groups)
    y = conv_bias_activate(x, weight, geometry, bias, "linear")
    of_x, of_weight = torch.autograd.grad(y, (x, weight), torch.randn(y.shape, generator=generator))
    return {
        "the result": y.detach(),
        "the input's gradient": of_x,
        "the weights' gradient": of_weight,
    }


def _check_plan(int8: bool) -> str:
    for channels, side, layers in _NETWORKS:
        graph = _random_graph(_spec_of(channels, side, layers))
        graph = _in_int8(graph) if int8 else graph
        images = _images(graph, 3)
        (found,) = map(torch.as_tensor, Plan(graph, [CpuBackend()])(images.numpy()))
        with native.references_only():
            (expected,) = map(torch.as_tensor, TensorPlan(graph)(images))
        share = _share_wrong(found, expected)
        if share > (0.02 if int8 else 0) or _share_wrong(found, expected, 0.02):
            return f"{layers}: {share:.1%} of the results are wrong"
    return ""


def _share_wrong(found: Tensor, expected: Tensor, tolerance: float = _TOLERANCE) -> float:
    near = (found - expected).abs() <= tolerance * expected.abs().max()  # which NaN is not
    return int((~near).sum()) / near.numel()


def _spec_of(channels: int, side: int, layers: str) -> NetworkSpec:
    lines = ["[net]", f"channels={channels}", f"width={side}", f"height={side}"]
    for name, *keys in map(str.split, layers.split("|")):
        lines += [f"[{name}]", *keys, *["pad=1"] * (name == "conv")]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "selftest.cfg").write_text("\n".join(lines))
        return read_spec(Path(folder, "selftest.cfg"))


def _random_graph(spec: NetworkSpec) -> Graph:
    """With weights under which values neither die out nor grow."""
    rng = np.random.default_rng(0)

    def values(array: Array) -> Floats:
        uniform = rng.random(array.shape, np.float32)
        if array.role == "weight":
            return (uniform - 0.5) * math.sqrt(20 / math.prod(array.shape[1:]))
        return uniform + 0.5 if array.name in ("scale", "rolling_variance") else uniform - 0.5

    arrays = tuple({array.name: values(array) for array in layer.arrays()} for layer in spec.layers)
    return optimise(lower(Model(spec, arrays)))


def _in_int8(graph: Graph) -> Graph:
    layers = dict.fromkeys(range(len(graph.spec.layers)), Int8Layer(-0.5, 3.0))
    return quantise(graph, Calibration("", layers))


def _images(graph: Graph, count: int) -> Tensor:
    return torch.rand(count, *graph.spec.net.shape, generator=torch.Generator().manual_seed(0))
