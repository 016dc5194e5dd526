"""What a Task makes of the validation list."""

from __future__ import annotations

from typing import Any, NamedTuple


class Score(NamedTuple):
    score: float  # higher is better
    loss: float | None
    lines: list[str]
    details: dict[str, Any]

    @property
    def best_thresh(self) -> float | None:
        """The threshold of a detector's highest F1, if it found anything."""
        return self.details["best_thresh"] if self.details.get("best_f1") else None
