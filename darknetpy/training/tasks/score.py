"""What a Task makes of the validation list."""

from __future__ import annotations

from typing import Any, NamedTuple


class Score(NamedTuple):
    score: float  # higher is better
    loss: float | None
    lines: list[str]
    details: dict[str, Any]
