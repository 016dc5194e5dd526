"""The parts of `benchmarks gpu` that time training steps and kernels, beside torch's."""

from __future__ import annotations

import functools
import gc
import random
import statistics
import time
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch.autograd import DeviceType

from benchmarks.gpu_parts import steps
from benchmarks.gpu_parts.setting import Setting, Skipped, gap
from benchmarks.harness.turns import time_calls
from benchmarks.peers.plain_torch import plain_forward
from darknetpy.model.module import NetworkModule
from darknetpy.ops import batch_norm as ops
from darknetpy.ops.cuda import pooled_norm
from darknetpy.ops.runtime import native
from darknetpy.ops.runtime.precision import activation_type
from darknetpy.ops.support import FUSED_ACTIVATIONS
from darknetpy.training.step.precision import Precision

SPEED, MEMORY, SPEED_WITHOUT_KERNELS, BANDWIDTH = 1.5, 0.65, 0.95, 0.7
RANDOM_TIME, RANDOM_MEMORY = 1.1, 1.15  # with changing sizes, against steady ones
ERROR = 3.0  # times eager's, unless it is under these shares of the norm
OUTPUT_FLOOR, GRADIENT_FLOOR = 1e-4, 0.02  # a few values fall on the other side of leaky's kink
REFERENCE_ROUNDING = 0.01  # of the norm, in 16 bits too
EAGER, OURS, FAST, REFERENCES, COMPILED = (
    "eager torch", "darknetpy", "-recipe fast", "without nvcc", "torch.compile",
)  # fmt: skip


def _seconds(setting: Setting, work: Callable[[], object], calls: int = 10) -> float:
    """The time of a call among many, which the host queues without waiting."""
    calls = setting.pick(calls, 1)

    def many() -> None:
        for _ in range(calls):
            work()
        setting.wait()

    setting.wait()
    return statistics.median(time_calls(many, setting.pick(1.0, 0.01))) / calls


def batch_norm(setting: Setting) -> None:
    """Bytes that must move, over the time, as a share of what a plain copy moves."""
    width, columns = setting.pick(208, 20), 64
    rows, dtype = setting.pick(32, 4) * width * width, activation_type(setting.precision)
    x, gradient = torch.randn(2, rows, columns, device=setting.device).to(dtype)
    y, ones = torch.empty_like(x), torch.ones(columns, device=x.device)
    copying = 2 / _seconds(setting, lambda: y.copy_(x))
    norm, quarter = (*ops.channel_moments(x), ones, ones), slice(rows // 4)
    ending = torch.ones(2, columns, device=x.device), 1 / rows
    # A name, the op, how often it moves a matrix, its arguments, and the matrix that it fills.
    cases: list[tuple[str, Any, float, tuple[Any, ...], torch.Tensor | None]]
    cases = [("", ops.channel_moments, 1, (x,), None)]
    for name in ("leaky", "mish"):
        inputs = x, *norm, FUSED_ACTIVATIONS.index(name)
        cases += [
            (name, ops.normalise_into, 2, inputs, y),
            (name, ops.normalise_backward_sums, 2, (gradient, *inputs), None),
            (name, ops.normalise_backward_input, 3, (gradient, *inputs, *ending), y),
        ]
    pooled = gradient[quarter], None, x, *norm, width
    cases += [
        ("", pooled_norm.normalise_pool, 1.25, pooled[2:], y[quarter]),
        ("", pooled_norm.pooled_backward_sums, 1.25, pooled, None),
        ("", pooled_norm.pooled_backward_input, 2.25, (*pooled, *ending), y),
    ]
    for name, op, passes, arguments, out in cases:
        if out is None:
            found = gap(op(*arguments), op.reference(*arguments))
        else:
            op.reference(*arguments, expected := torch.empty_like(out))
            op(*(arguments := (*arguments, out)))
            found = gap(out, expected)
        share = passes / _seconds(setting, functools.partial(op, *arguments)) / copying
        label = f"{op.name} {name}".strip()
        setting.check(
            f"{label} differs from its reference by {found:.1e}", found <= REFERENCE_ROUNDING
        )
        finding = f"{label}: {share:.0%} of a copy, target {BANDWIDTH:.0%}"
        setting.judge(finding, share >= BANDWIDTH, share=share)


def _compare(model: str, setting: Setting) -> None:
    """Ours and eager torch in float32, each against float64.

    A deep random network makes much of mere rounding, so eager's own error sets the scale.
    """
    images, side = setting.pick((2, 416), (4, 64))
    network = steps.make_network(model, images, side, setting.device)
    strict, results = Precision("fp32", setting.device), []
    strict.searches = False
    pixels = strict.pixels(steps.make_batch(images, side, setting.device).images)
    for forward, dtype in (
        (NetworkModule.forward, torch.float32),
        (plain_forward, torch.float32),
        (plain_forward, torch.float64),
    ):
        with strict.both_passes():
            heads = forward(network.to(dtype), pixels.to(dtype))
            gradients = torch.autograd.grad(heads, list(network.parameters()), heads)
        results.append([torch.cat([x.flatten() for x in own]) for own in (heads, gradients)])
    floors = {"outputs": OUTPUT_FLOOR, "gradients": GRADIENT_FLOOR}
    for (what, floor), ours, eager, exact in zip(floors.items(), *results, strict=True):
        own, peers = gap(ours, exact), gap(eager, exact)
        most = max(ERROR * peers, floor)
        finding = f"the {what} differ from float64's by {own:.1e} and eager's by {peers:.1e}"
        setting.check(f"{finding}, at most {most:.1e}", own <= most, ours=own, eager=peers)


def _time_step(way: str, model: str, images: int, name: str, setting: Setting) -> list[float]:
    """The seconds of a step, and the peak of memory in MiB."""
    side, device = setting.pick(416, 64), setting.device
    network = steps.make_network(model, images, side, device)
    batch, precision = steps.make_batch(images, side, device), Precision(name, device, True)
    if way == EAGER:
        step = steps.torch_step(network, precision)
    elif way == COMPILED:
        forward = torch.compile(plain_forward, backend=setting.pick("inductor", "eager"))
        step = steps.torch_step(network, precision, forward)
    else:
        ours, step = steps.our_step(network, precision, fast=way == FAST)
    with native.references_only() if way == REFERENCES else nullcontext():
        step(batch)  # cuDNN's search tries whatever memory is free
        setting.forget_peak()
        for _ in range(setting.pick(4, 0)):
            step(batch)
        seconds = _seconds(setting, lambda: step(batch))
    if way == OURS:
        setting.judge("the step is replayed as a graph", ours.learner.graph_runner.replays > 0)
    return [seconds, setting.peak_mib()]


def training(model: str, images: int, setting: Setting, precision: str | None = None) -> None:
    """A step on a batch that is on the card already. Ours has the loss too; torch's has none."""
    native.prepare(setting.device)
    name, images = setting.settled(precision), setting.pick(images, 4)
    figures: dict[str, list[float]] = {}

    def measure(way: str) -> float:
        """Returns its speed over eager's."""
        gc.collect()
        seconds, mib = figures[way] = _time_step(way, model, images, name, setting)
        setting.note(
            f"{model} {name} batch {images}, {way}: {images / seconds:.0f} images/s, {mib:.0f} MiB",
            way=way,
            images_per_second=images / seconds,
            mib=mib,
        )
        return figures[EAGER][0] / seconds

    measure(EAGER)
    speed, memory = measure(OURS), figures[OURS][1] / figures[EAGER][1]
    setting.judge(f"{speed:.2f} times eager's speed, target {SPEED}", speed >= SPEED, ratio=speed)
    finding = f"{memory:.2f} of eager's memory, target {MEMORY}"
    setting.judge(finding, memory <= MEMORY, ratio=memory)
    if precision:  # the rest does not depend on it
        return
    _compare(model, setting)
    measure(FAST)
    extra = 1000 * (figures[FAST][0] - figures[OURS][0])
    setting.note(f"Muon's update adds {extra:.2f} ms to a step", milliseconds=extra)
    speed = measure(REFERENCES)
    finding = f"without nvcc, {speed:.2f} times eager's speed, target {SPEED_WITHOUT_KERNELS}"
    setting.judge(finding, speed >= SPEED_WITHOUT_KERNELS, ratio=speed)
    if setting.hurried:
        return
    try:
        measure(COMPILED)
    except Exception as error:  # it needs a host compiler and Triton
        setting.note(f"torch.compile failed: {error!r:.300}")
        return
    speed = figures[COMPILED][0] / figures[OURS][0]
    setting.judge(f"{speed:.2f} times torch.compile's speed, target 1", speed > 1, ratio=speed)


def profile(setting: Setting) -> None:
    """The kernels of a yolov4-tiny step, by their time on the card."""
    (images, side, count), device = setting.pick((64, 416, 5), (4, 64, 1)), setting.device
    native.prepare(device)
    network = steps.make_network("yolov4-tiny", images, side, device)
    ours, step = steps.our_step(network, Precision(setting.precision, device, one_size=True))
    ours.learner.graph_runner.enabled = False  # not every driver reports the kernels within a graph
    batch, kinds = steps.make_batch(images, side, device), torch.profiler.ProfilerActivity
    step(batch)
    setting.wait()
    with torch.profiler.profile(activities=[setting.pick(kinds.CUDA, kinds.CPU)]) as profiler:
        for _ in range(count):
            step(batch)
        setting.wait()
    kernels = [
        (
            setting.pick(kernel.self_device_time_total, kernel.self_cpu_time_total) / count / 1000,
            kernel,
        )
        for kernel in profiler.key_averages()
        if kernel.device_type == setting.pick(DeviceType.CUDA, DeviceType.CPU)
    ]
    if not (total := sum(milliseconds for milliseconds, _ in kernels)):
        raise Skipped("the profiler saw no kernels; this machine may not allow CUPTI")
    own = sum(milliseconds for milliseconds, kernel in kernels if "darknetpy" in kernel.key)
    finding = f"a step's kernels take {total:.2f} ms, of which ours take {own:.2f}"
    setting.note(finding, milliseconds=total, ours=own)
    for milliseconds, kernel in sorted(kernels, key=lambda pair: -pair[0])[: setting.pick(25, 5)]:
        calls = kernel.count // count
        finding = f"{milliseconds:7.3f} ms {calls:4d} x {kernel.key[:110]}"
        setting.note(finding, kernel=kernel.key, milliseconds=milliseconds, calls=calls)


def random_sizes(setting: Setting) -> None:
    """Steps of yolov4-tiny whose size changes every ten, as under random=1."""
    images, each, device = *setting.pick((64, 10), (2, 1)), setting.device
    sides = setting.pick(range(608, 319, -32), range(96, 63, -32))  # the largest first, as in a run
    native.prepare(device)
    network = steps.make_network("yolov4-tiny", images, sides[0], device)
    ours, step = steps.our_step(network, Precision(setting.precision, device))
    batches = {side: steps.make_batch(images, side, device) for side in sides}
    graph_runner, steady = ours.learner.graph_runner, {}

    def run(order: list[int]) -> float:
        began = time.perf_counter()
        for side in order:
            for _ in range(each):
                step(batches[side])
        setting.wait()
        return time.perf_counter() - began

    step(batches[sides[0]])  # cuDNN may search
    setting.forget_peak()
    for side in sides:
        run([side])
        steady[side] = run([side])
        if side == sides[0]:
            largest_alone = setting.peak_mib()
    order = random.Random(0).choices(sides, k=setting.pick(50, 3))
    setting.forget_peak()
    captures = graph_runner.captures
    slower = run(order) / sum(steady[side] for side in order)
    captures, memory = graph_runner.captures - captures, setting.peak_mib() / largest_alone
    finding = f"{len(order)} changes of size record {captures} graphs, and take {slower:.2f} times"
    finding += f" as long as steady sizes, at most {RANDOM_TIME}"
    met = slower <= RANDOM_TIME and graph_runner.graphs > 1
    setting.judge(finding, met, ratio=slower, captures=captures)
    finding = f"{graph_runner.graphs} graphs hold {memory:.2f} times the largest one's memory"
    setting.judge(f"{finding}, at most {RANDOM_MEMORY}", memory <= RANDOM_MEMORY, ratio=memory)
