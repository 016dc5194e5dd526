"""Reads a project's sources as one set: the folder that was named, and those it had before."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from darknetpy.errors import DarknetError
from darknetpy.formats.printable import counted
from darknetpy.project import notes
from darknetpy.project.class_numbers import ClassNumbers
from darknetpy.project.earlier import EarlierProject
from darknetpy.project.labelled_images import Gathered, LabelledImage
from darknetpy.project.record import KnownImage, Source

_REPLACES = 0.9  # A source with this share of another's images is that one, moved or exported anew.


@dataclass
class WholeSet:
    classes: ClassNumbers
    images: list[LabelledImage] = field(default_factory=list)
    stated: dict[Path, str] = field(default_factory=dict)  # Sides, where a source has a split.
    stated_by: list[str] = field(default_factory=list)
    known: dict[Path, KnownImage] = field(default_factory=dict)


def read_sources(
    named: Source, own: EarlierProject | None, gather: Callable[[Source], Gathered]
) -> dict[Source, Gathered]:
    """Return what each source holds, the newest last."""
    if not own:
        return {named: gather(named)}
    remembered = {
        now: source.folder for source in own.record.sources if (now := _moved(source, own))
    }
    around = [x for x in remembered if Path(named.folder).is_relative_to(x.folder)]
    if Path(named.folder) == own.folder and remembered and not around:
        folders = [source.folder for source in remembered]
        notes.tell("The project's sources are read again; to add one, name it first.", folders)
        return {source: gather(source) for source in remembered}
    if around:
        given = {key: value for key, value in named._asdict().items() if value}
        named = around[0]._replace(**given | {"folder": around[0].folder})
    newest = gather(named)
    found = own.recognise([image for image in newest.images if not image.guessed])
    here = {known.sha256 for known in found.values()}
    listed = [known for known in own.record.images if known.listed]
    if not own.record.sources:
        _refuse_loss([x for x in listed if x.sha256 not in here], len(listed), own, named)
    sources = {}
    for source, was_at in remembered.items():
        had = [known.sha256 in here for known in listed if Path(known.path).is_relative_to(was_at)]
        if Path(source.folder).is_relative_to(named.folder):
            if source.folder == named.folder:
                sources[named] = newest
        elif not had or sum(had) < _REPLACES * len(had):
            notes.tell(f"The project keeps the images of {source.folder}; -fresh would drop them.")
            sources[source] = gather(source)
    return sources | {named: newest}


def _moved(source: Source, own: EarlierProject) -> Source | None:
    """Return the source where it is now: at its old place, or moved along with the project."""
    along = os.path.normpath(own.folder / os.path.relpath(source.folder, own.record.folder))
    folder = next(filter(os.path.isdir, (along, source.folder)), None)
    if not folder:
        return None
    names = source.names if source.names and os.path.isfile(source.names) else None
    return source._replace(folder=folder, names=names)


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
    for source, (names, images, sides, stated_by) in sources.items():
        classes.renumber(names, images, whole.known)
        labelled = {image.facts.digest for image in whole.images if not image.guessed}
        images = [x for x in images if not (x.guessed and x.facts.digest in labelled)]
        newer = {image.facts.digest for image in images}
        whole.images = [x for x in whole.images if x.facts.digest not in newer] + images
        if any(side != "train" for side in sides.values()):
            whole.stated |= {path: side.replace("val", "valid") for path, side in sides.items()}
            whole.stated_by += [os.path.relpath(path, source.folder) for path in stated_by]
    return whole
