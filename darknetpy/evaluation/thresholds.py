"""F1 at every threshold, counted as `detector map -thresh` counts it."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike, NDArray

THRESHOLDS = np.arange(1, 100) / 100
_LIMITS = THRESHOLDS.astype(np.float32)  # as scores are compared


class ThresholdCounts:
    """A histogram of the scores of wrong and right detections, for each of some groups."""

    def __init__(self, groups: int = 1) -> None:
        self.counts = np.zeros((groups, 2, len(THRESHOLDS) + 1), np.int64)

    def add(self, scores: NDArray[np.float32], right: NDArray[np.bool_], groups: ArrayLike) -> None:
        cells = np.asarray(groups), right.astype(np.intp), _LIMITS.searchsorted(scores)
        np.add.at(self.counts, cells, 1)

    def f1(self, truths: ArrayLike) -> NDArray[np.float64]:
        """Return F1 as (groups, thresholds), given each group's count of truths."""
        above = self.counts[..., :0:-1].cumsum(-1)[..., ::-1]
        return 2 * above[:, 1] / np.maximum(above.sum(1) + np.reshape(truths, (-1, 1)), 1)


def best_threshold(f1: ArrayLike, otherwise: float) -> float:
    """Return the threshold of the highest F1: the middle of equals, or `otherwise` if it is 0."""
    if not (highest := np.max(f1)):
        return otherwise
    equals = THRESHOLDS[np.asarray(f1) == highest]
    return float(equals[len(equals) // 2])
