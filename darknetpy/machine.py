"""How many cores and how much memory this process may use, in a container or a job too."""

from __future__ import annotations

import ctypes
import math
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

_PROCESS = Path("/proc/self")
_TOPOLOGY = Path("/sys/devices/system/cpu")
# The files with a cgroup's limit and use, and the key of its idle page cache, in versions 2 and 1.
_MEMORY_FILES = (
    ("memory.max", "memory.current", "inactive_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)

_this_thread = threading.local()


def usable_cores() -> int:
    """The logical cores that this process may run on, or its CPU quota if that is less."""
    return min([len(_allowed_cpus()), *map(math.ceil, _cpu_quotas())])


def compute_threads() -> int:
    """The threads for arithmetic. It is cheap enough to ask at every call.

    That is `torch.get_num_threads()` once torch is imported, and before that OMP_NUM_THREADS or
    one a physical core. A CPU quota lowers any count that the user did not choose.
    """
    if limit := getattr(_this_thread, "limit", 0):
        return limit
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    chosen = int(asked) if asked.isdecimal() else 0
    # The attribute is missing while another thread is still importing torch.
    if torch_threads := getattr(sys.modules.get("torch"), "get_num_threads", None):
        threads = torch_threads()
        physical, usable = _core_counts()
        return min(threads, usable) if not chosen and threads >= physical > usable else threads
    return chosen or min(_core_counts())


@contextmanager
def threads_limited(threads: int) -> Iterator[None]:
    """Make `compute_threads` give this count in the calling thread alone."""
    before, _this_thread.limit = getattr(_this_thread, "limit", 0), threads
    try:
        yield
    finally:
        _this_thread.limit = before


def avoid_lost_threads() -> None:
    """Give torch one thread in a forked child, where it would wait for ever for its parent's."""
    if _forked_with_torch:
        sys.modules["torch"].set_num_threads(1)


def _note_fork() -> None:
    global _forked_with_torch
    _forked_with_torch = "torch" in sys.modules


_forked_with_torch = False
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def free_memory() -> int:
    """The bytes that can still be allocated: the least left by the machine or by any cgroup.

    All processes draw on these. See also `address_space_left`.
    """
    import psutil

    free = psutil.virtual_memory().available
    for folder in _cgroup_folders("memory"):
        for limit_file, use_file, cache_key in _MEMORY_FILES:
            with suppress(OSError, ValueError):  # `max` is no limit
                limit, used = (int((folder / name).read_text()) for name in (limit_file, use_file))
                lines = (folder / "memory.stat").read_text().splitlines()
                cache = int(dict(line.split() for line in lines).get(cache_key, 0))
                free = min(free, max(limit - used + cache, 0))
    return free


def address_space_left() -> int | None:
    """The bytes that this process may still map under `ulimit -v` and `-d`, if either is set."""
    if sys.platform != "linux":  # which alone enforces them
        return None
    import resource

    import psutil

    use = psutil.Process().memory_info()
    limits = (resource.RLIMIT_AS, use.vms), (resource.RLIMIT_DATA, use.data)
    left = [
        max(limit - used, 0)
        for kind, used in limits
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY
    ]
    return min(left, default=None)


def return_freed_memory() -> None:
    """Give the free pages of glibc's heap back to the system."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


_counted: dict[frozenset[int], tuple[int, int]] = {}  # by the CPUs allowed


def _core_counts() -> tuple[int, int]:
    """The physical cores among the allowed CPUs, and `usable_cores()`."""
    cpus = _allowed_cpus()
    if cpus not in _counted:
        try:
            files = (_TOPOLOGY / f"cpu{cpu}/topology/thread_siblings_list" for cpu in cpus)
            physical = len({file.read_text() for file in files})
        except OSError:
            import psutil

            physical = min(psutil.cpu_count(logical=False) or len(cpus), len(cpus))
        _counted[cpus] = physical, usable_cores()
    return _counted[cpus]


def _allowed_cpus() -> frozenset[int]:
    if hasattr(os, "sched_getaffinity"):
        return frozenset(os.sched_getaffinity(0))
    return frozenset(range(os.cpu_count() or 1))


def _cpu_quotas() -> Iterator[float]:
    """In cores, one for each cgroup around this process that has a quota."""
    for folder in _cgroup_folders("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # `max` is no quota, and nor is -1
                words = " ".join((folder / name).read_text() for name in names).split()
                quota, period = map(int, words)
                if quota > 0:
                    yield quota / period


def _cgroup_folders(controller: str) -> Iterator[Path]:
    """This process's cgroup and those above it, in version 2 and in the controller's version 1."""
    try:
        groups = [line.split(":", 2) for line in (_PROCESS / "cgroup").read_text().splitlines()]
        mounts = (_PROCESS / "mountinfo").read_text(errors="replace").splitlines()
    except OSError:
        return
    for mount in mounts:
        _, _, _, root, point, *_, kind, _, options = mount.split(" ")
        if kind == "cgroup2" or (kind == "cgroup" and controller in options.split(",")):
            name = "" if kind == "cgroup2" else controller
            for path in (PurePosixPath(p) for _, names, p in groups if name in names.split(",")):
                inside = path.relative_to(root) if path.is_relative_to(root) else PurePosixPath()
                yield from (Path(point, part) for part in (inside, *inside.parents))
