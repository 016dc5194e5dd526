"""Helpers for tests of every part."""

from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"

needs_shared = pytest.mark.skipif(
    not SHARED.is_dir(), reason="Darknet's recorded results (../shared) are not there"
)


def reference_cases(folder, pattern="*"):
    """Parameters for the recorded cases that match; one visible skip without ../shared."""
    paths = sorted((SHARED / "reference" / folder).glob(pattern))
    return [pytest.param(path, id=path.name) for path in paths] or [
        pytest.param(None, marks=needs_shared, id="missing")
    ]
