"""What the parts of `benchmarks gpu` share, and all that differs when it runs without a GPU."""

from __future__ import annotations

import resource
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch

from benchmarks.gpu_parts.report import Report
from benchmarks.harness import runs
from darknetpy.errors import DarknetError
from darknetpy.ops.runtime.precision import settle_precision

Size = TypeVar("Size")


class Skipped(Exception):
    """Why a part cannot run on this machine."""


def gap(found: torch.Tensor, expected: torch.Tensor) -> float:
    """The norm of the difference, over that of `expected`."""
    found, expected = found.detach().double(), expected.detach().double()
    return float((found - expected).norm() / expected.norm())


@dataclass(frozen=True)
class Setting:
    part: str
    device_name: str
    wanted_precision: str | None
    folder: Path  # empty at the start of each part
    report: Report
    hurried: bool = False  # leave out what takes minutes

    @property
    def device(self) -> torch.device:
        return torch.device(self.device_name)

    @property
    def real(self) -> bool:
        return self.device.type == "cuda"

    @property
    def precision(self) -> str:
        return self.settled(None)

    def settled(self, precision: str | None) -> str:
        """What runs for a precision, or by default in training."""
        wanted = precision or self.wanted_precision
        try:
            return settle_precision(self.pick(wanted, None), self.device, default="tf32")
        except DarknetError as error:
            raise Skipped(str(error)) from None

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

    def note(self, finding: str, **figures: Any) -> None:
        print(finding, flush=True)
        self.report.add(self.part, finding, None, figures)

    def check(self, finding: str, right: bool, **figures: Any) -> None:
        """Records whether a result is right. The part goes on either way."""
        print(f"{finding}: {runs.verdict(right)}", flush=True)
        self.report.add(self.part, finding, bool(right), figures)

    def judge(self, finding: str, met: bool, **figures: Any) -> None:
        """The same for a target, which only a GPU can meet."""
        if self.real:
            self.check(finding, met, **figures)
        else:
            self.note(f"{finding}: not judged", **figures)
