"""Darknet's numbers, files and command line, on PyTorch.

The names in `__all__` are the public API. All else may change between releases.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from darknetpy.errors import DarknetError

if TYPE_CHECKING:
    from darknetpy.model.loading import load
    from darknetpy.model.network import Network

__all__ = ["DarknetError", "Network", "load"]

# Imported on first use, so that the command line starts without torch.
_HOMES = {
    "Network": "darknetpy.model.network",
    "load": "darknetpy.model.loading",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'darknetpy' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
