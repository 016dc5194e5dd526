"""Where the package's own folders are."""

from __future__ import annotations

import os
import sys
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent


def shipped(folder: str) -> Path:
    """`csrc` or `cfg`: inside an installed package, beside it in a checkout."""
    inside = PACKAGE / folder
    return inside if inside.is_dir() else PACKAGE.parent / folder


def cache_folder() -> Path:
    if chosen := os.environ.get("DARKNETPY_CACHE"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "darknetpy"


def module_command(module: str) -> tuple[list[str], dict[str, str]]:
    """The command and environment that run a module of this very package in a new process."""
    # Not `-m`, which would let a file in the working directory shadow a library.
    start = (
        "import os, runpy, sys; sys.path[:] = os.environ.pop('DARKNETPY_PATH').split(os.pathsep);"
        "runpy.run_module(sys.argv.pop(1), run_name='__main__')"
    )
    search = [*filter(None, sys.path), str(PACKAGE.parent)]
    environment = {**os.environ, "DARKNETPY_PATH": os.pathsep.join(search)}
    return [sys.executable, "-c", start, module], environment
