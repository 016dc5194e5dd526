"""Processes, signals and files on Linux and macOS."""

from __future__ import annotations

import ctypes
import faulthandler
import os
import re
import resource
import selectors
import shlex
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, NoReturn

assert sys.platform != "win32"

UNFIT_FOR_NAMES = r"[/\\\0]"  # a pattern for the characters that we keep out of a file's name

_PR_SET_PDEATHSIG = 1
_DATA_LIMIT = resource.getrlimit(resource.RLIMIT_DATA)  # as the user set it


def inheritance(descriptors: Sequence[int], own_group: bool) -> dict[str, Any]:
    """Return Popen's options for a child that gets these files, and perhaps leads a group."""
    return {"pass_fds": descriptors} | ({"start_new_session": True} if own_group else {})


def shared_number(descriptor: int) -> int:
    """Return the number by which a child that inherits the file can `adopt` it."""
    return descriptor


def adopt(number: int) -> int:
    """Return the descriptor of an inherited file, to be appended to."""
    return number


def readable(pipes: Iterable[int], seconds: float | None) -> list[int]:
    """Wait until some pipes have data or have ended, and return those."""
    with selectors.PollSelector() as selector:
        for pipe in pipes:
            selector.register(pipe, selectors.EVENT_READ)
        return [key.fd for key, _ in selector.select(seconds)]


class ProcessTree:
    """A child, with its own children if it leads a group."""

    def __init__(self, process: subprocess.Popen[Any]) -> None:
        self._process = process

    def end(self) -> None:
        if self._process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGTERM)
            self._process.kill()


def exit_with_children() -> NoReturn:
    if os.getpgrp() == os.getpid():
        os.killpg(0, signal.SIGTERM)  # ninja, for one, passes this on to the compilers
    os._exit(1)


def die_with_parent() -> None:
    """Have Linux kill this process when its parent dies, even if it is stuck in a driver."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))


def manner_of_death(status: int) -> str:
    """Describe a child's exit status, after its name."""
    if status > 0:
        return f"exited with status {status}"
    if -status == signal.SIGKILL:
        return "was killed by SIGKILL, perhaps by the system for want of memory"
    return f"was killed by signal {-status} ({signal.strsignal(-status)})"


@contextmanager
def signals_blocked() -> Iterator[None]:
    """A child that is started in the block gets no signal before `take_signals_as_rank`."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def take_signals_as_rank(
    stop: Callable[[], None], interrupted: Callable[[], None], stacks: int
) -> None:
    """Call `stop` on a scheduler's signal, and `interrupted` after `interrupt_main_thread`.

    A terminal signals the launcher too, which decides. `stacks` is a file for `ask_for_stacks`.
    """
    for number in signal.SIGINT, signal.SIGHUP, signal.SIGQUIT:
        signal.signal(number, signal.SIG_IGN)
    for number in signal.SIGTERM, signal.SIGXCPU, signal.SIGALRM, signal.SIGUSR2:
        signal.signal(number, lambda *_: stop())
    signal.signal(signal.SIGVTALRM, lambda *_: interrupted())  # which no scheduler sends
    faulthandler.register(signal.SIGUSR1, stacks)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])


def interrupt_main_thread() -> None:
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGVTALRM)


def ask_for_stacks(process: subprocess.Popen[Any]) -> None:
    """Have a rank write its stacks from C, which works even while its interpreter is stuck."""
    process.send_signal(signal.SIGUSR1)


def outlasting_the_console() -> AbstractContextManager[None]:
    """In the block, a closed terminal is a signal that may be handled, as it always is here."""
    return nullcontext()


def replace(source: str | os.PathLike[str], target: str | os.PathLike[str]) -> None:
    """Rename a file over another, in one step."""
    os.replace(source, target)


def command_line(words: Iterable[str]) -> str:
    """Return a command that can be pasted into this system's shells."""
    return shlex.join(words)


def limit_memory(room: int | None) -> None:
    """Make allocations fail once this process has taken so many more bytes. None lifts the limit.

    Only Linux enforces it.
    """
    soft, hard = _DATA_LIMIT
    if room is not None and sys.platform == "linux":
        import psutil

        cap = psutil.Process().memory_info().data + room - _free_heap()
        soft = cap if soft == resource.RLIM_INFINITY else min(cap, soft)
    resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))


class _HeapInfo(ctypes.Structure):
    _fields_ = (
        ("before", ctypes.c_size_t * 8),
        ("free", ctypes.c_size_t),
        ("top", ctypes.c_size_t),
    )


def _free_heap() -> int:
    """Holes in glibc's heap: counted as data already, yet not resident until they are used."""
    if info := getattr(ctypes.CDLL(None), "mallinfo2", None):
        info.restype = _HeapInfo
        return info().free
    return 0


def peak_memory() -> int:
    """Return the most bytes that this process has had resident."""
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # Here getrusage would count the parent's peak too.
    found = re.search(rb"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_bytes())
    return 1024 * int(found[1] if found else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
