"""Which ranks this launcher starts: one for each of `-gpus`, or the one that torchrun asks for."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from darknetpy import values
from darknetpy.errors import DarknetError


@dataclass(frozen=True)
class RankInfo:
    """One process's place in a run."""

    rank: int = 0
    count: int = 1
    local_rank: int = 0
    local_count: int = 1  # of those, on this machine
    device: str | None = None
    store: str | None = None  # the file through which local ranks meet; torchrun has its own way


def under_torchrun() -> bool:
    """Whether another program starts each rank. Platforms also preset these for a lone process."""
    return {"RANK", "MASTER_ADDR"} <= set(os.environ) and _variable("WORLD_SIZE", 1) > 1


def local_ranks(gpus: list[str], store: str) -> list[RankInfo]:
    devices: Sequence[str | None] = gpus or (None,)
    count = len(devices)
    return [RankInfo(rank, count, rank, count, name, store) for rank, name in enumerate(devices)]


def torchrun_ranks(gpus: list[str]) -> list[RankInfo]:
    """Return the rank that the environment describes, or this machine's if it describes a machine.

    Kubeflow and SageMaker start one process on each machine, and set no LOCAL_RANK.
    """
    local = len(gpus)
    if local < 2 or os.environ.get("LOCAL_RANK") or os.environ.get("LOCAL_WORLD_SIZE"):
        return [_described_rank(gpus)]
    machine = _described_rank([])
    return [
        RankInfo(machine.rank * local + index, machine.count * local, index, local, device)
        for index, device in enumerate(gpus)
    ]


def _described_rank(gpus: list[str]) -> RankInfo:
    rank, count = _variable("RANK", 0), _variable("WORLD_SIZE", 1)
    local_rank = _variable("LOCAL_RANK", 0)
    # Scripts that start the ranks by hand often leave this one out.
    local_count = _variable("LOCAL_WORLD_SIZE", max(len(gpus), local_rank + 1))
    if rank >= count or local_rank >= local_count or "MASTER_PORT" not in os.environ:
        raise DarknetError(
            "the environment does not describe a process of torchrun: set MASTER_PORT, RANK below "
            "WORLD_SIZE and LOCAL_RANK below LOCAL_WORLD_SIZE, or unset RANK to train without it"
        )
    gpus = gpus * local_count if gpus == ["cpu"] else gpus
    if gpus and len(gpus) != local_count:
        raise DarknetError(
            f"-gpus names {len(gpus)} devices, but torchrun starts {local_count} processes on "
            f"this machine: name one for each, or pass --nproc-per-node {len(gpus)} to torchrun"
        )
    return RankInfo(rank, count, local_rank, local_count, gpus[local_rank] if gpus else None)


def is_restart() -> bool:
    """Whether torchrun or SLURM has started this job before."""
    return bool(_variable("TORCHELASTIC_RESTART_COUNT", 0) or _variable("SLURM_RESTART_COUNT", 0))


def job_name() -> str | None:
    """Return a name that the restarts of a job share, if a scheduler gives one."""
    name = os.environ.get("SLURM_JOB_ID") or os.environ.get("TORCHELASTIC_RUN_ID")
    if name != "none":
        return name
    # Without --rdzv-id, only the folder above attempt_N/RANK/error.json tells jobs apart.
    return next(iter(Path(os.environ.get("TORCHELASTIC_ERROR_FILE", "")).parts[-4:-3]), None)


def _variable(name: str, default: int) -> int:
    return values.checked(name, os.environ.get(name) or default, values.integer(0))
