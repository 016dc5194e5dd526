"""The lines of the plan that a run shows before its first step."""

from __future__ import annotations

import torch

from darknetpy.layers.net import Net
from darknetpy.training.checkpoints import Checkpoints
from darknetpy.training.clock import Clock
from darknetpy.training.parallel.batch_split import BatchSplit
from darknetpy.training.parallel.replicas import Replicas
from darknetpy.training.scoring import Scoring

_FEW_STEPS = 2000


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def devices(replicas: Replicas, kernels: str, loader_threads: int) -> str:
    link = f" over {replicas.backend}, each" if replicas.count > 1 else ""
    return (
        f"Devices: {_count(replicas.count, 'replica')}{link} with {kernels}, "
        f"{_count(torch.get_num_threads(), 'thread')} and {_count(loader_threads, 'loader thread')}"
    )


def step(split: BatchSplit, clock: Clock, images: int) -> str:
    net = split.net
    line = (
        f"Steps: {clock.steps_left} of {clock.stride * clock.batch} images per step "
        f"({_count(clock.stride, 'iteration')} of batch={net.batch}, "
        f"subdivisions={net.subdivisions}) from a list of {images}, "
        f"up to iteration {clock.max_batches}"
    )
    if split.replicas == 1:
        return line
    if not split.exact:
        return f"{line}; weights are averaged every {_count(clock.sync_every, 'step')}"
    detail = ", and each mini-batch is split" if split.splits_mini_batches else ""
    return f"{line}; gradients are summed every step{detail}"


def short_run_advice(split: BatchSplit, clock: Clock) -> list[str]:
    """Averaging replicas take fewer steps, and what a short run learns depends on their number."""
    steps = -(-clock.max_batches // clock.stride)
    if clock.stride == 1 or steps >= _FEW_STEPS:
        return []
    return [
        f"Note: with {split.replicas} replicas this run has only {steps} steps, and may learn "
        "less than on one device. -sync exact gives one device's result"
    ]


def rate(net: Net, scale: float) -> str:
    schedule = net.schedule
    scaled = f" ({schedule.learning_rate:g} x {scale:g})" if scale != 1 else ""
    return (
        f"Learning Rate: {schedule.learning_rate * scale:g}{scaled}, Momentum: {net.momentum:g}, "
        f"Decay: {net.decay:g}, policy={schedule.policy}, burn_in={schedule.burn_in}"
    )


def saves(checkpoints: Checkpoints, clock: Clock) -> str:
    kinds = [
        f"{name} every {due.every} iterations (first at {due.next_after(clock.iteration)})"
        for name, due in (("_last", checkpoints.last), ("numbered", checkpoints.numbered))
        if due.crossed(clock.iteration, clock.max_batches)
    ]
    return f"Saves: {', '.join([*kinds, '_final at the end'])}, in {checkpoints.backup.folder}"


def scores(scoring: Scoring, device: str | None) -> str:
    task = scoring.task
    place = f", on device {device} while training goes on" if device else ""
    return (
        f"First {task.score_name} at iteration {scoring.next_iteration()}, then every "
        f"{scoring.due.every} and at the end, on {_count(task.validation_images, 'image')}{place}"
    )
