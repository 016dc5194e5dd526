"""Where the package's own folders are."""

from __future__ import annotations

import os
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent


def shipped(folder: str) -> Path:
    """`csrc` or `cfg`: inside an installed package, beside it in a checkout."""
    inside = PACKAGE / folder
    return inside if inside.is_dir() else PACKAGE.parent / folder


def shipped_cfgs() -> dict[str, Path]:
    """Return the shipped cfgs by their bare names."""
    return {path.stem: path for path in sorted(shipped("cfg").glob("*.cfg"))}


def find_cfg(name: str | os.PathLike[str]) -> str | os.PathLike[str]:
    """The cfg that a user means. A bare name, with or without `.cfg`, may be a shipped one's.

    The user's own file of that name wins, and what is not found is returned as it came.
    """
    bare = os.fspath(name)
    if os.path.dirname(bare) or (os.path.lexists(bare) and not os.path.isdir(bare)):
        return name
    file = f"{bare.removesuffix('.cfg')}.cfg"
    if not os.path.isfile(shipped("cfg") / file):
        return name
    return file if os.path.lexists(file) else shipped("cfg") / file


def cache_folder() -> Path:
    if chosen := os.environ.get("DARKNETPY_CACHE"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "darknetpy"
