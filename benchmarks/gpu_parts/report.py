"""The JSON file of `benchmarks gpu`, which is whole and up to date after every finding."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from darknetpy.formats.atomic import atomic_write

VERSION = 1


@dataclass(frozen=True)
class Report:
    """Several processes write it, one after another."""

    path: Path

    def begin(self, **about: object) -> None:
        self._write({"version": VERSION, **about, "parts": {}})

    def read(self) -> dict[str, Any]:
        return json.loads(self.path.read_bytes())

    @contextmanager
    def part(self, name: str) -> Iterator[dict[str, Any]]:
        """A part's entry, which is written back after the block."""
        whole = self.read()
        yield whole["parts"].setdefault(name, {"outcome": "RUNNING", "findings": []})
        self._write(whole)

    def add(self, part: str, text: str, met: bool | None, figures: dict[str, Any]) -> None:
        """`met` is None for a finding that is not judged."""
        finite = {
            key: None if isinstance(value, float) and not math.isfinite(value) else value
            for key, value in figures.items()
        }
        with self.part(part) as entry:
            entry["findings"].append({"text": text, "met": met, **finite})

    def _write(self, whole: dict[str, Any]) -> None:
        with atomic_write(self.path) as file:
            file.write(json.dumps(whole, indent=1).encode())
