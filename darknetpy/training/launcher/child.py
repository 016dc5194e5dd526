"""The launcher's end of one rank: its process and its pipes."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import tempfile
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from darknetpy.paths import module_command
from darknetpy.training.events import Event, Failed
from darknetpy.training.options import TrainOptions

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

# Defaults for a rank's libraries, which read them only at start.
_SETTINGS = {
    # Every step allocates the same large tensors. With these, glibc keeps their pages instead of
    # having the system zero them anew each time.
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(1 << 40),
    # By default an idle OpenMP thread spins for milliseconds, on a core that a loader needs.
    "GOMP_SPINCOUNT": "2000",
}


class Child:
    def __init__(self, options: TrainOptions, rank_info: dict[str, Any]) -> None:
        self.rank: int = rank_info["rank"]
        self.name = f"replica {self.rank}" + (
            f" (device {d})" if (d := rank_info["device"]) else ""
        )
        self.failure: Failed | None = None
        self.reading: list[str] | None = None
        self._unread = b""
        self._stacks = tempfile.TemporaryFile()  # noqa: SIM115  (closed by `end`)
        self._events, far_end = os.pipe()
        command, environment = module_command("darknetpy.training.launcher.rank")
        # The rank unblocks these once it can handle them.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [*STOP_SIGNALS, signal.SIGUSR1])
        try:
            self.process = subprocess.Popen(
                command,
                env={**_SETTINGS, **environment},
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,  # where Gloo would greet once for each rank
                pass_fds=[far_end, self._stacks.fileno()],
                bufsize=0,
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            os.close(far_end)
        job = {"options": asdict(options), "rank_info": rank_info}
        self.order(json.dumps({**job, "events": far_end, "stacks": self._stacks.fileno()}))

    def fileno(self) -> int:
        return self._events

    def order(self, line: str) -> None:
        assert self.process.stdin
        with suppress(BrokenPipeError):  # its death is noticed elsewhere
            self.process.stdin.write(f"{line}\n".encode())

    def read_events(self) -> list[Event] | None:
        """Those that have arrived; None once the rank is gone."""
        if not (received := os.read(self._events, 1 << 20)):
            return None
        *lines, self._unread = (self._unread + received).split(b"\n")
        return [Event.from_json(line) for line in lines]

    def ask_for_stacks(self) -> None:
        self.process.send_signal(signal.SIGUSR1)

    def stacks(self) -> str:
        return os.pread(self._stacks.fileno(), 1 << 20, 0).decode(errors="replace").strip()

    def end(self) -> None:
        assert self.process.stdin
        self.process.kill()
        with suppress(subprocess.TimeoutExpired):  # a read from a dead disk may outlast SIGKILL
            self.process.wait(10)
        self.process.stdin.close()
        self._stacks.close()
        os.close(self._events)
