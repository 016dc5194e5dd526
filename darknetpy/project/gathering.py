"""Reads a project's sources as one set: the folder that was named, and those it had before."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from darknetpy.errors import DarknetError
from darknetpy.formats.printable import counted
from darknetpy.project import notes
from darknetpy.project.class_numbers import ClassNumbers
from darknetpy.project.earlier import EarlierProject
from darknetpy.project.labelled_images import Gathered, LabelledImage
from darknetpy.project.reading.contents import UNPACKED_MARK
from darknetpy.project.record import RECORD_FILE, KnownImage, Source

Gather = Callable[[Source], Gathered]

_REPLACES = 0.9  # A source with this share of another's images is that one, moved or exported anew.


@dataclass
class WholeSet:
    classes: ClassNumbers
    images: list[LabelledImage] = field(default_factory=list)
    stated: dict[Path, str] = field(default_factory=dict)  # Sides, where a source has a split.
    stated_by: list[str] = field(default_factory=list)
    known: dict[Path, KnownImage] = field(default_factory=dict)


def read_sources(
    named: Source, own: EarlierProject | None, gather: Gather
) -> dict[Source, Gathered]:
    """Return what each source holds, the newest last."""
    if not own:
        return {named: gather(named)}
    remembered = {_moved(source, own): source.folder for source in own.record.sources}
    around = next((x for x in remembered if _holds(x.folder, named.folder)), None)
    if around or (remembered and Path(named.folder) == own.folder):
        _refuse_absent(remembered, own)
        return _read_again(list(remembered), around, named, gather)
    newest = gather(named)
    found = own.recognise([image for image in newest.images if not image.guessed])
    here = {known.sha256 for known in found.values()}
    listed = [known for known in own.record.images if known.listed]
    if not own.record.sources:
        _refuse_loss([x for x in listed if x.sha256 not in here], len(listed), own, named)
    covered = []
    for source, was_at in remembered.items():
        had = [known.sha256 in here for known in listed if _holds(was_at, known.path)]
        if had and sum(had) >= _REPLACES * len(had) and Path(source.folder) != own.folder:
            covered.append(source)
    # An old source under a new path keeps its place, so that later corrections still win.
    same = [x for x in remembered if _holds(named.folder, x.folder)]
    same = same or [x for x in covered if not os.path.isdir(x.folder)][:1]
    if same:
        sources = [named if x == same[0] else x for x in remembered if x not in same[1:]]
    else:
        sources = [*(x for x in remembered if x not in covered), named]
    _refuse_absent(sources, own)
    for source in (x for x in sources if x != named):
        notes.tell(f"The project keeps the images of {source.folder}.")
    return {source: newest if source == named else gather(source) for source in sources}


def read_afresh(named: Source, own: EarlierProject, gather: Gather) -> dict[Source, Gathered]:
    """Return what the sources hold that still exist, for a project that is named alone."""
    remembered = [_moved(source, own) for source in own.record.sources]
    if gone := [x.folder for x in remembered if not os.path.isdir(x.folder)]:
        notes.tell("These sources are gone, and the project forgets them:", gone)
    sources = [x for x in remembered if x.folder not in gone] or [named]
    sources = [named if x.folder == named.folder else x for x in sources]
    around = next((x for x in sources if _holds(x.folder, named.folder)), None)
    return _read_again(sources, around, named, gather)


def _read_again(
    sources: list[Source], meant: Source | None, named: Source, gather: Gather
) -> dict[Source, Gathered]:
    """The options of `named` replace those of the source that is meant, or of the only one."""
    folders = [source.folder for source in sources]
    if given := {key: x for key, x in named._asdict().items() if x and key != "folder"}:
        if not meant and len(sources) > 1:
            summary = (
                f"-{next(iter(given))} is for one source, and this project has {len(sources)}. "
                "Name that one before the project:"
            )
            raise DarknetError(notes.with_examples(summary, folders), named.folder)
        sources = [x._replace(**given) if x == (meant or x) else x for x in sources]
    if not meant or len(sources) > 1:
        notes.tell("The project's sources are read again; to add one, name it first.", folders)
    return {source: gather(source) for source in sources}


def _holds(folder: str, path: str) -> bool:
    """Return whether reading the folder reads the path. An unpacked zip is a source of its own."""
    if not Path(path).is_relative_to(folder):
        return False
    below = Path(path).relative_to(folder)
    steps = [below, *below.parents][:-1]
    return not any(os.path.exists(Path(folder, step, UNPACKED_MARK)) for step in steps)


def _moved(source: Source, own: EarlierProject) -> Source:
    """Return the source where it is now: moved along with the project, or at its old place."""

    def now(path: str, exists: Callable[[str], bool]) -> str | None:
        along = os.path.normpath(own.folder / os.path.relpath(path, own.record.folder))
        return next(filter(exists, (along, path)), None)

    return source._replace(
        folder=now(source.folder, os.path.isdir) or source.folder,
        names=source.names and now(source.names, os.path.isfile),
    )


def _refuse_absent(sources: Iterable[Source], own: EarlierProject) -> None:
    for source in (x for x in sources if not os.path.isdir(x.folder)):
        raise DarknetError(
            f"its source {source.folder} is not there. Bring it back, or name its new place "
            "before the project. If it is gone for good, add -fresh, which draws a new split; or, "
            f"to keep the split, delete {RECORD_FILE} here and run `init` on each other source.",
            own.folder,
        )


def _refuse_loss(
    absent: Sequence[KnownImage], listed: int, own: EarlierProject, named: Source
) -> None:
    """A project without a record does not say where its images came from."""
    elsewhere = [
        known.path
        for known in absent
        if os.path.exists(known.path) and not Path(known.path).is_relative_to(named.folder)
    ]
    if len(elsewhere) > listed / 2:
        summary = (
            f"{counted(len(elsewhere), 'image')} of this project are not in {named.folder}. Run "
            "`init` on their folder first, so that the project remembers it; or add -fresh."
        )
        raise DarknetError(notes.with_examples(summary, elsewhere), own.folder)


def merge(
    sources: dict[Source, Gathered], earlier: EarlierProject | None, classes: ClassNumbers
) -> WholeSet:
    """Join the sources. An image that several have gets the newest labels that a person made."""
    whole = WholeSet(classes)
    every = [image for gathered in sources.values() for image in gathered.images]
    whole.known = earlier.recognise(every) if earlier else {}
    for source, (names, images, sides, stated_by, numbered) in sources.items():
        if numbered and classes.would_guess(names):
            raise DarknetError(
                "these labels have no list of classes, and the project's may be in another order. "
                "Name this folder before the project, and give its list with -names: the "
                "project's .names file, if that is theirs too.",
                source.folder,
            )
        replaced = {image.facts.digest for image in images if not image.guessed}
        others = (x.boxes[:, 4].tolist() for x in whole.images if x.facts.digest not in replaced)
        classes.renumber(names, images, whole.known, {int(x) for ids in others for x in ids})
        labelled = {image.facts.digest for image in whole.images if not image.guessed}
        images = [x for x in images if not (x.guessed and x.facts.digest in labelled)]
        newer = {image.facts.digest for image in images}
        whole.images = [x for x in whole.images if x.facts.digest not in newer] + images
        if any(side != "train" for side in sides.values()):
            whole.stated |= {path: side.replace("val", "valid") for path, side in sides.items()}
            whole.stated_by += [os.path.relpath(path, source.folder) for path in stated_by]
    return whole
