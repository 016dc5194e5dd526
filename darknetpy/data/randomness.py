"""Every random choice of a run comes from (seed, purpose, index).

So nothing random needs a checkpoint, and threads and replicas cannot reorder it.
"""

from __future__ import annotations

import enum

import numpy as np


class Purpose(enum.IntEnum):
    """The numbers are part of what a seed means, and so of resuming: only add to them."""

    SAMPLE = 0
    MIXING = 1
    SIZE = 2
    RATE = 3
    DROPOUT = 4
    INITIAL_WEIGHTS = 5


def generator(seed: int, purpose: Purpose, index: int = 0) -> np.random.Generator:
    return np.random.default_rng([int(purpose), index, seed])


def torch_seed(seed: int, purpose: Purpose, index: int = 0) -> int:
    return int(generator(seed, purpose, index).integers(2**63))


def random_scale(rng: np.random.Generator | Draws, limit: float) -> float:
    """Uniform between 1 and `limit`, and inverted half of the time."""
    scale = 1 + (limit - 1) * rng.random()
    return scale if rng.random() < 0.5 else 1 / scale


class Draws:
    """SplitMix64, a stream that costs nothing to start: the reference of `Draws` in views.h."""

    def __init__(self, key: int, index: int) -> None:
        self._state = _scramble(key + _scramble(index))

    def bits(self) -> int:
        self._state += 0x9E3779B97F4A7C15
        return _scramble(self._state)

    def random(self) -> float:
        return (self.bits() >> 11) / 2**53

    def below(self, count: int) -> int:
        return int(self.random() * count)

    def coin(self) -> bool:
        return self.random() < 0.5


def _scramble(x: int) -> int:
    x %= 2**64
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB % 2**64
    return x ^ (x >> 31)
