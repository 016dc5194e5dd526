"""Finds the CUDA compiler and says how to build the CUDA library with it."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from darknetpy.ops.runtime.build import BuildError
from darknetpy.ops.runtime.recipes import HOST_FLAGS, BuildRecipe

NVCC_FLAGS = (
    "-std=c++17",
    "-O3",
    # Each library checks itself on the card, so an untested host compiler is better than none.
    "-allow-unsupported-compiler",
    # Else glibc declares sinpi (from 2.41) and rsqrt (2.42), unlike CUDA's headers before 13.2.
    "-U_GNU_SOURCE",
    "-D_DEFAULT_SOURCE",
)
USUAL_PARENT = Path("/usr/local")  # of the toolkits that NVIDIA's installers bring


@dataclass(frozen=True)
class Toolkit:
    nvcc: str
    home: Path
    version: tuple[int, int]
    architectures: tuple[int, ...]  # 75 for sm_75
    runtime: Path | None  # libcudart, unless it is where the linker looks anyway

    def compiles_for(self, card: int) -> bool:
        return any(known <= card for known in self.architectures)

    def targets(self, cards: Iterable[int]) -> tuple[str, ...]:
        """nvcc's flags for cards of these architectures."""
        flags = set()
        for card in cards:
            nearest = max((known for known in self.architectures if known <= card), default=None)
            if nearest is None:
                raise BuildError(
                    f"{self.nvcc} no longer compiles for this card (sm_{card}): "
                    "install CUDA 12 and a torch built for it"
                )
            # For a card that is newer than the compiler, the driver finishes the job.
            form = "sm" if nearest == card else "compute"
            flags.add(f"-gencode=arch=compute_{nearest},code={form}_{nearest}")
        return tuple(sorted(flags))

    def recipe(self, cards: Iterable[int]) -> BuildRecipe:
        cards = sorted(set(cards))
        major, minor = self.version
        # PyPI's toolkit has libcudart.so.13 but no libcudart.so, which is what torch links.
        links = {"libcudart.so": str(self.runtime)} if self.runtime else {}
        return BuildRecipe(
            f"darknetpy_cuda{major}{minor}_" + "_".join(f"sm{card}" for card in cards),
            sources=("cuda/*.cu", "bind/ops/tensor_ops.cpp", "bind/cuda/*.cpp"),
            headers=("*.h", "math/*.h", "bind/ops/tensors.h", "cuda/*.h", "cuda/*.cuh"),
            host_flags=(*HOST_FLAGS, "-DUSE_CUDA"),
            # The CPU's library has kernels of the same names, which must never stand in for these.
            link_flags=("-L.", "-Wl,-Bsymbolic-functions"),
            cuda_flags=(*NVCC_FLAGS, *self.targets(cards)),
            environment={"CUDA_HOME": str(self.home), "PYTORCH_NVCC": shlex.quote(self.nvcc)},
            links=links,
        )


def find_toolkit(major: int) -> Toolkit:
    """The first toolkit of torch's major CUDA version; no other is sure to suit the driver."""
    unsuitable = None
    for nvcc in _compilers(major):
        toolkit = _inspect(nvcc)
        if toolkit and toolkit.version[0] == major:
            return toolkit
        unsuitable = unsuitable or toolkit
    remedy = f"install the CUDA {major} toolkit and set CUDA_HOME"
    if major >= 13:  # PyPI has no whole compiler for earlier versions
        remedy = '`pip install "cuda-toolkit[nvcc,nvvm,crt,cccl]" torch` brings the matching one'
    if unsuitable:
        found = f"{unsuitable.nvcc} is for CUDA {unsuitable.version[0]}"
        raise BuildError(f"{found} and this torch for CUDA {major}: {remedy}")
    raise BuildError(f"nvcc, the CUDA compiler, was not found: {remedy}")


def _compilers(major: int) -> Iterator[str]:
    named = [os.environ.get(variable) for variable in ("CUDA_HOME", "CUDA_PATH")]
    candidates = [
        *(Path(home, "bin", "nvcc") for home in named if home),
        *(Path(folder, "nvidia", f"cu{major}", "bin", "nvcc") for folder in sys.path if folder),
        "nvcc",
        *sorted(USUAL_PARENT.glob("cuda*/bin/nvcc")),
    ]
    return filter(None, (shutil.which(str(candidate)) for candidate in candidates))


def _inspect(nvcc: str) -> Toolkit | None:
    """Asks the compiler where it lives, since what is on the PATH may be a wrapper script."""
    version = re.search(r"release (\d+)\.(\d+)", _ask(nvcc, "--version"))
    settings = _ask(nvcc, "--dryrun", "-x", "cu", "-E", os.devnull)
    here = re.search(r"^#\$ _HERE_=(.+)$", settings, re.MULTILINE)
    if not version or not here:
        return None
    home = Path(here[1].strip()).resolve().parent
    folders = [*map(Path, re.findall(r'"-L([^"]+)"', settings)), home / "lib64", home / "lib"]
    runtimes = (folder / f"libcudart.so.{version[1]}" for folder in folders)
    known = re.findall(r"compute_(\d+)\b", _ask(nvcc, "--list-gpu-arch"))
    return Toolkit(
        nvcc,
        home,
        (int(version[1]), int(version[2])),
        tuple(sorted(map(int, known))),
        next((path.resolve() for path in runtimes if path.is_file()), None),
    )


def _ask(*command: str) -> str:
    try:
        answer = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except OSError:
        return ""
    return answer.stdout + answer.stderr
