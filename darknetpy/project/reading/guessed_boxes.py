"""Recognises the boxes that `label` or `-save_labels` wrote, in whatever format they come back."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from darknetpy.data.sets.annotations.guesses import (
    GUESSES_FILE,
    NamedBox,
    read_guesses,
    same_boxes,
)
from darknetpy.errors import DarknetError
from darknetpy.paths import cache_folder
from darknetpy.project.reading.contents import Contents, entries_of
from darknetpy.project.reading.image_index import upload_name
from darknetpy.project.reading.labellings import Labelling


def mark_guesses(labellings: Sequence[Labelling], contents: Contents) -> None:
    """Set `guessed` where a record knows the image. It knows better than a tool's own marks."""
    beside = {x.source.parent / GUESSES_FILE for x in labellings if not x.annotation}
    paths = sorted({*filter(Path.is_file, beside), *contents.named(GUESSES_FILE)})
    records = [(*read_guesses(path), False) for path in paths]
    # A tool's export leaves the record behind, so `label` keeps a copy in the cache.
    for path in entries_of(cache_folder() / "guesses"):
        with suppress(DarknetError):
            records.append((*read_guesses(path), True))
    by_name = defaultdict(list)
    for labelling in labellings if records else ():
        by_name[upload_name(labelling.image.path.name)].append(labelling)
    known, guesses = [], []
    for images, names, is_copy in records:
        compared = [
            (labelling, _is_guess(labelling, boxes, () if is_copy else names))
            for name, boxes in images.items()
            for labelling in by_name.get(upload_name(name), ())
        ]
        # A copy may be of other images with the same names, whose empty entries would match.
        if not is_copy or any(same and len(x.image.boxes) for x, same in compared):
            known += [labelling for labelling, _ in compared]
            guesses += [labelling for labelling, same in compared if same]
    for labelling in known:
        labelling.image.guessed = labelling.scored = False
    for labelling in guesses:
        labelling.image.guessed = True


def _is_guess(labelling: Labelling, guess: Sequence[NamedBox], names: Sequence[str]) -> bool:
    """Return whether the labels are the guess. If they have only ids, those become the model's."""
    size = labelling.image.facts.width, labelling.image.facts.height
    if (
        not labelling.annotation
        and names
        and labelling.image.boxes[:, 4].max(initial=0) < len(names)
    ):
        own, labelling.names = labelling.names, names
        if same_boxes(labelling.named_boxes(), guess, size):
            return True
        labelling.names = own
    return same_boxes(labelling.named_boxes(), guess, size)
