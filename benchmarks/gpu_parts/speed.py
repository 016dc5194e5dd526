"""The table of `benchmarks.gpu`: ours against torch at equal precision, checked before timing."""

from __future__ import annotations

import functools
import statistics
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmarks.gpu_parts.setting import Setting
from benchmarks.harness.inference_models import random_network
from benchmarks.harness.turns import contender, take_turns, time_calls
from benchmarks.peers.plain_torch import plain_forward
from darknetpy.data.stream import Batch
from darknetpy.infer.predict import Predictor
from darknetpy.model.network import Network
from darknetpy.model.spec import read_spec
from darknetpy.ops import batch_norm as ops
from darknetpy.ops.activations import FUSED_ACTIVATIONS
from darknetpy.ops.runtime import native
from darknetpy.ops.runtime.precision import activation_type, cudnn_settings
from darknetpy.paths import shipped
from darknetpy.training.clock import Clock
from darknetpy.training.parallel.replicas import RankInfo, Replicas
from darknetpy.training.parallel.sync import WeightAveraging
from darknetpy.training.step.flat import FlatWeights
from darknetpy.training.step.optimiser import Optimiser
from darknetpy.training.step.precision import Precision
from darknetpy.training.step.step import Step

TRAINING_SPEED, TRAINING_MEMORY, DETECTION_SPEED, BANDWIDTH = 1.5, 0.65, 3.0, 0.7
# Of an output's norm, after a hundred layers with random weights.
ROUNDING = {"fp32": 1e-3, "tf32": 0.05, "fp16": 0.05, "bf16": 0.3}
CANDIDATES = 50  # scores above the threshold, as in a busy photo


def _require_equal(name: str, found: Any, expected: Any, precision: str) -> None:
    gap = np.linalg.norm(found - expected) / np.linalg.norm(expected)
    if not gap <= ROUNDING[precision]:
        raise SystemExit(f"{name} differs from eager torch by {gap:.2g} of the norm")


def _flat(outputs: list[Tensor]) -> np.ndarray:
    return torch.cat([x.detach().float().flatten() for x in outputs]).cpu().numpy()


def batch_norm(setting: Setting) -> bool:
    """Bytes that must move, over the time, as a share of what a plain copy moves."""
    rows, columns = setting.pick(32 * 208 * 208, 2000), 64
    x, gradient = torch.randn(2, rows, columns, device=setting.device).to(
        activation_type(setting.precision)
    )
    copy, ones = torch.empty_like(x), torch.ones(columns, device=x.device)

    def seconds(work: Callable[[], object]) -> float:
        def many() -> None:
            for _ in range(20):
                work()
            setting.wait()

        many()
        return statistics.median(time_calls(many, setting.pick(0.5, 0.01)))

    copying, met = 2 / seconds(lambda: copy.copy_(x)), True
    for activation in ("leaky", "mish"):
        norm = (*ops.channel_moments(x), ones, ones, FUSED_ACTIVATIONS.index(activation))
        sums = ops.normalise_backward_sums(gradient, x, *norm)
        for op, passes, arguments in (
            (ops.channel_moments, 1, (x,)),
            (ops.normalise_activate, 2, (x, *norm)),
            (ops.normalise_backward_sums, 2, (gradient, x, *norm)),
            (ops.normalise_backward_input, 3, (gradient, x, *norm, sums, 1 / rows)),
        ):
            results = _flat([op(*arguments)[:4096]]), _flat([op.twin(*arguments)[:4096]])
            _require_equal(op.name, *results, "fp32" if x.dtype == torch.float32 else "fp16")
            share = passes / seconds(functools.partial(op, *arguments)) / copying
            finding = f"{op.name}, {activation}: {share:.0%} of a copy, target {BANDWIDTH:.0%}"
            met &= setting.judge(finding, share >= BANDWIDTH)
    return met


def detection(model: str, setting: Setting) -> bool:
    """From an 8-bit image in host memory to boxes in host memory, one image at a time."""
    side, precision = setting.pick(416, 64), setting.precision
    network = random_network(shipped("cfg") / f"{model}.cfg", side, setting.folder)
    network.to(setting.device).inference_precision = precision
    ours, eager = Predictor(network), Predictor(network)
    dtype = activation_type(precision)

    def eager_plan(images: Tensor) -> list[Tensor]:
        with cudnn_settings(precision, search=True):
            return plain_forward(cast, images.to(dtype))

    cast = Network(network.spec).to(setting.device).eval().requires_grad_(False)
    cast.load_state_dict(network.state_dict())
    cast.to(dtype)
    eager.plan, eager.replayer.enabled = eager_plan, False
    image = np.random.default_rng(0).integers(256, size=(side, side, 3), dtype=np.uint8)
    fitted = [ours.fit(image)]
    _require_equal("ours", *(_flat(one.forward(fitted)) for one in (ours, eager)), precision)
    scores = ours.decode(ours.forward(fitted), fitted, 0.0)[..., 5:].flatten()
    threshold = float(scores.topk(CANDIDATES).values[-1]) - 1e-6

    def detect(predictor: Predictor, twins: bool = False) -> int:
        with native.twins_only() if twins else nullcontext():
            return len(predictor([image], threshold)[0].boxes)

    ways = {
        "darknetpy": functools.partial(detect, ours),
        "eager torch": functools.partial(detect, eager, twins=True),
        "eager network, our NMS": functools.partial(detect, eager),
    }
    boxes = {name: [way() for _ in range(5)][-1] for name, way in ways.items()}
    timers = {name: functools.partial(time_calls, way) for name, way in ways.items()}
    seconds = take_turns(timers, *setting.pick((5, 1.0), (1, 0.01)))
    for name, each in seconds.items():
        print(f"{model} {precision} {name:24s} {1000 * each:7.2f} ms, {boxes[name]} boxes")
    ratio = seconds["eager torch"] / seconds["darknetpy"]
    finding = f"{ratio:.1f} times eager's speed, target {DETECTION_SPEED:g}"
    return setting.judge(finding, ratio >= DETECTION_SPEED)


def _trainer(name: str, model: str, images: int, setting: Setting) -> Callable[[], Any]:
    """One step, which returns the outputs from before the first and the peak of memory."""
    side, device = setting.pick(416, 64), setting.device
    keys = {"batch": images, "subdivisions": 1, "width": side, "height": side}
    spec = read_spec(shipped("cfg") / f"{model}.cfg", {k: str(v) for k, v in keys.items()})
    torch.manual_seed(0)
    network = Network(spec).to(device).train()
    truths = torch.rand(images, 8, 5) * 0.5 + 0.1
    pixels = torch.randint(256, (images, side, side, 3), dtype=torch.uint8)
    batch, precision = Batch(pixels.to(device), truths.to(device)), setting.precision
    arithmetic = Precision(precision, device, one_size=True)

    forward: Callable[..., list[Tensor]] = Network.forward if name == "darknetpy" else plain_forward
    if name == "torch.compile":
        forward = torch.compile(plain_forward, backend=setting.pick("inductor", "eager"))

    def outputs() -> list[Tensor]:
        with arithmetic.both_passes(), arithmetic.forward_pass():
            return forward(network, batch.images.permute(0, 3, 1, 2) / 255)

    first = _flat([x[:1] for x in outputs()])
    # At a rate of 0 every step does the same work.
    if name == "darknetpy":
        optimiser, net = Optimiser(FlatWeights(network), spec.net), spec.net
        ours = Step(
            network, optimiser, WeightAveraging(Replicas(RankInfo())), net, 0, precision=arithmetic
        )
        step: Callable[[], object] = functools.partial(ours, batch, Clock(0, images, 10), 0.0)
    else:
        sgd = torch.optim.SGD(network.parameters(), 0, 0.9, weight_decay=5e-4, fused=True)

        def step() -> None:
            heads = outputs()
            with arithmetic.both_passes():
                torch.autograd.backward(heads, [x.detach() * 1e-3 for x in heads])
            sgd.step()
            sgd.zero_grad()

    step()  # cuDNN's search tries whatever memory is free
    setting.forget_peak()
    for _ in range(4):
        step()
    peak = setting.peak_mib()

    def timed() -> tuple[np.ndarray, float]:
        step()
        setting.wait()
        return first, peak

    return timed


def training(model: str, images: int, setting: Setting) -> bool:
    """A step on a batch that is on the card already. Ours has the loss too; torch's has none."""
    native.prepare(setting.device)
    images, results, timers = setting.pick(images, 4), {}, {}
    with ExitStack() as stack:
        for name in ("eager torch", "darknetpy", "torch.compile"):
            made = contender(_trainer, name, model, images, setting)
            results[name], timers[name] = stack.enter_context(made)
            _require_equal(name, results[name][0], results["eager torch"][0], setting.precision)
        seconds = take_turns(timers, *setting.pick((3, 2.0), (1, 0.01)))
    for name, each in seconds.items():
        figures = f"{images / each:7.0f} images/s, {results[name][1]:6.0f} MiB"
        print(f"{model} {setting.precision} batch {images} {name:14s} {figures}")
    eager, compiled = (seconds[n] / seconds["darknetpy"] for n in ("eager torch", "torch.compile"))
    memory = results["darknetpy"][1] / results["eager torch"][1]
    verdicts = {
        f"{eager:.2f} times eager's speed, target {TRAINING_SPEED}": eager >= TRAINING_SPEED,
        f"{compiled:.2f} times torch.compile's speed, target 1": compiled > 1,
        f"{memory:.2f} of eager's memory, target {TRAINING_MEMORY}": memory <= TRAINING_MEMORY,
    }
    return all([setting.judge(finding, met) for finding, met in verdicts.items()])  # noqa: C419
