"""Finds a native library, or builds and caches it, safely beside other and killed builds."""

from __future__ import annotations

import dataclasses
import json
import logging
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from darknetpy.ops.runtime.recipes import Recipe
from darknetpy.paths import PACKAGE, cache_folder, module_command

logger = logging.getLogger(__name__)

PREBUILT = "prebuilt"  # the package's folder for libraries that setup.py compiled


class BuildError(Exception):
    """Why there is no library, and what would mend it, in one line."""


def find_or_build(recipe: Recipe) -> Path:
    name = recipe.file_name()
    for folder in (PACKAGE / PREBUILT, cache_folder()):
        if os.path.isfile(folder / name):
            return folder / name
    from filelock import FileLock

    target = cache_folder() / name
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(target.with_suffix(".lock")):  # the system frees it if its holder is killed
            if not target.is_file():
                build(recipe, target)
    except OSError as error:
        raise BuildError(
            f"cannot build in {target.parent} ({error.strerror}): "
            "set DARKNETPY_CACHE to a writable folder"
        ) from error
    return target


def build(recipe: Recipe, target: Path) -> None:
    """Compile to `target`, which appears whole or not at all. One build of it at a time."""
    compiler = os.environ.get("CXX", "c++")
    if not shutil.which((compiler.split() or [""])[0]):
        raise BuildError(
            f"the C++ compiler `{compiler}` was not found: install one "
            "(`apt install g++`) or name it in CXX"
        )
    for leftover in target.parent.glob(f"{target.stem}.build-*"):
        shutil.rmtree(leftover, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=f"{target.stem}.build-", dir=target.parent) as scratch:
        # A lasting folder makes rebuilds incremental, for work on the kernels.
        folder = Path(os.environ.get("DARKNETPY_BUILD_DIR", scratch), recipe.name)
        folder.mkdir(parents=True, exist_ok=True)
        _run_compiler(recipe, folder, target.with_suffix(".log"))
        staged = Path(shutil.copy(folder / f"{recipe.name}.so", scratch))
        with staged.open("rb") as file:
            os.fsync(file.fileno())
        staged.replace(target)


def _run_compiler(recipe: Recipe, folder: Path, log: Path) -> None:
    began = time.monotonic()
    logger.info("Compiling %s, once; this takes about a minute.", recipe.name)
    command, environment = module_command("darknetpy.ops.runtime.compiler")
    lines = []
    with subprocess.Popen(
        command,
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        start_new_session=True,
    ) as process:
        assert process.stdin and process.stdout
        job = {"recipe": dataclasses.asdict(recipe), "folder": str(folder)}
        print(json.dumps(job), file=process.stdin, flush=True)
        for line in process.stdout:
            lines.append(line)
            if step := re.match(r"\[(\d+/\d+)\] ", line):
                seconds = time.monotonic() - began
                logger.info("Compiling %s: %s, %.0f s", recipe.name, step[1], seconds)
        process.wait()
    if process.returncode:
        log.write_text("".join(lines), encoding="utf-8")
        if any("Python.h" in line and "error" in line for line in lines):
            version = f"{sys.version_info.major}.{sys.version_info.minor}"
            raise BuildError(f"Python's headers are missing: `apt install python{version}-dev`")
        raise BuildError(f"the build failed: {log} has the compiler's messages")
