"""A model's guesses for an image, as labels that a person is to correct."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Guess(NamedTuple):
    class_id: int
    score: float
    margin: float  # By how much the score leads the next class's.
    corners: tuple[float, float, float, float]  # Left, top, right and bottom, from 0 to 1.

    @property
    def row(self) -> tuple[float, float, float, float]:
        """Return the centre and the size."""
        left, top, right, bottom = self.corners
        return (left + right) / 2, (top + bottom) / 2, right - left, bottom - top


def guesses_of(
    boxes: NDArray[np.float32], scores: NDArray[np.float32], size: tuple[int, int]
) -> list[Guess]:
    """Give each box its best class, and cut it at the edges. What is left must be a pixel wide.

    `boxes` has centres and sizes in fractions, and `scores` a column for each class.
    """
    centres, halves = boxes[:, :2].astype(float), boxes[:, 2:] / 2
    corners = np.hstack([centres - halves, centres + halves]).clip(0, 1)
    kept = ((corners[:, 2:] - corners[:, :2]) * size >= 1).all(axis=1) & scores.any(axis=1)
    guesses = []
    for own, (left, top, right, bottom) in zip(scores[kept], corners[kept].tolist(), strict=True):
        rival, best = np.sort(np.append(own, np.float32(0)))[-2:].tolist()
        guesses.append(Guess(int(own.argmax()), best, best - rival, (left, top, right, bottom)))
    return guesses


def certainty(guesses: list[Guess]) -> float:
    """Return the margin of an image's weakest box; 0 if nothing was found, which may be a miss."""
    return min((guess.margin for guess in guesses), default=0.0)
