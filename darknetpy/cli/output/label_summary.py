"""After `-save_labels`: the images whose new labels most need a look."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from darknetpy.cli.output import messages
from darknetpy.formats.atomic import atomic_write
from darknetpy.formats.printable import counted, printable

if TYPE_CHECKING:
    from darknetpy.infer.predict import RawDetections

LIST_NAME = "unsure.list"
_SURE = 0.5
_MARGIN = 0.1  # above a higher threshold, within which a score is unsure too
_MOST_NAMED = 20


class LabelSummary:
    def __init__(self, thresh: float) -> None:
        self._sure = max(_SURE, min(thresh + _MARGIN, (thresh + 1) / 2))
        self._images = 0
        self._empty: list[str] = []
        self._unsure: list[tuple[float, str]] = []

    def add(self, image: str, found: RawDetections) -> None:
        self._images += 1
        scores = found.scores[found.scores.any(1)]
        if not len(scores):
            self._empty.append(image)
        elif (lowest := scores.max(1).min()) < self._sure or ((scores > 0).sum(1) > 1).any():
            self._unsure.append((lowest, image))

    def close(self) -> None:
        """Name the first few, and write them all as an image list."""
        if not self._images:
            return
        unsure = [image for _, image in sorted(self._unsure)]
        messages.say(
            f"Labels are saved for {counted(self._images, 'image')}: {len(self._empty):,} empty, "
            f"and {len(unsure):,} unsure (a score under {self._sure:g}, or two classes for a box)."
        )
        for kind, images in (("empty", self._empty), ("unsure", unsure)):
            for image in images[:_MOST_NAMED]:
                messages.say(f"  {kind}: {printable(image)}")
        if listed := self._empty + unsure:
            with atomic_write(LIST_NAME) as file:
                file.writelines(os.fsencode(image) + b"\n" for image in listed)
            messages.say(f"{LIST_NAME} lists all of these.")
