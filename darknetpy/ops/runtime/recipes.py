"""What each native library is compiled from. Needs only the standard library, for setup.py."""

from __future__ import annotations

import hashlib
import importlib.util
import os
import platform
import shutil
import sys
import sysconfig
from dataclasses import dataclass, field
from pathlib import Path

from darknetpy.paths import shipped

# Torch's stable ABI as of 2.10: a library built under one release loads under every later one.
_STABLE_ABI = "-DTORCH_TARGET_VERSION=0x020a000000000000"
# The two -fno flags let loops with comparisons vectorise. Unlike fast-math they change no result.
_OPTIMISE = ("-O3", "-fno-math-errno", "-fno-trapping-math")
HOST_FLAGS = (*_OPTIMISE, "-fvisibility=hidden", _STABLE_ABI)


def _find_zig() -> str | None:
    """Return the program with pip's clang in it, if that is to compile the CPU's libraries."""
    has_own = "CXX" in os.environ or shutil.which("c++")
    if sys.platform == "darwin" or (sys.platform != "win32" and has_own):
        return None
    spec = importlib.util.find_spec("ziglang")
    return shutil.which("zig", path=Path(spec.origin).parent) if spec and spec.origin else None


ZIG = _find_zig()
_MACHINE = "x86_64" if sys.platform == "win32" else platform.machine()
# Without a target, zig would use this very CPU's instructions everywhere, and not by dispatch.
_ZIG_TARGET = f"{_MACHINE}-{'windows' if sys.platform == 'win32' else 'linux'}-gnu"
# With no OpenMP runtime, as in these two compilers, training uses the threads of cpu/threads.h.
_OPENMP = "-fopenmp-simd" if ZIG or sys.platform == "darwin" else "-fopenmp"
_TARGET = (_OPENMP, "-target", _ZIG_TARGET, "-s") if ZIG else (_OPENMP,)
# Without -O3, zig would link its C and C++ runtimes as built for debugging.
_LINKING = (*_TARGET, "-O3") if ZIG else _TARGET
# zig turns this feature off, and then no function may ask for 512-bit vectors.
_WIDE = (
    ("-Xclang", "-target-feature", "-Xclang", "+evex512") if ZIG and _MACHINE == "x86_64" else ()
)


@dataclass(frozen=True)
class BuildRecipe:
    name: str
    sources: tuple[str, ...]  # glob patterns under csrc
    headers: tuple[str, ...]
    host_flags: tuple[str, ...]
    link_flags: tuple[str, ...] = ()
    cuda_flags: tuple[str, ...] = ()
    environment: dict[str, str] = field(default_factory=dict)
    # Libraries to link against: the name that each has in the build folder, and its path.
    links: dict[str, str] = field(default_factory=dict)

    def file_stem(self) -> str:
        """The name with a digest of the sources and flags, so a stale library is never loaded."""
        flags = (self.host_flags, self.link_flags, self.cuda_flags)
        digest = hashlib.sha256(repr((flags, sysconfig.get_config_var("EXT_SUFFIX"))).encode())
        if sys.platform == "win32":  # where a library holds the file names of those that it needs
            digest.update(ascii([Path(path).name for path in self.links.values()]).encode())
        for path in find_sources(self.sources + self.headers):
            digest.update(path.name.encode() + b"\0" + path.read_bytes())
        return f"{self.name}-{digest.hexdigest()[:16]}"


def find_sources(patterns: tuple[str, ...]) -> list[Path]:
    return sorted({path for pattern in patterns for path in shipped("csrc").glob(pattern)})


_CPU_LIBRARY = "libdarknetpy_cpu.so"  # the name under which the ops find it, once it is loaded
# Torch's builder names its own libraries last. Unused, they are left out.
_STANDALONE: tuple[str, ...]
if sys.platform == "darwin":
    _STANDALONE = (f"-Wl,-dead_strip_dylibs,-install_name,@rpath/{_CPU_LIBRARY}",)
elif sys.platform == "win32":
    _STANDALONE = ()
elif ZIG:
    _STANDALONE = (f"-Wl,--as-needed,-Bsymbolic,-soname,{_CPU_LIBRARY}",)
else:
    _STANDALONE = (f"-Wl,--as-needed,-Bsymbolic-functions,-soname,{_CPU_LIBRARY}", "-lstdc++")

# A DLL exports everything, as the ops need, only if no symbol is marked for it.
_VISIBILITY = (
    ("-DPYBIND11_EXPORT=",)
    if sys.platform == "win32"
    else ("-fvisibility-inlines-hidden", "-fno-semantic-interposition")
)

# Every CPU kernel, as a Python module over NumPy arrays. It does not link torch.
CPU = BuildRecipe(
    "darknetpy_cpu",
    sources=("cpu/**/*.cpp", "bind/*.cpp"),
    headers=("*.h", "math/*.h", "bind/*.h", "cpu/**/*.h"),
    host_flags=(*_OPTIMISE, *_VISIBILITY, *_TARGET, *_WIDE),
    link_flags=(*_STANDALONE, *_LINKING),
)


def cpu_ops(cpu_library: Path) -> BuildRecipe:
    """The torch ops of the CPU, which check their tensors and call that library's kernels."""
    return BuildRecipe(
        "darknetpy_ops",
        sources=("bind/ops/*.cpp",),
        headers=("*.h", "math/*.h", "bind/ops/*.h", "cpu/**/*.h"),
        host_flags=(*HOST_FLAGS, "-O1", *_TARGET),
        link_flags=_LINKING if sys.platform == "win32" else ("-L.", "-ldarknetpy_cpu", *_LINKING),
        links={_CPU_LIBRARY: str(cpu_library)},
    )
