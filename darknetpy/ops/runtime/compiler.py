"""The process that compiles one library. `build.py` starts it.

It is a process of its own so that the variables which steer torch's builder stay out of the
user's, and so that the compilers stop when whoever asked for them is killed.
"""

from __future__ import annotations

import ctypes
import os
import shutil
import sys
from pathlib import Path

from darknetpy.children import Parent
from darknetpy.machine import usable_cores
from darknetpy.ops.runtime.clang import compile_for_windows, environment_for_torch
from darknetpy.ops.runtime.recipes import ZIG, BuildRecipe, find_sources
from darknetpy.paths import shipped


def compile_library(recipe: BuildRecipe, folder: Path) -> None:
    os.environ.update(recipe.environment)
    jobs = os.environ.setdefault("MAX_JOBS", str(usable_cores()))
    if ZIG and not recipe.cuda_flags:
        if sys.platform == "win32":
            compile_for_windows(recipe, Path(ZIG), folder, int(jobs))
            return
        os.environ.update(environment_for_torch(Path(ZIG), folder))
    import ninja
    import pybind11
    from torch.utils import cpp_extension

    # A virtual environment that is not activated has its ninja, but not on the PATH.
    os.environ["PATH"] = os.pathsep.join([os.environ.get("PATH", os.defpath), ninja.BIN_DIR])
    # Torch would wait for ever on the lock of a killed build. The caller holds a real lock.
    (folder / "lock").unlink(missing_ok=True)
    for name, target in recipe.links.items():
        _link(folder, name, target)
        ctypes.CDLL(target)  # the builder ends by loading what it made
    # Torch gives these folders to the linker unquoted, which fails if a path has a space.
    if sys.platform != "win32":
        if " " in (cuda_home := recipe.environment.get("CUDA_HOME", "")):
            cpp_extension.CUDA_HOME = _link(folder, "cuda-home", cuda_home)
        cpp_extension.TORCH_LIB_PATH = _link(folder, "torch-lib", cpp_extension.TORCH_LIB_PATH)
    cpp_extension.load(
        recipe.name,
        [str(path) for path in find_sources(tuple(recipe.sources))],
        extra_cflags=list(recipe.host_flags),
        extra_cuda_cflags=list(recipe.cuda_flags),
        extra_ldflags=list(recipe.link_flags),
        extra_include_paths=[str(shipped("csrc")), pybind11.get_include()],
        build_directory=str(folder),
        is_python_module=False,
        verbose=True,
    )
    if (built := folder / f"{recipe.name}{cpp_extension.LIB_EXT}").suffix != ".so":
        shutil.copyfile(built, built.with_suffix(".so"))


def _link(folder: Path, name: str, target: str) -> str:
    """Make a symbolic link in the folder where the compilers run, and return its name."""
    (folder / name).unlink(missing_ok=True)
    (folder / name).symlink_to(target)
    return name


if __name__ == "__main__":
    parent = Parent()
    parent.listen()
    compile_library(BuildRecipe(**parent.job["recipe"]), Path(parent.job["folder"]))
