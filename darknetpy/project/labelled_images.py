"""An image with its boxes, whatever format they came in."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from darknetpy.data.sets.survey import ImageFacts, Surveyor
from darknetpy.errors import DarknetError
from darknetpy.formats.printable import counted
from darknetpy.project import notes

Boxes = NDArray[np.float32]  # Rows of x, y, w, h and class.

NO_BOXES: Boxes = np.empty((0, 5), np.float32)


@dataclass(slots=True)
class LabelledImage:
    path: Path
    facts: ImageFacts
    boxes: Boxes
    label_file: str | None = None  # The user's own, if training can read it as it is.
    faults: Sequence[DarknetError] = ()  # Its malformed rows.
    embedded: bool = False  # It was unpacked from its annotation or a zip, into a scratch folder.
    origins: tuple[Path, ...] = ()  # The files that decide its boxes, even by being absent.
    guessed: bool = False  # Its boxes are a model's, and nobody has edited them.
    # What scoring ignores: difficult objects, which `boxes` has too, and regions. -1 is any class.
    ignored: Boxes = field(default_factory=lambda: NO_BOXES)


class Gathered(NamedTuple):
    names: list[str]
    images: list[LabelledImage]
    sides: dict[Path, str]  # `train`, `val` or `test` for each image
    sources: list[Path]  # The files and folders that state those.
    numbered: bool = False  # Some labels have ids, and no list that names them.


def measure_images(images: Sequence[Path], folder: Path) -> dict[Path, ImageFacts]:
    """Decode every image, and return the facts of the readable ones."""
    with tqdm(total=len(images), unit="image", leave=False, disable=None) as bar:
        outcomes = dict(zip(images, Surveyor().look_at(images, bar.update), strict=True))
    faults = [outcome for outcome in outcomes.values() if isinstance(outcome, DarknetError)]
    if len(faults) > len(images) / 2:
        summary = f"{len(faults):,} of {len(images):,} labelled images cannot be read."
        raise DarknetError(notes.with_examples(summary, faults), folder)
    if faults:
        notes.warn(f"{counted(len(faults), 'unreadable image')} left out.", faults)
    return {
        image: outcome for image, outcome in outcomes.items() if isinstance(outcome, ImageFacts)
    }


def boxes_within_image(corners: NDArray[np.float64], ids: Sequence[float] | Boxes) -> Boxes:
    """Return rows for corners in fractions: cut at the edges, without empty or repeated ones."""
    corners = corners.clip(0, 1)
    rows = np.empty((len(corners), 5))
    rows[:, :2] = (corners[:, :2] + corners[:, 2:]) / 2
    rows[:, 2:4] = corners[:, 2:] - corners[:, :2]
    rows[:, 4] = ids
    # Rounded as they will be written.
    distinct = dict.fromkeys(tuple(row) for row in rows.round(6).tolist() if row[2] and row[3])
    return np.array(list(distinct), np.float32).reshape(-1, 5)
