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


def random_scale(rng: np.random.Generator, limit: float) -> float:
    """Uniform between 1 and `limit`, and inverted half of the time."""
    scale = 1 + (limit - 1) * rng.random()
    return scale if rng.random() < 0.5 else 1 / scale


def mixes(seed: int, index: int, batch: int) -> bool:
    """Darknet loads a batch in six chunks, and tosses the coin for mosaic or mixup per chunk."""
    chunks = 6
    chunk = index // batch * chunks + ((index % batch + 1) * chunks - 1) // batch
    return generator(seed, Purpose.MIXING, chunk).random() < 0.5
