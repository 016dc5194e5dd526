"""The folder of data sets and weights that the user names. benchmarks/README.md has its layout."""

from __future__ import annotations

import os
from pathlib import Path

VARIABLE = "DARKNETPY_BENCHMARK_DATA"


def find(name: str) -> Path:
    """Return the absolute path of a file or folder in it, or end the benchmark with the remedy."""
    origin = "benchmarks/README.md says where it comes from."
    if not (folder := os.environ.get(VARIABLE)):
        raise SystemExit(
            f"This benchmark needs `{name}`. Name the folder that holds it, as in "
            f"`python -m benchmarks --data FOLDER NAME`. {origin}"
        )
    if not (path := Path(folder, name).absolute()).exists():
        raise SystemExit(f"This benchmark needs {path}, which does not exist. {origin}")
    return path
