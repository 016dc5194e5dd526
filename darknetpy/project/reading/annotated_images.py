"""Reads a folder's XML and JSON annotations, and finds the image of each."""

from __future__ import annotations

import base64
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from darknetpy.data.sets.annotations import (
    SUFFIXES,
    AnnotatedImage,
    AnnotationFile,
    read_annotations,
)
from darknetpy.errors import DarknetError
from darknetpy.formats.printable import counted, excerpt
from darknetpy.project import notes
from darknetpy.project.reading.contents import Contents
from darknetpy.project.reading.image_index import ImageIndex, side_in
from darknetpy.project.reading.stated_split import Statement

# COCO's own folder has these beside instances_*.json.
_OTHER_COCO_TASKS = re.compile(r"(captions|person_keypoints|panoptic|stuff|image_info)_.*\.json")


class Annotation(NamedTuple):
    file: AnnotationFile
    entry: AnnotatedImage


@dataclass
class Annotations:
    by_image: dict[Path, Annotation] = field(default_factory=dict)
    sides: Statement = field(default_factory=Statement)
    unpacked: set[Path] = field(default_factory=set)  # Images that were inside their annotation.
    without_image: list[str] = field(default_factory=list)
    unknown: list[Path] = field(default_factory=list)  # XML and JSON of other kinds.


def find_annotations(
    contents: Contents,
    index: ImageIndex,
    folders: Statement,
    labelled: Collection[Path],
    scratch: Path,
) -> Annotations:
    """Give each image its annotation. `labelled` are the images that can do without one."""
    found = Annotations()
    conflicts = []
    for file in _read_all(contents, index, labelled, found):
        for entry in file.images:
            image = _image_of(file, entry, index) or _unpack(file, entry, scratch, found)
            if not image:
                found.without_image.append(f"{file.path}: {excerpt(entry.file_name, 200)}")
                continue
            new = Annotation(file, entry)
            if (side := _side(new)) and _agreement(new, image, folders) > 0:
                found.sides.add(image, side, file.path)
            if (old := found.by_image.setdefault(image, new)) is not new:
                swapped = _fit(old, image, folders) < _fit(new, image, folders)
                worse, best = (old, new) if swapped else (new, old)
                found.by_image[image] = best
                if sorted(best.entry.names) != sorted(worse.entry.names) or not _alike(best, worse):
                    conflicts.append(f"{image}: {best.file.path} is used, not {worse.file.path}")
    for image, annotation in found.by_image.items():  # A val.json may name images of train/.
        if side := _side(annotation):
            found.sides.add(image, side, annotation.file.path)
    if found.without_image:
        count = counted(len(found.without_image), "annotated image")
        notes.warn(f"{count} left out, since no file, or no single one, fits.", found.without_image)
    if conflicts:
        notes.warn(f"{counted(len(conflicts), 'image')} annotated twice, differently.", conflicts)
    return found


def _read_all(
    contents: Contents, index: ImageIndex, labelled: Collection[Path], found: Annotations
) -> list[AnnotationFile]:
    paths = contents.with_suffix(*SUFFIXES)
    if any(path.name.startswith("instances_") for path in paths):
        others = [path for path in paths if _OTHER_COCO_TASKS.fullmatch(path.name)]
        paths = [path for path in paths if path not in others]
        if others:
            notes.tell(f"{counted(len(others), 'file')} of COCO's other tasks skipped.", others)
    files, damaged = [], []
    for path in paths:
        try:
            file = read_annotations(path)
        except DarknetError as fault:
            damaged.append(DarknetError(fault.message, fault.path, fault.line))
            continue
        if file is None:
            found.unknown.append(path)
        elif file.of_one_image or file.faults or file.skipped or any(x.names for x in file.images):
            files.append(file)
        else:  # Such as a test set, whose images are no backgrounds.
            notes.warn(f"{path}: skipped, since it is empty of objects.")
            found.unknown.append(path)
    # One image's file may be skipped. Without a whole set's, a side of the split would be lost.
    whole = [fault for fault in damaged if not index.find((x := Path(fault.path or "")).stem, x)]
    if len(labelled) < len(contents.images) / 2 and (
        len(damaged) > len(files) or (whole and not any(file.of_one_image for file in files))
    ):
        if len(damaged) == 1:
            raise damaged[0]
        summary = f"{counted(len(damaged), 'annotation file')} cannot be read."
        raise DarknetError(notes.with_examples(summary, damaged), contents.folder)
    if damaged:
        notes.warn(f"{counted(len(damaged), 'damaged annotation file')} skipped.", damaged)
    return files


def _image_of(file: AnnotationFile, entry: AnnotatedImage, index: ImageIndex) -> Path | None:
    found = (index.find(name, file.path, entry.subset) for name in _names_of_image(file, entry))
    return next(filter(None, found), None)


def _names_of_image(file: AnnotationFile, entry: AnnotatedImage) -> Iterator[str]:
    if file.of_one_image:  # People rename both files, and the name inside goes stale.
        name = entry.file_name.replace("\\", "/").rpartition("/")[2]
        yield name if name.rpartition(".")[0] == file.path.stem else file.path.stem
    yield entry.file_name


def _unpack(
    file: AnnotationFile, entry: AnnotatedImage, scratch: Path, found: Annotations
) -> Path | None:
    """Write out the image that LabelMe keeps in its JSON, and name it after that file."""
    if not entry.embedded:
        return None
    with suppress(ValueError):
        content = base64.b64decode(entry.embedded)
        suffix = ".png" if content.startswith(b"\x89PNG") else ".jpg"
        image = scratch.joinpath(*file.path.parts[1:]).with_suffix(suffix)
        image.parent.mkdir(parents=True, exist_ok=True)
        image.write_bytes(content)
        found.unpacked.add(image)
        return image
    return None


def _side(annotation: Annotation) -> str | None:
    file, entry = annotation
    side = None if file.of_one_image else side_in(entry.subset) or side_in(file.path.stem)
    return side and side[0]


def _agreement(annotation: Annotation, image: Path, folders: Statement) -> int:
    """Return 1 for an annotation of a stated side, but less where a namesake may be meant."""
    if not (side := _side(annotation)):
        return 0
    return 1 if folders.sides.get(image, {side}) == {side} else -1


def _fit(annotation: Annotation, image: Path, folders: Statement) -> tuple[int, ...]:
    """Return a rank among the annotations that name one image: the higher, the likelier."""
    file, entry = annotation
    written = entry.file_name.replace("\\", "/").split("/")
    return (
        _agreement(annotation, image, folders),
        not file.of_one_image,
        file.path.stem == image.stem,
        len(set(file.path.parent.parts) & set(image.parent.parts)),
        len(set(written) & set(image.parts)),
        len(entry.names),
    )


def _alike(first: Annotation, second: Annotation) -> bool:
    pairs = zip(sorted(first.entry.corners), sorted(second.entry.corners), strict=True)
    return all(abs(a - b) <= 1.5 for a, b in pairs)
