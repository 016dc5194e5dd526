"""Processes, signals and files on Windows. posix.py describes each function."""

from __future__ import annotations

import _thread
import _winapi
import ctypes
import functools
import logging
import msvcrt
import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from ctypes import wintypes
from typing import Any, NoReturn

assert sys.platform == "win32"

logger = logging.getLogger(__name__)

UNFIT_FOR_NAMES = r'[<>:"/\\|?*\0-\x1f]'

_POLL_SECONDS = 0.02
_HELD_SECONDS = 5  # a virus scanner lets go of a new file well within this
_EXTENDED_LIMITS, _KILL_ON_JOB_CLOSE, _MEMORY_LIMIT = 9, 0x2000, 0x100
_CLOSE_EVENTS = 2, 5, 6  # the console is closed, the user logs off, the system shuts down

_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel.CreateJobObjectW.restype = wintypes.HANDLE
_ConsoleHandler = ctypes.WINFUNCTYPE(wintypes.BOOL, wintypes.DWORD)


class _JobLimits(ctypes.Structure):
    """JOBOBJECT_EXTENDED_LIMIT_INFORMATION on a 64-bit system, with only the fields that we set."""

    _fields_ = (
        ("_times", ctypes.c_int64 * 2),
        ("flags", wintypes.DWORD),
        ("_others", ctypes.c_uint64 * 11),
        ("process_memory", ctypes.c_size_t),
        ("_job_memory_and_peaks", ctypes.c_size_t * 3),
    )


def inheritance(descriptors: Sequence[int], own_group: bool) -> dict[str, Any]:
    handles = list(map(shared_number, descriptors))
    for handle in handles:
        os.set_handle_inheritable(handle, True)
    startup = subprocess.STARTUPINFO(lpAttributeList={"handle_list": handles})
    # With a hidden console of its own, neither Ctrl-C nor closing ours ends it before it has saved.
    return {"startupinfo": startup, "creationflags": subprocess.CREATE_NO_WINDOW}


def shared_number(descriptor: int) -> int:
    return msvcrt.get_osfhandle(descriptor)


def adopt(number: int) -> int:
    os.set_handle_inheritable(number, False)
    return msvcrt.open_osfhandle(number, os.O_WRONLY | os.O_APPEND)


def readable(pipes: Iterable[int], seconds: float | None) -> list[int]:
    """Windows cannot wait for several pipes. A blocked read of stdin would also hang imports."""
    pipes, began = list(pipes), time.monotonic()
    while not (ready := list(filter(_is_ready, pipes))):
        if seconds is not None and time.monotonic() > began + seconds:
            break
        time.sleep(_POLL_SECONDS)
    return ready


def _is_ready(pipe: int) -> bool:
    try:
        return bool(_winapi.PeekNamedPipe(msvcrt.get_osfhandle(pipe))[0])
    except BrokenPipeError:
        return True


class ProcessTree:
    """The child is put in a job, which the system ends when we close it or are killed."""

    def __init__(self, process: subprocess.Popen[Any]) -> None:
        self._process = process
        self._job = wintypes.HANDLE(_kernel.CreateJobObjectW(None, None))
        _set_limits(self._job, _JobLimits(flags=_KILL_ON_JOB_CLOSE))
        # If this is refused, the child still exits when its input closes.
        _kernel.AssignProcessToJobObject(self._job, wintypes.HANDLE(process._handle))

    def end(self) -> None:
        self._process.kill()
        if self._job:
            _kernel.CloseHandle(self._job)
        self._job = wintypes.HANDLE()


def exit_with_children() -> NoReturn:
    os._exit(1)


def die_with_parent() -> None:
    """The parent's ProcessTree sees to that."""


def manner_of_death(status: int) -> str:
    crashed = status >= 0xC0000000
    return f"crashed with status {status:#X}" if crashed else f"was ended with status {status}"


def signals_blocked() -> AbstractContextManager[None]:
    return nullcontext()


def take_signals_as_rank(
    stop: Callable[[], None], interrupted: Callable[[], None], stacks: int
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGBREAK, lambda *_: interrupted())


def interrupt_main_thread() -> None:
    _thread.interrupt_main(signal.SIGBREAK)


def ask_for_stacks(process: subprocess.Popen[Any]) -> None:
    """There is no way to reach a process whose interpreter is stuck."""


@contextmanager
def outlasting_the_console() -> Iterator[None]:
    """Windows ends a process as soon as its handler returns, or after about five seconds."""
    done = threading.Event()

    @_ConsoleHandler
    def handler(event: int) -> bool:
        if event not in _CLOSE_EVENTS:
            return False
        _thread.interrupt_main(signal.SIGBREAK)
        done.wait()
        return True

    _kernel.SetConsoleCtrlHandler(handler, True)
    try:
        yield
    finally:
        done.set()
        _kernel.SetConsoleCtrlHandler(handler, False)


def replace(source: str | os.PathLike[str], target: str | os.PathLike[str]) -> None:
    """A file cannot be renamed or replaced while another program has it open."""
    deadline = time.monotonic() + _HELD_SECONDS
    while True:
        try:
            return os.replace(source, target)
        except PermissionError:
            if time.monotonic() > deadline:
                raise
            time.sleep(5 * _POLL_SECONDS)


def command_line(words: Iterable[str]) -> str:
    """Double quotes are the ones that cmd and PowerShell share."""
    return " ".join(
        word if re.fullmatch(r"[\w:./\\=+-]+", word) else _quoted(word) for word in words
    )


def _quoted(word: str) -> str:
    # A last backslash would escape the quote.
    return '"' + re.sub(r"\\$", "/", word) + '"'


def limit_memory(room: int | None) -> None:
    import psutil

    committed = psutil.Process().memory_info().vms
    limits = (
        _JobLimits()
        if room is None
        else _JobLimits(flags=_MEMORY_LIMIT, process_memory=committed + room)
    )
    _set_limits(_own_job(), limits)


@functools.cache
def _own_job() -> wintypes.HANDLE:
    job = wintypes.HANDLE(_kernel.CreateJobObjectW(None, None))
    if not _kernel.AssignProcessToJobObject(job, wintypes.HANDLE(_winapi.GetCurrentProcess())):
        logger.warning("Windows refuses a cap on memory, so a shortage may show only later.")
    return job


def _set_limits(job: wintypes.HANDLE, limits: _JobLimits) -> None:
    size = ctypes.sizeof(limits)
    if not _kernel.SetInformationJobObject(job, _EXTENDED_LIMITS, ctypes.byref(limits), size):
        raise ctypes.WinError(ctypes.get_last_error())


def peak_memory() -> int:
    import psutil

    return psutil.Process().memory_info().peak_wset
