"""Tells an outage of the validation images from a few bad ones, which only count as missed."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from darknetpy.errors import DarknetError
from darknetpy.formats.limits import MAX_BAD_SHARE


class OutageWatch:
    def __init__(self, images: Sequence[Path]) -> None:
        self._images = images
        self._never_there = self._absent(range(len(images)))

    def check_presence(self, indices: range) -> None:
        """Raise if too many of these files are gone. That spares a warning for each of them."""
        self.check_losses(len(self._absent(indices) - self._never_there), indices)

    def check_losses(self, lost: int, indices: range) -> None:
        """Raise if too many of these images could be read at the start, and cannot now."""
        if lost > max(MAX_BAD_SHARE * len(indices), 1):
            raise DarknetError(f"{lost:,} of {len(indices):,} validation images cannot be read now")

    def _absent(self, indices: range) -> set[int]:
        return {index for index in indices if not os.path.isfile(self._images[index])}
