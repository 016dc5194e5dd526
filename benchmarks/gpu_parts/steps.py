"""A training step of ours and one of plain torch, on a batch that is on the device already."""

from __future__ import annotations

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from benchmarks.peers.plain_torch import plain_forward
from darknetpy.data.stream import Batch
from darknetpy.model.module import NetworkModule
from darknetpy.model.spec import read_spec
from darknetpy.paths import shipped
from darknetpy.training.clock import Clock
from darknetpy.training.parallel.replicas import RankInfo, Replicas
from darknetpy.training.parallel.sync import WeightAveraging
from darknetpy.training.step.flat import FlatWeights
from darknetpy.training.step.muon import MuonOptimiser
from darknetpy.training.step.optimiser import Optimiser
from darknetpy.training.step.precision import Precision
from darknetpy.training.step.step import Step

Forward = Callable[[NetworkModule, Tensor], list[Tensor]]

TRUTHS = 8  # in each image


def make_network(model: str, images: int, side: int, device: torch.device) -> NetworkModule:
    """A shipped cfg, with the same initial weights every time."""
    keys = {"batch": images, "subdivisions": 1, "width": side, "height": side}
    spec = read_spec(shipped("cfg") / f"{model}.cfg", {k: str(v) for k, v in keys.items()})
    return NetworkModule(spec, generator=torch.Generator().manual_seed(0)).to(device).train()


def make_batch(images: int, side: int, device: torch.device) -> Batch:
    random = torch.Generator().manual_seed(0)
    pixels = torch.randint(256, (images, side, side, 3), dtype=torch.uint8, generator=random)
    truths = torch.rand(images, TRUTHS, 5, generator=random) * 0.5 + 0.1
    return Batch(pixels.to(device), truths.to(device))


def our_step(
    network: NetworkModule, precision: Precision, fast: bool = False
) -> tuple[Step, Callable[[Batch], object]]:
    """The Step, and a call of it at a rate of 0, so that every step does the same work."""
    net, alone = network.spec.net, WeightAveraging(Replicas(RankInfo()))
    flat = FlatWeights(network)
    optimiser = MuonOptimiser(flat, network.spec, 0, 1000) if fast else Optimiser(flat, net)
    step = Step(network, optimiser, alone, net, 0, precision=precision)
    return step, functools.partial(step, before=Clock(0, net.batch, 10), rate=0.0)


def torch_step(
    network: NetworkModule, precision: Precision, forward: Forward = plain_forward
) -> Callable[[Batch], object]:
    """Both passes and torch's fused SGD. It has no loss: each head's output is its own gradient."""
    parameters = list(network.parameters())
    momenta = [torch.zeros_like(parameter) for parameter in parameters]
    rule = {"weight_decay": 5e-4, "momentum": 0.9, "lr": 0.0, "dampening": 0.0}
    switches = {"nesterov": False, "maximize": False, "is_first_step": False}

    def step(batch: Batch) -> None:
        with precision.both_passes():
            with precision.forward_pass():
                heads = forward(network, batch.images.permute(0, 3, 1, 2) / 255)
            gradients = torch.autograd.grad(heads, parameters, [x.detach() for x in heads])
        # The kernel behind SGD(fused=True), which refuses tensors that have no values.
        laid_out = [
            one if one.stride() == like.stride() else torch.empty_like(like).copy_(one)
            for one, like in zip(gradients, parameters, strict=True)
        ]
        with torch.no_grad():
            torch._fused_sgd_(parameters, laid_out, momenta, **rule, **switches)  # type: ignore[call-overload]

    return step
