"""The lines of the plan that a run shows before its first step."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import timedelta

import torch

from darknetpy.formats.printable import counted
from darknetpy.formats.training_state import Record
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


def step(sync: SyncMode, split: BatchSplit, clock: Clock, images: int, timed: bool) -> str:
    net = split.net
    count, end = f"{clock.steps_left} of ", f", up to iteration {clock.max_batches}"
    line = (
        f"Steps: {'' if timed else count}{clock.batches_per_step * clock.batch} images per step "
        f"({counted(clock.batches_per_step, 'iteration')} of batch={net.batch}, "
        f"subdivisions={net.subdivisions}) from a list of {images}{'' if timed else end}"
    )
    return line if split.replicas == 1 else f"{line}; {sync.describe(split)}"


def length(record: Record, clock: Clock, patience: int | None) -> Iterator[str]:
    if record.time_limit:
        left = timedelta(seconds=round(max(record.time_limit - record.seconds_spent, 0)))
        yield (
            f"Time: {left} left. The schedule above is for {clock.max_batches} iterations, and is "
            "stretched or shrunk to those that fit"
        )
    elif record.epochs:
        yield f"Epochs: {record.epochs:g}, to which the schedule is fitted"
    if patience:
        yield f"The run ends early after {counted(patience, 'score')} in a row with no gain"


def saves(checkpoints: Checkpoints, clock: Clock, timed: bool) -> str:
    kinds = [
        f"{name} every {due.every} iterations (first at {first})"
        for name, due in (("_last", checkpoints.last), ("numbered", checkpoints.numbered))
        if (first := due.next_after(clock.iteration)) <= clock.max_batches or timed
    ]
    return f"Saves: {', '.join([*kinds, '_final at the end'])}, in {checkpoints.backup.folder}"


def scores(scoring: Scoring, clock: Clock, device: str | None) -> Iterator[str]:
    if scoring.due:
        place = f", on device {device} while training goes on" if device else ""
        yield (
            f"First {scoring.task.score_name} at iteration {scoring.next_due(clock)}, then every "
            f"{scoring.due.every} and at the end, on {counted(scoring.images, 'image')}{place}"
        )
