"""The images from which training samples are made."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from darknetpy.data.media.images import Pixels
from darknetpy.data.prefetch import read_watched
from darknetpy.errors import DarknetError

logger = logging.getLogger(__name__)

_DRAWS_BEFORE_GIVING_UP = 100


class Sources:
    def __init__(self, images: Sequence[Path], channels: int, list_path: Path) -> None:
        self.images, self.channels, self.list_path = images, channels, list_path
        self._unreadable: set[int] = set()

    def draw(self, rng: np.random.Generator) -> tuple[int, Pixels]:
        """An image and its index. Uniformly, with replacement: Darknet has no epochs."""
        for _ in range(_DRAWS_BEFORE_GIVING_UP):
            chosen = int(rng.integers(len(self.images)))
            try:
                return chosen, read_watched(self.images[chosen], self.channels)
            except DarknetError as error:
                if chosen not in self._unreadable:
                    self._unreadable.add(chosen)
                    logger.warning("%s. The image is skipped.", str(error).rstrip("."))
        raise DarknetError(
            "the images of this list can no longer be read: check that their disk is still there",
            self.list_path,
        )
