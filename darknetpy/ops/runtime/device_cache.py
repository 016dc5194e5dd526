"""Keeps between runs what has been found out about a card. Losing it only costs time."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from darknetpy.errors import DarknetError
from darknetpy.locks import file_lock
from darknetpy.ops.runtime.cards import cudnn_version
from darknetpy.paths import cache_folder

CACHE_VERSION = 1


class DeviceCache:
    """Findings on one topic, for one card, torch, cuDNN and (if given) `library` of ours."""

    def __init__(self, topic: str, library: Path | None, device: torch.device) -> None:
        card = str(torch.cuda.get_device_properties(device).uuid)
        builds = library and library.name, torch.__version__, cudnn_version()
        digest = hashlib.sha256(repr((CACHE_VERSION, *builds, card)).encode()).hexdigest()[:16]
        self.path = cache_folder() / f"{topic}-{digest}.json"

    def read(self) -> dict[str, Any]:
        with suppress(OSError, ValueError):
            if isinstance(found := json.loads(self.path.read_bytes()), dict):
                return found
        return {}

    def add(self, findings: Mapping[str, object]) -> None:
        with suppress(OSError, DarknetError):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with file_lock(self.path.with_suffix(".lock")):
                staged = self.path.with_suffix(".new")
                staged.write_text(json.dumps({**self.read(), **findings}), encoding="utf-8")
                staged.replace(self.path)
