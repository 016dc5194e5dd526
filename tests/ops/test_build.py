"""The first-use build, tried on a one-file library so that it is quick."""

import importlib.util
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE

import psutil
import pytest

from darknetpy.ops.runtime import build
from darknetpy.ops.runtime.recipes import BuildRecipe
from project import ENVIRONMENT, TRAIN, is_alive, run, step_lines, tiny_project, wait_until

BUILD = """
import logging, sys
from darknetpy.ops.runtime.build import find_or_build
from darknetpy.ops.runtime.recipes import BuildRecipe
logging.basicConfig(level=logging.INFO)
print(find_or_build(BuildRecipe("probe", ("cpu/isa.cpp",), (), tuple(sys.argv[1:]))))
"""


@pytest.fixture
def environment(tmp_path):
    without = {k: v for k, v in ENVIRONMENT.items() if k != "DARKNETPY_BUILD_DIR"}
    return {**without, "DARKNETPY_CACHE": str(tmp_path / "cache")}


def start_build(environment, *flags):
    return psutil.Popen(
        [sys.executable, "-c", BUILD, *flags], env=environment, stdout=PIPE, stderr=PIPE, text=True
    )


def test_a_killed_build_leaves_no_process_and_two_at_once_then_share_one(environment, tmp_path):
    slow = tmp_path / "slow-c++"
    slow.write_text('#!/bin/sh\ncase "$*" in *isa.cpp*) exec sleep 1000;; esac\nexec c++ "$@"\n')
    slow.chmod(0o755)
    with start_build({**environment, "CXX": str(slow)}) as killed:

        def compiling():
            with suppress(psutil.NoSuchProcess):
                below = killed.children(recursive=True)
                return any(process.name() == "sleep" for process in below) and below

        below = wait_until(compiling)
        killed.send_signal(signal.SIGKILL)
    wait_until(lambda: not any(map(is_alive, below)), seconds=30)

    builds = [start_build(environment) for _ in range(2)]
    paths, logs = zip(*(process.communicate(timeout=600) for process in builds), strict=True)
    assert paths[0] == paths[1] and paths[0].strip().endswith(".so")
    assert "".join(logs).count("Compiling probe, once") == 1 and "2/2" in "".join(logs)
    assert sorted(
        path.suffix for path in (tmp_path / "cache").iterdir() if path.suffix != ".lock"
    ) == [".so"]


# For every process of a build, the cache's file system has no flock.
NO_FLOCK = """
import errno, fcntl, os
flock = fcntl.flock
def flock_elsewhere(file, operation):
    number = file if isinstance(file, int) else file.fileno()
    if os.readlink(f"/proc/self/fd/{number}").startswith(os.environ["DARKNETPY_CACHE"]):
        raise OSError(errno.ENOLCK, "No locks available")
    flock(file, operation)
fcntl.flock = flock_elsewhere
"""


def test_spaces_in_paths_no_flock_and_a_truncated_library_are_survived(environment, tmp_path):
    packages = tmp_path / "my env"
    packages.symlink_to(Path(importlib.util.find_spec("torch").origin).parents[1])
    (tmp_path / "sitecustomize.py").write_text(NO_FLOCK)
    environment["PYTHONPATH"] += f":{tmp_path}:{packages}"
    environment["DARKNETPY_CACHE"] = str(tmp_path / "my cache")

    def built():
        path, said = start_build(environment).communicate(timeout=600)
        assert path, said
        return Path(path.strip()), said

    library, said = built()
    assert library.parent.name == "my cache" and "has no file locks" in said
    whole = library.stat().st_size
    os.truncate(library, whole // 2)
    library, said = built()
    assert "is damaged" in said and library.stat().st_size == whole
    assert list(library.parent.iterdir()) == [library]


def test_a_failed_build_points_to_its_log_and_waits_for_other_tools(tmp_path, monkeypatch):
    monkeypatch.setenv("DARKNETPY_CACHE", str(tmp_path))
    monkeypatch.delenv("DARKNETPY_BUILD_DIR", raising=False)
    recipe = BuildRecipe("probe", ("cpu/isa.cpp",), (), ("-fno-such-flag",))

    def said():
        with pytest.raises(build.BuildError) as raised:
            build.find_or_build(recipe)
        return str(raised.value)

    first, (log,) = said(), tmp_path.glob("*.log")
    assert str(log) in first and "no-such-flag" in log.read_text()
    assert said().startswith(f"{first} (that was an earlier try")
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert "no-such-compiler" in said()
    build.forget_failures()
    assert not list(tmp_path.glob("*.failed"))


def test_without_a_compiler_the_references_train_and_one_line_says_why(environment, tmp_path):
    environment["CXX"] = "no-such-compiler"
    output = run(tiny_project(tmp_path), *TRAIN, "-gpus", "cpu,cpu", "-map", env=environment).stdout
    (line,) = [line for line in output.splitlines() if "references" in line]
    assert "no-such-compiler" in line and "install" in line
    assert len(step_lines(output)) == 6 and "mean_average_precision" in output
