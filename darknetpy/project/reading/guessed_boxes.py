"""Recognises the boxes that `label` or `-save_labels` wrote, in whatever format they come back."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from darknetpy.data.sets.annotations.guesses import (
    GUESSES_FILE,
    NamedBox,
    read_guesses_and_names,
    same_boxes,
)
from darknetpy.errors import DarknetError
from darknetpy.paths import cache_folder
from darknetpy.project.reading.contents import Contents, entries_of
from darknetpy.project.reading.image_index import upload_name
from darknetpy.project.reading.labellings import Labelling


def mark_guesses(labellings: Sequence[Labelling], contents: Contents) -> None:
    """Set `guessed` where a record knows the image. It knows better than a tool's own marks."""
    beside = {x.source.parent / GUESSES_FILE for x in labellings if x.image.label_file}
    records = {*filter(Path.is_file, beside), *contents.named(GUESSES_FILE)}
    cached = [x for x in entries_of(cache_folder() / "guesses") if x.suffix == ".json"]
    by_name = defaultdict(list)
    for labelling in labellings if records or cached else ():
        by_name[upload_name(labelling.image.path.name)].append(labelling)
    verdicts: dict[int, tuple[Labelling, bool]] = {}
    for path in (*sorted(records), *cached):
        # A tool's export leaves the record behind, so `label` keeps a copy in the cache.
        with suppress(DarknetError if path in cached else ()):
            images, names = read_guesses_and_names(path)
            compared = [
                (labelling, _is_guess(labelling, boxes, names))
                for name, boxes in images.items()
                for labelling in by_name.get(upload_name(name), ())
            ]
            # A copy may be of other images with the same names, whose empty entries would match.
            if path in records or any(same and len(x.image.boxes) for x, same in compared):
                for labelling, same in compared:
                    earlier = verdicts.get(id(labelling), (labelling, False))[1]
                    verdicts[id(labelling)] = labelling, same or earlier
    for labelling, same in verdicts.values():
        labelling.image.guessed, labelling.scored = same, False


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
