"""One file's labels for one image, and the choice among several for the same image."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from darknetpy.data.sets.annotations.guesses import NamedBox, all_among
from darknetpy.errors import DarknetError
from darknetpy.formats.limits import MAX_BAD_SHARE
from darknetpy.formats.printable import counted
from darknetpy.project import notes
from darknetpy.project.labelled_images import LabelledImage
from darknetpy.project.reading.annotated_images import Annotation

_SAME_PIXELS = 2.01  # Formats round differently, and some count pixels from 1.
_TWICE = "annotated twice, differently. Move the wrong files out of the folder."


@dataclass(slots=True)
class Labelling:
    image: LabelledImage  # Its classes are places in `names`.
    names: Sequence[str]
    source: Path
    annotation: Annotation | None = None  # YOLO's label files have none.
    incomplete: bool = False  # It has objects that gave no box.
    scored: bool = False  # Its boxes have a confidence, as some model's would.
    remark: str | None = None  # What had to be done to it. It follows "3 images".
    doubt: str | None = None  # Likewise why it cannot be used, with the remedy.

    def named_boxes(self) -> list[NamedBox]:
        return [(self.names[int(k)], x, y, w, h) for x, y, w, h, k in self.image.boxes.tolist()]


def choose(labellings: Iterable[Labelling]) -> list[Labelling]:
    """Return the labelling that counts for each image. Raise if many are in doubt."""
    rivals = defaultdict(list)
    for labelling in labellings:
        rivals[labelling.image.path].append(labelling)
    chosen, doubts, replaced = [], defaultdict(list), dict[Path, None]()
    for path, own in rivals.items():
        best, *others = sorted(own, key=_rank, reverse=True)
        equals = [x for x in others if _rank(x)[:-1] == _rank(best)[:-1]]
        if best.doubt:
            doubts[best.doubt].append(f"{path}, by {best.source}")
        elif rival := next((x for x in equals if not _agrees(x, best)), None):
            doubts[_TWICE].append(f"{path}: {best.source} and {rival.source}")
        else:
            chosen.append(best)
            replaced.update((x.source, None) for x in others if not _agrees(x, best))
    for doubt, examples in doubts.items():
        if len(examples) > MAX_BAD_SHARE * len(rivals):
            summary = f"{counted(len(examples), 'image')} of {len(rivals):,} {doubt}"
            raise DarknetError(notes.with_examples(summary, examples))
        notes.warn(f"Left out: {counted(len(examples), 'image')} {doubt}", examples)
    if replaced:
        notes.tell("A .txt file, a nearer file or a person's is used in place of:", list(replaced))
    return _with_guesses_last(chosen)


def _rank(labelling: Labelling) -> tuple[bool, int, bool, tuple[int, ...], int]:
    """A person's labels come first; then those with objects; then a .txt file, or the nearest."""
    image, annotation = labelling.image, labelling.annotation
    by_person = not (image.guessed or labelling.scored)
    content = 2 if labelling.doubt else 3 if len(image.boxes) else int(labelling.incomplete)
    return (
        by_person,
        content,
        not annotation,
        annotation.fit if annotation else (),
        len(image.boxes),
    )


def _agrees(lesser: Labelling, best: Labelling) -> bool:
    size = best.image.facts.width, best.image.facts.height
    boxes, others = (
        [(name.casefold(), x, y, w, h) for name, x, y, w, h in labelling.named_boxes()]
        for labelling in (lesser, best)
    )
    return best.image.guessed or all_among(boxes, others, size, _SAME_PIXELS)


def _with_guesses_last(chosen: list[Labelling]) -> list[Labelling]:
    """Mark scored boxes as guesses, and drop those for a file that a person has labelled too."""
    scored = [x for x in chosen if x.scored and not x.image.guessed]
    if any(len(x.image.boxes) and not (x.scored or x.image.guessed) for x in chosen):
        for labelling in scored:
            labelling.image.guessed = True
    elif scored:
        notes.tell(
            "All boxes have a confidence, so a model may have made them. The score will then say "
            "how well that model is imitated."
        )
    by_person = {x.image.facts.digest for x in chosen if not x.image.guessed}
    return [x for x in chosen if not (x.image.guessed and x.image.facts.digest in by_person)]
