"""The one protocol for our child processes: a replica, the compiler and the self-test.

The parent writes a job to the child's standard input as one JSON line, and any orders as further
lines. The child reports in JSON lines on a pipe of its own, where no library's output can mix in.
When its input closes, because the parent has died or is done with it, the child exits.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from darknetpy import system
from darknetpy.paths import PACKAGE

_EXIT_SECONDS = 10
# Not `-m`, which would let a file in the working directory shadow a library.
_START = (
    "import os, runpy, sys; sys.path[:] = os.environ.pop('DARKNETPY_PATH').split(os.pathsep);"
    "runpy.run_module(sys.argv.pop(1), run_name='__main__')"
)


class ChildProcess:
    """The parent's end. It runs a module of this very package, whose main makes a `Parent`."""

    def __init__(
        self,
        module: str,
        job: Mapping[str, Any],
        *,
        defaults: Mapping[str, str] | None = None,
        wrapper: Sequence[str] = (),
        shared_files: Sequence[int] = (),
        own_group: bool = False,
        **popen_options: Any,
    ) -> None:
        """`defaults` are for the environment, and `wrapper` is a command to run Python under.

        With `own_group`, the processes that the child starts end with it.
        """
        search = os.pathsep.join([*filter(None, sys.path), str(PACKAGE.parent)])
        self._unread = b""
        self._reports, far_end = os.pipe()
        numbers = list(map(system.shared_number, [far_end, *shared_files]))
        try:
            self.process = subprocess.Popen(
                [*wrapper, sys.executable, "-c", _START, module],
                env={**(defaults or {}), **os.environ, "DARKNETPY_PATH": search},
                stdin=subprocess.PIPE,
                **system.inheritance([far_end, *shared_files], own_group),
                **popen_options,
            )
        except BaseException:
            os.close(self._reports)
            raise
        finally:
            os.close(far_end)
        self._tree = system.ProcessTree(self.process)
        self.order(json.dumps({"job": job, "files": numbers}))

    def __enter__(self) -> ChildProcess:
        return self

    def __exit__(self, *_: object) -> None:
        self.end()

    def fileno(self) -> int:
        """The pipe of reports."""
        return self._reports

    def order(self, line: str) -> None:
        assert self.process.stdin
        with suppress(OSError):  # its death is noticed elsewhere
            os.write(self.process.stdin.fileno(), f"{line}\n".encode())

    def read(self) -> list[bytes] | None:
        """The whole lines that have arrived; None once the child is gone."""
        if not (received := os.read(self._reports, 1 << 20)):
            return None
        *lines, self._unread = (self._unread + received).split(b"\n")
        return lines

    def reports(self, seconds: float | None = None) -> Iterator[Any]:
        """Each report until the child exits. Raises TimeoutError if that takes over `seconds`."""
        deadline = None if seconds is None else time.monotonic() + seconds
        while system.readable([self._reports], deadline and deadline - time.monotonic()):
            if (lines := self.read()) is None:
                with suppress(subprocess.TimeoutExpired):
                    self.process.wait(_EXIT_SECONDS)
                return
            yield from map(json.loads, lines)
        raise TimeoutError(f"no answer in {seconds} s")

    def end(self) -> None:
        """Stop the child if it still runs, with its own children if it has its own group."""
        assert self.process.stdin
        self._tree.end()
        with suppress(subprocess.TimeoutExpired):  # a read from a dead disk may outlast SIGKILL
            self.process.wait(_EXIT_SECONDS)
        for pipe in (self.process.stdin, self.process.stdout):
            if pipe:
                pipe.close()
        os.close(self._reports)


class Parent:
    """The child's end. It has the `job`, and from `listen` on, the child dies with its parent."""

    def __init__(self) -> None:
        # Unbuffered, or Python could not exit while a thread waits here.
        self._orders = open(sys.stdin.fileno(), "rb", 0, closefd=False)  # noqa: SIM115
        if not (line := self._orders.readline()):
            system.exit_with_children()
        first = json.loads(line)
        self.job: dict[str, Any] = first["job"]
        reports, *self.shared_files = map(system.adopt, first["files"])
        self._reports = os.fdopen(reports, "w", encoding="ascii")
        self._sending = threading.RLock()

    def listen(self, obey: Callable[[str], object] = lambda order: None) -> None:
        """Start a thread that passes each order to `obey`."""

        def follow() -> None:
            while system.readable([self._orders.fileno()], None) and (
                line := self._orders.readline()
            ):
                obey(line.decode().strip())
            system.exit_with_children()

        threading.Thread(target=follow, name="link", daemon=True).start()

    def report(self, line: str) -> None:
        """Send one line of JSON. Any thread may."""
        try:
            with self._sending:
                print(line, file=self._reports, flush=True)
        except OSError:  # the pipe is broken
            system.exit_with_children()
