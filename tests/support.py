"""Helpers for tests of every part."""

import functools
import platform
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

ROOT = Path(__file__).resolve().parent.parent
# The instruction sets with tuned kernels that this kind of CPU may have.
TUNED_SETS = ["neon"] if platform.machine() in ("aarch64", "arm64") else ["avx2", "avx512"]
SHARED = ROOT.parent / "shared"

needs_shared = pytest.mark.skipif(
    not SHARED.is_dir(), reason="Darknet's recorded results (../shared) are not there"
)


@functools.cache
def _unpacked():
    """The committed recordings, in a folder that lasts until the process ends."""
    folder = TemporaryDirectory(prefix="darknet-recorded-")
    with tarfile.open(ROOT / "tests/reference/recorded.tar.xz") as archive:
        for member in archive:
            path = Path(folder.name, member.name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(archive.extractfile(member).read())
    return folder


def recordings(kind):
    """The folder of Darknet's results of one kind. Only `layers` and `loss` are committed."""
    return Path(_unpacked().name if kind in ("layers", "loss") else SHARED / "reference", kind)


def reference_cases(kind, pattern="*"):
    """Parameters for the recorded cases that match; one visible skip if they need ../shared."""
    paths = sorted(recordings(kind).glob(pattern))
    return [pytest.param(path, id=path.name) for path in paths] or [
        pytest.param(None, marks=needs_shared, id="missing")
    ]
