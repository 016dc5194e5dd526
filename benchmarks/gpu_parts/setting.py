"""What the parts of `benchmarks.gpu` share, and all that differs when it runs without a GPU."""

from __future__ import annotations

import resource
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import torch

from benchmarks.harness import runs
from darknetpy.ops.runtime.precision import settle_precision

Size = TypeVar("Size")


@dataclass(frozen=True)
class Setting:
    device_name: str
    wanted_precision: str | None
    folder: Path  # empty at the start of each part

    @property
    def device(self) -> torch.device:
        return torch.device(self.device_name)

    @property
    def real(self) -> bool:
        return self.device.type == "cuda"

    @property
    def precision(self) -> str:
        return settle_precision(self.wanted_precision, self.device, default="tf32")

    def pick(self, real: Size, trial: Size) -> Size:
        return real if self.real else trial

    def gpus(self, *cards: int) -> str:
        return ",".join(self.pick(str(card), "cpu") for card in cards)

    def wait(self) -> None:
        if self.real:
            torch.cuda.synchronize()

    def forget_peak(self) -> None:
        if self.real:
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()

    def peak_mib(self) -> float:
        """What torch holds, and not only what is in use, so that a graph's memory counts."""
        if self.real:
            return torch.cuda.max_memory_reserved() / 2**20
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10

    def judge(self, finding: str, met: bool) -> bool:
        print(f"{finding}: {self.pick(runs.verdict(met), 'not judged')}", flush=True)
        return met or not self.real
