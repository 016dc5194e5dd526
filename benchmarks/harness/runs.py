"""What the benchmarks of whole training runs share."""

from __future__ import annotations

import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

DARKNETPY = [sys.executable, "-m", "darknetpy"]
STEP_LINE = re.compile(r" (\d+): (\S+), \S+ avg loss, .* hours left")


@contextmanager
def scratch_copy(project: Path) -> Iterator[Path]:
    """A folder that links to a project's files, and has a `backup` of its own."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for path in project.resolve().iterdir():
            if path.name != "backup":
                (folder / path.name).symlink_to(path)
        (folder / "backup").mkdir()
        yield folder


def output_of(folder: Path, *words: object) -> str:
    """Run darknetpy; a failure ends the benchmark."""
    done = subprocess.run(
        [*DARKNETPY, *map(str, words)], cwd=folder, capture_output=True, text=True
    )
    if done.returncode:
        raise SystemExit(f"darknetpy failed:\n{done.stderr[-2000:]}")
    return done.stdout


@contextmanager
def started(folder: Path, *command: object) -> Iterator[psutil.Popen]:
    """A process whose output is read line by line, and which is killed at the end."""
    with psutil.Popen(
        [*map(str, command)],
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                process.kill()


def steps(process: psutil.Popen) -> Iterator[tuple[int, float]]:
    """The iteration and loss of each step, as it is printed."""
    for line in process.stdout:
        if match := STEP_LINE.match(line):
            yield int(match[1]), float(match[2])


def is_running(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"
