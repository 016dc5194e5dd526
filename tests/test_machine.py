"""Cores, memory and locks, on pretended cgroups and file systems."""

import errno
import fcntl
import os
import sys
from types import SimpleNamespace

import filelock
import psutil
import pytest

from darknetpy import machine
from darknetpy.locks import file_lock

GIB = 2**30


@pytest.fixture
def host(tmp_path, monkeypatch):
    """16 CPUs on 8 cores and 64 GiB. `host(groups, mounts, files)` puts this process in cgroups."""
    monkeypatch.setattr(machine, "_PROCESS", tmp_path)
    monkeypatch.setattr(machine, "_TOPOLOGY", tmp_path)
    monkeypatch.setattr(machine, "_counted", {})
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)), raising=False)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=64 * GIB))
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.delitem(sys.modules, "torch", raising=False)

    def enter(groups, mounts, files):
        files = {
            **{f"cpu{n}/topology/thread_siblings_list": f"{n % 8},{n % 8 + 8}" for n in range(16)},
            **files,
            "cgroup": groups,
            "mountinfo": "\n".join(
                f"30 1 0:26 {root} {tmp_path / point} rw shared:4 - {kind} cgroup {options}"
                for root, point, kind, options in mounts
            ),
        }
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return enter


def memory_v2(folder, limit, used, cache=0):
    values = {"max": limit, "current": used, "stat": f"anon 5\ninactive_file {cache}"}
    return {f"{folder}/memory.{name}": value for name, value in values.items()}


def test_the_tightest_of_nested_cgroups_counts(host):
    files = {"v2/pod/cpu.max": "250000 100000", "v2/pod/job/cpu.max": "max 100000"}
    files |= memory_v2("v2/pod", 8 * GIB, 7 * GIB, cache=2 * GIB)
    files |= memory_v2("v2/pod/job", "max", GIB) | memory_v2("v2/other", GIB, GIB)
    host("0::/pod/job", [("/", "v2", "cgroup2", "rw")], files)
    assert (machine.usable_cores(), machine.compute_threads()) == (3, 3)
    assert machine.free_memory() == 3 * GIB


def test_a_container_on_version_1_sees_its_own_cgroup_at_the_mount(host):
    files = {
        "cpu/cpu.cfs_quota_us": 50000, "cpu/cpu.cfs_period_us": 100000,
        "memory/memory.limit_in_bytes": 2 * GIB, "memory/memory.usage_in_bytes": GIB,
        "memory/memory.stat": "total_inactive_file 0",
    }  # fmt: skip
    mounts = [("/docker/ab", "cpu", "cgroup", "rw,cpu,cpuacct")]
    mounts += [("/docker/ab", "memory", "cgroup", "rw,memory")]
    host("4:memory:/docker/ab\n2:cpu,cpuacct:/docker/ab\n0::/", mounts, files)
    assert (machine.usable_cores(), machine.free_memory()) == (1, GIB)


def test_without_limits_there_is_a_thread_for_each_physical_core(host):
    files = {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}
    host("2:cpu:/", [("/", "cpu", "cgroup", "rw,cpu")], files)
    assert (machine.usable_cores(), machine.compute_threads()) == (16, 8)
    assert machine.free_memory() == 64 * GIB


@pytest.mark.parametrize(
    ("variable", "torchs", "threads"),
    [("6", None, 6), ("6,2", None, 6), ("", 8, 2), ("", 1, 1), ("", 4, 4), ("8", 8, 8)],
)
def test_a_quota_lowers_only_a_count_that_nobody_chose(
    host, monkeypatch, variable, torchs, threads
):
    host("0::/", [("/", "v2", "cgroup2", "rw")], {"v2/cpu.max": "200000 100000"})
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    if torchs:
        monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(get_num_threads=lambda: torchs))
    assert machine.compute_threads() == threads


@pytest.mark.parametrize("refusal", [errno.ENOLCK, errno.ENOSYS])
def test_a_folder_without_flock_is_still_locked_on_this_machine(tmp_path, monkeypatch, refusal):
    folder, flock = tmp_path / "nfs", fcntl.flock
    folder.mkdir()

    def flock_elsewhere(file, operation):
        number = file if isinstance(file, int) else file.fileno()
        if os.readlink(f"/proc/self/fd/{number}").startswith(str(folder)):
            raise OSError(refusal, os.strerror(refusal))
        flock(file, operation)

    monkeypatch.setattr(fcntl, "flock", flock_elsewhere)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with file_lock(folder / "a.lock"), file_lock(folder / "b.lock"):
        assert not list(folder.iterdir())  # no marker that a kill would leave behind
        with pytest.raises(filelock.Timeout):
            file_lock(folder / "a.lock").acquire(timeout=0)
    with file_lock(folder / "a.lock").acquire(timeout=0):
        pass
