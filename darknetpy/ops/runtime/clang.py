"""The clang that pip installs, inside the package `ziglang`, for machines with no compiler.

On Linux torch's extension builder drives it. On Windows that builder speaks only to Microsoft's
compiler, which does not take our sources, so there we write the ninja file ourselves.
"""

from __future__ import annotations

import importlib.util
import os
import shlex
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path

from darknetpy.ops.runtime.recipes import BuildRecipe, find_sources
from darknetpy.paths import shipped

_BLANK_ENDING = f"-{0:016}-{0:08}"  # as long as the digest and the checksum in a library's name


def environment_for_torch(zig: Path, folder: Path) -> dict[str, str]:
    """Return the variables with which torch's builder uses it. That wants one word for CXX."""
    script = folder / "c++"
    script.write_text(f'#!/bin/sh\nexec {shlex.quote(str(zig))} c++ "$@"\n', encoding="utf-8")
    script.chmod(0o755)
    path = os.pathsep.join([str(folder), os.environ.get("PATH", os.defpath)])
    return {"PATH": path, "TORCH_DONT_CHECK_COMPILER_ABI": "1"}


def compile_for_windows(recipe: BuildRecipe, zig: Path, folder: Path, jobs: int) -> None:
    """Build `folder/NAME.so`, which is a DLL."""
    import ninja
    import pybind11

    ninja_syntax = importlib.import_module("ninja.ninja_syntax")  # whose type stubs are wrong

    torch_spec = importlib.util.find_spec("torch")
    assert torch_spec and torch_spec.origin
    torch = Path(torch_spec.origin).parent
    includes = [
        shipped("csrc"),
        pybind11.get_include(),
        sysconfig.get_path("include"),
        torch / "include",
    ]
    flags = ["-std=c++17", f"-DTORCH_EXTENSION_NAME={recipe.name}", *recipe.host_flags]
    flags += (f"-I{include}" for include in includes)
    if recipe.links:
        libraries = [torch / "lib/torch_cpu.lib"]
        libraries += (_renamed_copy(Path(path), folder) for path in recipe.links.values())
    else:
        version = sysconfig.get_config_var("py_version_nodot")
        libraries = [Path(sys.base_prefix, "libs", f"python{version}.lib")]
    linked = f"{recipe.name}{_BLANK_ENDING}.so"
    # Ninja reads its file as UTF-8.
    with (folder / "build.ninja").open("w", encoding="utf-8") as file:
        rules = ninja_syntax.Writer(file, width=10**6)
        rules.rule("compile", f"{_command([zig, 'c++', *flags])} -c $in -o $out", "$out")
        linking = _command([*libraries, *recipe.link_flags])
        rules.rule("link", f"{_command([zig, 'c++', '-shared'])} $in {linking} -o $out", "linking")
        objects, headers = [], list(map(str, find_sources(tuple(recipe.headers))))
        for source in find_sources(tuple(recipe.sources)):
            objects += rules.build(f"{source.stem}.obj", "compile", str(source), headers)
        rules.build(linked, "link", objects)
    subprocess.run([Path(ninja.BIN_DIR, "ninja"), f"-j{jobs}"], cwd=folder, check=True)
    (folder / f"{recipe.name}.so").write_bytes((folder / linked).read_bytes())


def _renamed_copy(library: Path, folder: Path) -> Path:
    """A DLL is imported by the name inside it, which lacks the ending that its file got later."""
    inside = library.stem[: -len(_BLANK_ENDING)] + _BLANK_ENDING
    copy = folder / f"{library.stem}.dll"
    copy.write_bytes(library.read_bytes().replace(inside.encode(), library.stem.encode()))
    return copy


def _command(words: Sequence[str | Path]) -> str:
    return subprocess.list2cmdline(words).replace("$", "$$")
