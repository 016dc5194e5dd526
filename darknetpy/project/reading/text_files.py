"""Pairs .txt files with images, and tells YOLO's label files from other tables and from prose."""

from __future__ import annotations

import filecmp
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from darknetpy.data.sets.annotations.columns import (
    IMAGE_DIALECTS,
    OPEN_IMAGES_TOOLKIT,
    Columns,
    Dialect,
    count_numbers,
    kinds_of,
)
from darknetpy.data.sets.annotations.records import AnnotationFile
from darknetpy.data.sets.annotations.tables import fits, read_table
from darknetpy.data.sets.survey import ImageFacts, Surveyor
from darknetpy.errors import DarknetError
from darknetpy.formats.labels import Row, find_label, read_rows
from darknetpy.formats.printable import counted, excerpt
from darknetpy.project import notes
from darknetpy.project.reading.contents import Contents
from darknetpy.project.reading.exports import export_folder
from darknetpy.project.reading.image_index import ImageIndex
from darknetpy.project.reading.row_shapes import RowEvidence

_YOLO = Dialect("YOLO's labels", "class_id cx cy w h")
_SLIP = re.compile(r"(?:\.xml|\.json|\.txt|[-_.]labels?| +)+$", re.IGNORECASE)
_GREY_LEVELS = 4  # Saving a picture again moves its thumbnail by less.
_LARGE_BYTES = 1 << 20  # A file that is too large for one image's labels may be a whole set's.


@dataclass
class TextFiles:
    yolo: dict[Path, Path] = field(default_factory=dict)  # Each image's label file.
    misplaced: set[Path] = field(default_factory=set)  # Images whose file training would not find.
    evidence: dict[Path, RowEvidence] = field(default_factory=dict)  # By the files' folder.
    tables: dict[Path, AnnotationFile] = field(default_factory=dict)  # Likewise in other dialects.
    unusable: dict[Path, str] = field(default_factory=dict)  # Why an image's file gives no labels.
    unpaired: list[Path] = field(default_factory=list)  # They may be tables for a whole set.


@dataclass
class _Folder:
    """What the text files of images in one folder hold."""

    votes: Counter[Dialect] = field(default_factory=Counter)
    numeric_rows: int = 0
    evidence: RowEvidence = field(default_factory=RowEvidence)

    def add(self, rows: list[Row], given: Dialect | None) -> bool:
        """Take in a file, and return whether any of its rows could be a box."""
        self.votes[_YOLO] += (numeric := self.evidence.add(rows))
        if given:
            self.votes[given] += sum(fits(given, fields) for _, fields in rows)
        if numeric < len(rows):
            kinds = [kinds_of(fields) for _, fields in rows]
            self.votes.update(x for x in IMAGE_DIALECTS for row in kinds if x.shows_in(row))
            numeric = max(numeric, sum(count_numbers(row) >= 3 for row in kinds))
        self.numeric_rows += numeric
        return numeric > 0

    def dialect(self, folder: Path) -> Dialect | None:
        best = max((_YOLO, *IMAGE_DIALECTS), key=self.votes.__getitem__)
        if not self.votes[best] or (best is not _YOLO and self.votes[best] < self.numeric_rows / 2):
            return None
        tied = [x for x in IMAGE_DIALECTS if self.votes[x] == self.votes[best]]
        if (
            sum("score" in x.meanings for x in tied) > 1
        ):  # Among fractions, it may be at either end.
            return None
        is_toolkits = folder.name == "Label" and best.columns == "class x y w h"
        return OPEN_IMAGES_TOOLKIT if is_toolkits else best


def find_text_files(
    contents: Contents, index: ImageIndex, known: Collection[Path], columns: Columns
) -> TextFiles:
    """`known` files are no label files."""
    found = TextFiles()
    given = columns.row if columns.row and "image" not in columns.row.meanings else None
    usual = _usual_files(contents.images, found)
    strays = _stray_files(contents, index, {*known, *usual.values()}, columns, found)
    folders: dict[Path, _Folder] = defaultdict(_Folder)
    has_boxes: dict[Path, bool | None] = {}  # None is an empty file; False one of prose.
    for path in dict.fromkeys([*usual.values(), *(x for own in strays.values() for x in own)]):
        try:
            rows = read_rows(path)
        except DarknetError:
            has_boxes[path] = False
        else:
            has_boxes[path] = folders[path.parent].add(rows, given) if rows else None
    dialects = _dialects(folders, given)
    found.evidence = {folder: own.evidence for folder, own in folders.items()}
    exports = {export_folder(folder): x for folder, x in dialects.items()}
    usual_folders = {path.parent for path in usual.values()}

    def dialect_of(path: Path) -> Dialect | None:
        """A folder of bad rows or of empty files is read as the rest of its export is."""
        if has_boxes[path] is False:
            return None
        if path.parent in dialects:
            return dialects[path.parent]
        folder = folders.get(path.parent)
        if folder is None:  # All its files are empty.
            return exports.get(export_folder(path.parent), _YOLO)
        in_place = path.parent in usual_folders and folder.numeric_rows
        return exports.get(export_folder(path.parent)) if in_place else None

    for image in contents.images:
        own = usual.get(image)
        if own and (has_boxes[own] or (has_boxes[own] is None and own.parent in dialects)):
            paths = [own]
        else:
            paths = [*([own] if own else []), *_near(strays.get(image, []), image, usual_folders)]
        usable = sorted(filter(dialect_of, paths), key=lambda path: not has_boxes[path])
        if not usable or not (dialect := dialect_of(path := usable[0])):
            if paths:
                found.unusable.setdefault(image, _why_unusable(paths[0]))
        elif twin := _differing_twin(path, usable[1:]):
            found.unusable[image] = f"{path} and {twin.name} both have the name of {image.name}."
        elif dialect is _YOLO:
            found.yolo[image] = path
            found.misplaced.update([image] if path != own else [])
        else:
            found.tables[image] = read_table(_below_header(read_rows(path)), dialect, path)
    if moved := [
        f"{found.yolo[x]} should be {x.with_suffix('.txt')}" for x in sorted(found.misplaced)
    ]:
        notes.warn(
            f"{counted(len(moved), 'label file')} taken from where training would not look.", moved
        )
    return found


def _dialects(folders: dict[Path, _Folder], given: Dialect | None) -> dict[Path, Dialect]:
    """-columns is for the folders that it fits; for YOLO's own only if it fits no others."""
    dialects = {path: x for path, folder in folders.items() if (x := folder.dialect(path))}
    if given:
        fitting = [x for x, own in folders.items() if own.votes[given] > own.numeric_rows / 2]
        foreign = [path for path in fitting if dialects.get(path) is not _YOLO]
        dialects.update(dict.fromkeys(foreign or fitting, given))
    return dialects


def _usual_files(images: list[Path], found: TextFiles) -> dict[Path, Path]:
    """Return the file that training would read for each image, unless another image has it too."""
    sharers = defaultdict(list)
    for image in images:
        if written := find_label(image):
            sharers[Path(written)].append(image)
    files = {}
    for label, own in sharers.items():
        # masks/a.png finds labels/a.txt as well as images/a.jpg does.
        meant = [x for x in own if x.parent == label.parent or "images" in x.parent.name.lower()]
        first, *others = meant or own
        if all(_same_picture(first, other) for other in others):
            files[first] = label
            reason, unusable = f"{label} is {first.name}'s.", [x for x in own if x != first]
        else:
            both = " and ".join(map(str, own))
            reason, unusable = f"{both} share {label.name}. Rename the one it is not for.", own
        found.unusable.update(dict.fromkeys(unusable, reason))
    return files


def _same_picture(first: Path, second: Path) -> bool:
    """Return whether one file is the other saved in another format."""
    facts = list(Surveyor().look_at([first, second], lambda _: None))
    thumbnails = [x.thumbnail for x in facts if isinstance(x, ImageFacts)]
    return (
        len(thumbnails) == 2
        and max(abs(a - b) for a, b in zip(*thumbnails, strict=True)) <= _GREY_LEVELS
    )


def _stray_files(
    contents: Contents,
    index: ImageIndex,
    taken: Collection[Path],
    columns: Columns,
    found: TextFiles,
) -> dict[Path, list[Path]]:
    """Return for each image the other files with its name, such as a.xml.txt or label_2/a.txt."""
    strays, orphans = defaultdict(list), []
    described_as_a_set = columns.row and "image" in columns.row.meanings
    shared = {Path(find_label(image) or "") for image in found.unusable}
    for path in contents.with_suffix(".txt"):
        if path in taken or path in shared:
            continue
        if image := index.find(path.stem, path) or index.find(_SLIP.sub("", path.stem), path):
            strays[image].append(path)
            continue
        try:
            rows = read_rows(path)[:100]
        except DarknetError:
            if path.is_file() and path.stat().st_size > _LARGE_BYTES:
                found.unpaired.append(path)
            continue
        (folder := _Folder()).add(rows, None)
        names_images = any("i" in kinds_of(fields) for _, fields in rows)
        if folder.dialect(path.parent) and not (names_images or described_as_a_set):
            orphans.append(path)
        elif any(len(fields) >= 5 for _, fields in rows):
            found.unpaired.append(path)
    if orphans:
        notes.warn(f"{counted(len(orphans), 'label file')} without an image left out.", orphans)
    return strays


def _near(strays: list[Path], image: Path, usual_folders: Collection[Path]) -> Iterator[Path]:
    """Yield the nearest first, and none that has merely lost its own image in another export."""
    own = export_folder(image.parent)
    for path in sorted(strays, key=lambda x: -len(set(x.parts) & set(image.parts))):
        if path.parent not in usual_folders or export_folder(path.parent) == own:
            yield path


def _differing_twin(path: Path, others: list[Path]) -> Path | None:
    """Return another file in the same folder that is as likely to be meant."""
    twins = (x for x in others if x.parent == path.parent and len(x.name) == len(path.name))
    return next((x for x in twins if not filecmp.cmp(x, path, shallow=False)), None)


def _below_header(rows: list[Row]) -> list[Row]:
    return rows[1:] if rows and set(kinds_of(rows[0][1])) == {"w"} else rows


def _why_unusable(path: Path) -> str:
    try:
        rows = read_rows(path)
    except DarknetError as fault:
        return str(fault)
    if numeric := [row for row in rows if count_numbers(kinds_of(row[1])) >= 4]:
        line, fields = numeric[0]
        return (
            f"{path}:{line}: `{excerpt(' '.join(fields))}` is no YOLO row, which is a class's "
            "number and four fractions. Name its columns, as in -columns "
            "class,left,top,right,bottom."
        )
    return f"{path} holds no boxes."
