"""Finds a native library, or builds and caches it, safely beside other and killed builds."""

from __future__ import annotations

import dataclasses
import logging
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
import zlib
from contextlib import suppress
from pathlib import Path

from darknetpy.children import ChildProcess
from darknetpy.errors import DarknetError
from darknetpy.formats.atomic import atomic_write
from darknetpy.ops.runtime.recipes import ZIG, BuildRecipe
from darknetpy.paths import PACKAGE, cache_folder

logger = logging.getLogger(__name__)

PREBUILT = "prebuilt"  # the package's folder for libraries that setup.py compiled
# What a compiler says when it is the machine that failed, so that another try may succeed.
_MISHAP = re.compile(
    "Killed|died due to signal|interrupted by user|No space left|Disk quota exceeded"
    "|[Oo]ut of memory|Cannot allocate memory|memory exhausted|temporarily unavailable"
    "|Too many open files"
)
_TOOL_VARIABLES = ("CC", "CXX", "CPATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "NVCC_", "CUDA_HOME")


class BuildError(Exception):
    """Why there is no library, and what would mend it, in one line."""


class _CompilerRefused(BuildError):
    """The same tools would refuse the same sources again."""


def find_or_build(recipe: BuildRecipe) -> Path:
    stem, cache = recipe.file_stem(), cache_folder()
    if found := _find(stem, PACKAGE / PREBUILT) or _find(stem, cache):
        return found
    from darknetpy.locks import file_lock

    try:
        cache.mkdir(parents=True, exist_ok=True)
        with file_lock(cache / f"{stem}.lock"):
            return _find(stem, cache) or _build_unless_failed(recipe, cache)
    except (OSError, DarknetError) as error:
        cause = getattr(error.__cause__ or error, "strerror", error)
        raise BuildError(
            f"cannot build in {cache} ({cause}): set DARKNETPY_CACHE to a writable folder"
        ) from error


def forget_failures() -> None:
    """Let the builds that failed be tried again."""
    with suppress(OSError):
        for note in cache_folder().glob("*.failed"):
            note.unlink()


def _build_unless_failed(recipe: BuildRecipe, cache: Path) -> Path:
    """A failed build takes as long as a good one, so it is not repeated until the tools change."""
    note = cache / f"{recipe.file_stem()}-{_checksum(_describe_tools(recipe).encode())}.failed"
    if note.exists():
        reason = note.read_text(encoding="utf-8", errors="replace")
        raise BuildError(f"{reason} (that was an earlier try; `darknetpy selftest` makes another)")
    try:
        return build(recipe, cache)
    except _CompilerRefused as error:
        note.write_text(str(error), encoding="utf-8", errors="replace")
        raise


def _describe_tools(recipe: BuildRecipe) -> str:
    """Return a text that changes when a compiler, Python's headers, torch or a setting does."""
    import importlib.metadata  # which a start that builds nothing need not load

    nvcc = Path(recipe.environment.get("CUDA_HOME", ""), "bin", "nvcc")
    programs = [*os.environ.get("CXX", "c++").split(), "gcc", str(nvcc), ZIG or "zig"]
    files = [*filter(None, map(shutil.which, programs)), sysconfig.get_config_h_filename()]
    changed = {path: os.stat(path).st_ctime for path in files if os.path.exists(path)}
    settings = sorted(item for item in os.environ.items() if item[0].startswith(_TOOL_VARIABLES))
    packages = [found.version for found in importlib.metadata.distributions(name="torch")]
    has_headers = Path(sysconfig.get_path("include"), "Python.h").exists()
    return ascii((changed, settings, packages, has_headers, recipe.environment))


def load_ops(recipe: BuildRecipe) -> Path:
    """Find or build a library of torch ops, load it, and return its path."""
    import torch

    path = find_or_build(recipe)
    try:
        torch.ops.load_library(str(path))
    except OSError as error:
        cause = error.__cause__ or error
        raise BuildError(f"{path} does not load ({cause}): delete it to have it rebuilt") from error
    return path


def build(recipe: BuildRecipe, destination: Path) -> Path:
    """Compile into a folder, where the library appears whole or not at all. One build at a time."""
    from darknetpy.locks import has_flock

    _require_compiler(recipe)
    stem = recipe.file_stem()
    for damaged in destination.glob(f"{stem}-*.so"):
        if not _is_whole(damaged):
            logger.warning("%s is damaged, so it is built again.", damaged)
            damaged.unlink(missing_ok=True)
    # Torch's builder locks its folder too.
    parent = destination if has_flock(destination) else Path(tempfile.gettempdir())
    for leftover in parent.glob(f"{stem}.build-*"):
        shutil.rmtree(leftover, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=f"{stem}.build-", dir=parent) as scratch:
        # A lasting folder makes rebuilds incremental, for work on the kernels.
        folder = Path(os.environ.get("DARKNETPY_BUILD_DIR", scratch), recipe.name)
        folder.mkdir(parents=True, exist_ok=True)
        _run_compiler(recipe, folder, destination / f"{stem}.log")
        content = (folder / f"{recipe.name}.so").read_bytes()
    target = destination / f"{stem}-{_checksum(content)}.so"
    with atomic_write(target) as file:
        file.write(content)
    return target


def _require_compiler(recipe: BuildRecipe) -> None:
    if ZIG and not recipe.cuda_flags:
        return
    if sys.platform == "win32" and not recipe.cuda_flags:
        raise BuildError("their compiler is missing: `pip install ziglang`")
    if sys.platform == "win32":
        if not shutil.which("cl"):
            raise BuildError("nvcc needs Microsoft's compiler: start in a Visual Studio prompt")
    elif not shutil.which(((compiler := os.environ.get("CXX", "c++")).split() or [""])[0]):
        raise BuildError(
            f"the C++ compiler `{compiler}` was not found: install one (`apt install g++`, or "
            "`pip install ziglang` for the CPU's kernels) or name it in CXX"
        )


def _find(stem: str, folder: Path) -> Path | None:
    with suppress(OSError):
        return next(filter(_is_whole, sorted(folder.glob(f"{stem}-*.so"))), None)
    return None


def _is_whole(library: Path) -> bool:
    """Whether a library has the checksum that ends its name. Loading a cut one is a bus error."""
    return library.stem.endswith(f"-{_checksum(library.read_bytes())}")


def _checksum(content: bytes) -> str:
    return f"{zlib.crc32(content):08x}"


def _run_compiler(recipe: BuildRecipe, folder: Path, log: Path) -> None:
    began = time.monotonic()
    logger.info("Compiling %s, once; this takes a few minutes.", recipe.name)
    job, lines = {"recipe": dataclasses.asdict(recipe), "folder": str(folder)}, []
    with ChildProcess(
        "darknetpy.ops.runtime.compiler",
        job,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        own_group=True,
    ) as child:
        for line in child.process.stdout or ():
            lines.append(line)
            if step := re.match(r"\[(\d+/\d+)\] ", line):
                seconds = time.monotonic() - began
                logger.info("Compiling %s: %s, %.0f s", recipe.name, step[1], seconds)
        failed = child.process.wait()
    if failed:
        said = "".join(lines)
        log.write_text(said, encoding="utf-8")
        if any("Python.h" in line and "error" in line for line in lines):
            version = f"{sys.version_info.major}.{sys.version_info.minor}"
            raise _CompilerRefused(
                f"Python's headers are missing: `apt install python{version}-dev`"
            )
        # Ninja says FAILED for a compiler's verdict, and not when something else went wrong.
        lasting = failed > 0 and "FAILED: " in said and not _MISHAP.search(said)
        kind = _CompilerRefused if lasting else BuildError
        raise kind(f"the build failed: {log} has the compiler's messages")
