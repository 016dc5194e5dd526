"""The split that an export states: in a manifest, in lists, in annotations or by its folders."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from darknetpy.errors import DarknetError
from darknetpy.formats.limits import MAX_LIST_BYTES
from darknetpy.formats.lists import IMAGE_SUFFIXES
from darknetpy.formats.paths import plain_spelling
from darknetpy.formats.printable import counted
from darknetpy.formats.text import read_text
from darknetpy.project import notes
from darknetpy.project.reading.contents import Contents
from darknetpy.project.reading.image_index import ImageIndex, side_in
from darknetpy.project.reading.manifests import Manifest

_PLAIN_FOLDER = re.compile(r"(?:obj_)?(train|val|test)(?:ing|id|idation)?(?:[0-9]{4}|_data)?")
_HAS_THE_CLASS = re.compile(r"\s+(?:-?1|0)$")  # It ends the lines of VOC's list for one class.


@dataclass
class Statement:
    """What one kind of source says: for each image that it names, the sides."""

    sides: dict[Path, set[str]] = field(default_factory=lambda: defaultdict(set))
    sources: dict[Path, None] = field(default_factory=dict)  # in order

    def add(self, image: Path, side: str, source: Path) -> None:
        self.sides[image].add(side)
        self.sources[source] = None

    def update(self, other: Statement) -> None:
        for image, sides in other.sides.items():
            self.sides[image] |= sides
        self.sources.update(other.sources)


def folder_sides(images: Sequence[Path], top: Path) -> Statement:
    """Return the sides that folders such as `valid` or `val2017` give their images.

    A looser name, such as `road_test`, counts only beside its like for training.
    """
    folders = {
        above for folder in {x.parent for x in images} for above in (folder, *folder.parents)
    }
    named = {x: side for x in folders if not top.is_relative_to(x) and (side := side_in(x.name))}
    trained = {(x.parent, prefix) for x, (side, prefix) in named.items() if "train" in side}

    @cache
    def outermost(folder: Path) -> Path | None:
        for above in (*reversed(folder.parents), folder):
            if above in named and (
                _PLAIN_FOLDER.fullmatch(above.name.lower())
                or (above.parent, named[above][1]) in trained
            ):
                return above
        return None

    statement = Statement()
    for image in images:
        if folder := outermost(image.parent):
            statement.add(image, named[folder][0], folder)
    return statement


def named_lists(contents: Contents, known: Collection[Path]) -> list[tuple[str, Path]]:
    """Return the sides and paths of files such as val.txt, other than the `known` ones."""
    stems = {image.stem for image in contents.images}
    lists: list[tuple[str, Path]] = []
    of_a_class: list[tuple[str, Path]] = []
    for path in contents.with_suffix(".txt", ".list"):
        if path.stem in stems or path in known or not (side := side_in(path.stem)):
            continue
        if "ImageSets" not in path.parts[-3:]:
            lists.append((side[0], path))
        elif path.parent.name in ("Main", "ImageSets"):  # The others are of VOC's other tasks.
            (of_a_class if side[1] else lists).append((side[0], path))
    # VOC has a list for each class as well, and VoTT writes only those.
    whole = {path.parent for _, path in lists}
    return lists + [(side, path) for side, path in of_a_class if path.parent not in whole]


def follow_outwards(
    contents: Contents, manifests: Sequence[Manifest], lists: Sequence[tuple[str, Path]]
) -> None:
    """Add the images outside the folder that its manifests and lists name."""
    inside = [manifest for manifest in manifests if manifest.path.is_relative_to(contents.folder)]
    places = dict.fromkeys(path for manifest in inside for _, path in manifest.places)
    for folder in filter(os.path.isdir, places):
        if not folder.is_relative_to(contents.folder):
            contents.add_folder(folder)
    index, found = None, dict[Path, None]()
    for path in dict.fromkeys([*filter(os.path.isfile, places), *(path for _, path in lists)]):
        for line in _lines(path):
            image = os.path.normpath(os.path.join(path.parent, plain_spelling(line)))
            outside = not image.startswith(os.path.join(contents.folder, ""))
            if outside and image.lower().endswith(IMAGE_SUFFIXES) and os.path.isfile(image):
                index = index or ImageIndex(contents.images)
                # In a copied folder, the lists still name the originals.
                twin = index.find(line, path)
                if not (twin and twin.is_file() and twin.stat().st_size == os.path.getsize(image)):
                    found[Path(image)] = None
    contents.images += found


def listed_sides(places: Sequence[tuple[str, Path]], images: Sequence[Path]) -> Statement:
    """Return the sides that lists and folders give. `images` are all, labelled or not."""
    statement = Statement()
    if not places:
        return statement
    index = ImageIndex(images)
    real_folder = cache(lambda folder: Path(os.path.realpath(folder)))
    by_folder = defaultdict(list)
    for image in images:
        by_folder[real_folder(image.parent)].append(image)
    for side, place in dict.fromkeys(places):
        if place.is_dir():
            top = real_folder(place)
            found = [
                x for above, own in by_folder.items() if above.is_relative_to(top) for x in own
            ]
        else:
            meant = {line: index.find(line, place) for line in _lines(place)}
            found = [image for image in meant.values() if image]
            lost = [line for line, image in meant.items() if not image]
            if lost and (found or lost[0].lower().endswith(IMAGE_SUFFIXES)):
                count = counted(len(lost), "line")
                notes.warn(f"{place}: no image, or no single one, was found for {count}.", lost)
        for image in found:
            statement.add(image, side, place)
    return statement


def _lines(path: Path) -> Iterator[str]:
    """Yield the images of a list, without what some tools write after them."""
    try:
        lines = read_text(path, "image list", MAX_LIST_BYTES).lines
    except DarknetError as error:
        notes.warn(f"{error} It is not used for the split.")
        return
    for line in map(str.strip, lines):
        if line and not line.startswith("#"):
            first = line.split(maxsplit=1)[0]
            if "ImageSets" in path.parts[-3:] and "_" in path.stem:
                line = _HAS_THE_CLASS.sub("", line)
            yield first if first.lower().endswith(IMAGE_SUFFIXES) else line


def settle_sides(
    statements: Sequence[Statement], images: Sequence[Path]
) -> tuple[dict[Path, str], list[Path]]:
    """Return `train`, `val` or `test` for each image, and the files and folders that said so.

    The first statement that names an image decides. One that holds nothing out is passed over.
    """
    stated: dict[Path, set[str]] = {}
    sources: list[Path] = []
    for statement in statements:
        own = {x: sides for x in images if x not in stated and (sides := statement.sides.get(x))}
        if any(sides & {"val", "test"} for sides in own.values()):
            stated.update(own)
            sources += statement.sources
    scored = any("val" in sides for sides in stated.values())
    order = ("val", "train", "trainval", "test") if scored else ("test", "train", "trainval")
    if both := [x for x, sides in stated.items() if {order[0], "train"} <= sides]:
        count = counted(len(both), "image")
        notes.warn(f"The export names {count} for both training and scoring; each gets one side.")
    settled = {x: next(side for side in order if side in sides) for x, sides in stated.items()}
    return {x: settled.get(x, "train").replace("trainval", "train") for x in images}, sources
