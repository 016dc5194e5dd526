"""The lines of the plan that a run shows before its first step."""

from __future__ import annotations

import torch

from darknetpy.formats.printable import counted
from darknetpy.training.checkpoints import Checkpoints
from darknetpy.training.clock import Clock
from darknetpy.training.parallel.batch_split import BatchSplit
from darknetpy.training.parallel.replicas import Replicas
from darknetpy.training.parallel.sync import SyncMode
from darknetpy.training.scoring import Scoring


def devices(replicas: Replicas, kernels: str, loader_threads: int) -> str:
    link = f" over {replicas.backend}, each" if replicas.count > 1 else ""
    return (
        f"Devices: {counted(replicas.count, 'replica')}{link} with {kernels}, "
        f"{counted(torch.get_num_threads(), 'thread')} "
        f"and {counted(loader_threads, 'loader thread')}"
    )


def step(sync: SyncMode, split: BatchSplit, clock: Clock, images: int) -> str:
    net = split.net
    line = (
        f"Steps: {clock.steps_left} of {clock.batches_per_step * clock.batch} images per step "
        f"({counted(clock.batches_per_step, 'iteration')} of batch={net.batch}, "
        f"subdivisions={net.subdivisions}) from a list of {images}, "
        f"up to iteration {clock.max_batches}"
    )
    return line if split.replicas == 1 else f"{line}; {sync.describe(split)}"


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
        f"{scoring.due.every} and at the end, on {counted(task.validation_images, 'image')}{place}"
    )
