"""Tells the exports in one folder apart, so that a question is settled once for each."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, TypeVar

from darknetpy.project.reading.image_index import side_in

Vote = TypeVar("Vote", bound=Hashable)

# The folders into which one export sorts its own files.
_PART = re.compile(
    r"(?:jpeg)?images?(?:_[0-9])?|imgs?|labels?(?:_[0-9]|txt)?|ann(?:ot(?:ation)?)?s?|xmls?|jsons?"
    r"|default|obj_\w+_data|ds[0-9]*"
)
_MAJORITY = 0.9


class Export(NamedTuple):
    kind: str
    folder: Path


@lru_cache(maxsize=4096)
def export_folder(folder: Path) -> Path:
    """Return one path for all folders of an export: `pets` for pets/valid/labels, and so on."""
    kept = (name for name in folder.parts if not _PART.fullmatch(name.lower()))
    return Path(*(side[1].strip("-_ .") if (side := side_in(name)) else name for name in kept))


def settle(votes: Sequence[Vote | None], exports: Sequence[Export]) -> list[Vote | None]:
    """Give each image that shows nothing by itself the answer that its export clearly shows.

    An export that shows nothing at all follows the others of its kind.
    """
    tallies: dict[Export | str, Counter[Vote]] = defaultdict(Counter)
    for vote, export in zip(votes, exports, strict=True):
        if vote is not None:
            tallies[export][vote] += 1
            tallies[export.kind][vote] += 1
    answers = {
        group: vote
        for group, tally in tallies.items()
        for vote, count in tally.most_common(1)
        if count >= _MAJORITY * tally.total()
    }
    return [
        answers.get(export if export in tallies else export.kind) if vote is None else vote
        for vote, export in zip(votes, exports, strict=True)
    ]


def only_fit(misfits: Counter[Vote], options: Sequence[Vote], boxes: int) -> list[Vote]:
    """Return the readings that the boxes allow, by how many each cannot explain."""
    fewest = min(misfits[option] for option in options)
    return [] if fewest > boxes / 5 else [x for x in options if misfits[x] <= 5 * fewest]
