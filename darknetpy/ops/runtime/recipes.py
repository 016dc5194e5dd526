"""What each native library is compiled from. Needs only the standard library, for setup.py."""

from __future__ import annotations

import hashlib
import sys
import sysconfig
from dataclasses import dataclass, field
from pathlib import Path

from darknetpy.paths import shipped

# Torch's stable ABI as of 2.10: a library built under one release loads under every later one.
_STABLE_ABI = "-DTORCH_TARGET_VERSION=0x020a000000000000"
# The two -fno flags let loops with comparisons vectorise. Unlike fast-math they change no result.
HOST_FLAGS = ("-O3", "-fvisibility=hidden", "-fno-math-errno", "-fno-trapping-math", _STABLE_ABI)
# Apple's compiler has no OpenMP runtime, so there the kernels use one thread.
_OPENMP = "-fopenmp-simd" if sys.platform == "darwin" else "-fopenmp"


@dataclass(frozen=True)
class Recipe:
    name: str
    sources: tuple[str, ...]  # glob patterns under csrc
    headers: tuple[str, ...]
    host_flags: tuple[str, ...]
    link_flags: tuple[str, ...] = ()
    cuda_flags: tuple[str, ...] = ()
    environment: dict[str, str] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)  # symbolic ones, in the build folder

    def file_name(self) -> str:
        """Holds a digest of all that the library depends on, so a stale one is never loaded."""
        flags = (self.host_flags, self.link_flags, self.cuda_flags)
        digest = hashlib.sha256(repr((flags, sysconfig.get_config_var("EXT_SUFFIX"))).encode())
        for path in find_sources(self.sources + self.headers):
            digest.update(path.name.encode() + b"\0" + path.read_bytes())
        return f"{self.name}-{digest.hexdigest()[:16]}.so"


def find_sources(patterns: tuple[str, ...]) -> list[Path]:
    return sorted({path for pattern in patterns for path in shipped("csrc").glob(pattern)})


CPU = Recipe(
    "darknetpy_cpu",
    sources=("cpu/**/*.cpp", "bind/*.cpp"),
    headers=("*.h", "math/*.h", "bind/*.h", "cpu/**/*.h"),
    host_flags=(*HOST_FLAGS, _OPENMP),
    link_flags=(_OPENMP,),
)
