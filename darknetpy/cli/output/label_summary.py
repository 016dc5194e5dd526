"""`-save_labels`: saves each image's guesses, and ends with those that most need a look."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from darknetpy.cli.output import messages
from darknetpy.formats.atomic import atomic_write
from darknetpy.formats.printable import counted, printable
from darknetpy.results.prelabels import certainty, guesses_of
from darknetpy.results.saved_labels import LabelWriter

if TYPE_CHECKING:
    from darknetpy.infer.predict import RawDetections

LIST_NAME = "unsure.list"
_SURE = 0.5
_MARGIN = 0.1  # above a higher threshold, within which a score is unsure too
_MOST_NAMED = 20


class LabelSaver:
    def __init__(self, thresh: float, names: Sequence[str], model: str) -> None:
        self._writer = LabelWriter(names, model)
        self._sure = max(_SURE, min(thresh + _MARGIN, (thresh + 1) / 2))
        self._saved = self._spared = 0
        self._empty: list[str] = []
        self._unsure: list[tuple[float, str]] = []

    def save(self, image: str, found: RawDetections, size: tuple[int, int]) -> None:
        """`size` is the image's width and height."""
        guesses = guesses_of(found.boxes, found.scores, size)
        if not self._writer.write(Path(image), guesses):
            self._spared += 1
            return
        self._saved += 1
        if not guesses:
            self._empty.append(image)
        elif any(guess.score < self._sure or guess.margin < guess.score for guess in guesses):
            self._unsure.append((certainty(guesses), image))

    def close(self) -> None:
        """Name the first few, and write them all as an image list."""
        self._writer.close()
        if self._spared:
            messages.say(
                f"The labels that a person made for {counted(self._spared, 'image')} are kept. "
                "To replace one, delete its label file."
            )
        if not self._saved:
            return
        unsure = [image for _, image in sorted(self._unsure)]
        messages.say(
            f"Labels are saved for {counted(self._saved, 'image')}: {len(self._empty):,} empty, "
            f"and {len(unsure):,} unsure (a score under {self._sure:g}, or two classes for a box)."
        )
        for kind, images in (("empty", self._empty), ("unsure", unsure)):
            for image in images[:_MOST_NAMED]:
                messages.say(f"  {kind}: {printable(image)}")
        if listed := self._empty + unsure:
            with atomic_write(LIST_NAME) as file:
                file.writelines(os.fsencode(image) + b"\n" for image in listed)
            messages.say(f"{LIST_NAME} lists all of these.")
