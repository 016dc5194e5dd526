"""The launcher's end of one rank: its process and its pipes."""

from __future__ import annotations

import subprocess
import tempfile
from dataclasses import asdict

from darknetpy import system
from darknetpy.children import ChildProcess
from darknetpy.training.events import Event, Failed
from darknetpy.training.options import TrainOptions
from darknetpy.training.parallel.ranks import RankInfo

# Defaults for a rank's libraries, which read them only at start.
_SETTINGS = {
    # Every step allocates the same large tensors. With these, glibc keeps their pages instead of
    # having the system zero them anew each time.
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(1 << 40),
    # By default an idle OpenMP thread spins for milliseconds, on a core that a loader needs.
    # This is just long enough to outlast the Python between two layers, since waking it is slow.
    "GOMP_SPINCOUNT": "20000",
}


class Child(ChildProcess):
    def __init__(self, options: TrainOptions, rank_info: RankInfo, launched: float) -> None:
        self.rank, device = rank_info.rank, rank_info.device
        self.name = f"replica {self.rank}" + (f" (device {device})" if device else "")
        self.failure: Failed | None = None
        self.reading: list[str] | None = None
        self._stacks = tempfile.TemporaryFile("a+b", 0)  # noqa: SIM115  (closed by `end`)
        with system.signals_blocked():
            super().__init__(
                "darknetpy.training.launcher.rank",
                {"options": asdict(options), "rank_info": asdict(rank_info), "launched": launched},
                defaults=_SETTINGS,
                shared_files=[self._stacks.fileno()],
                stdout=subprocess.DEVNULL,  # where Gloo would greet once for each rank
                stderr=subprocess.PIPE,
            )

    def read_events(self) -> list[Event] | None:
        """Return the events that have arrived, or None once the rank is gone."""
        lines = self.read()
        return None if lines is None else [Event.from_json(line) for line in lines]

    def stacks(self) -> str:
        self._stacks.seek(0)
        return self._stacks.read().decode(errors="replace").strip()

    def end(self) -> None:
        super().end()
        self._stacks.close()
