"""Libraries that only some features need."""

from __future__ import annotations

import importlib.util

from darknetpy.errors import DarknetError


def require(feature: str, *packages: str) -> None:
    """Refuse before any work if one is missing. Nothing is imported."""
    if missing := [name for name in packages if importlib.util.find_spec(name) is None]:
        raise DarknetError(
            f"{feature} needs {' and '.join(missing)}: run `pip install {' '.join(missing)}`"
        )
