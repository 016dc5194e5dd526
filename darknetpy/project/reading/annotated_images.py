"""Reads a folder's annotations in XML, JSON and tables, and finds the image of each."""

from __future__ import annotations

import base64
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from darknetpy.data.sets.annotations.columns import Columns
from darknetpy.data.sets.annotations.documents import SUFFIXES, read_annotations
from darknetpy.data.sets.annotations.guesses import GUESSES_FILE
from darknetpy.data.sets.annotations.records import AnnotatedImage, AnnotationFile
from darknetpy.errors import DarknetError
from darknetpy.formats.printable import counted, excerpt
from darknetpy.project import notes
from darknetpy.project.reading.contents import Contents
from darknetpy.project.reading.exports import Export, export_folder
from darknetpy.project.reading.image_index import ImageIndex, side_in
from darknetpy.project.reading.stated_split import Statement
from darknetpy.project.reading.text_files import TextFiles

# COCO's own folder has these beside instances_*.json.
_OTHER_COCO_TASKS = re.compile(r"(captions|person_keypoints|panoptic|stuff|image_info)_.*\.json")
BACKGROUNDS = re.compile(r"(?:instances_)?(?:background|negative)s?(?:[-_ ]images)?", re.I)


class Annotation(NamedTuple):
    image: Path
    file: AnnotationFile
    entry: AnnotatedImage
    export: Export
    fit: tuple[int, ...] = ()  # Among the annotations that name one image, the highest is meant.


@dataclass
class Annotations:
    matched: list[Annotation] = field(default_factory=list)
    sides: Statement = field(default_factory=Statement)
    unpacked: set[Path] = field(default_factory=set)  # Images that were inside their annotation.
    without_image: list[str] = field(default_factory=list)
    unknown: list[Path] = field(default_factory=list)  # Files of other kinds.


def find_annotations(
    contents: Contents,
    index: ImageIndex,
    folders: Statement,
    texts: TextFiles,
    columns: Columns,
    scratch: Path,
) -> Annotations:
    """Read the folder's annotations, and match them with its images."""
    found = Annotations()
    files, damaged = _read_all(contents, texts.unpaired, columns, found)
    for file in files:
        export = Export(file.kind, export_folder(file.path.parent))
        for entry in file.images:
            if image := _image_of(file, entry, index) or _unpack(file, entry, scratch, found):
                found.matched.append(Annotation(image, file, entry, export))
            else:
                found.without_image.append(f"{file.path}: {excerpt(entry.file_name, 200)}")
    _drop_namesakes_of_other_exports(found)
    for image, file in texts.tables.items():
        export = Export(file.kind, export_folder(file.path.parent))
        found.matched.append(Annotation(image, file, file.images[0], export))
    _add_unnamed_backgrounds(contents.images, found)
    found.matched = [x._replace(fit=_fit(x, folders)) for x in found.matched]
    _note_sides(found, folders)
    _skip_or_refuse(damaged, files, contents, index, texts.yolo, found)
    return found


def _read_all(
    contents: Contents, tables: Sequence[Path], columns: Columns, found: Annotations
) -> tuple[list[AnnotationFile], list[DarknetError]]:
    paths = [x for x in (*contents.with_suffix(*SUFFIXES), *tables) if x.name != GUESSES_FILE]
    if any(path.name.startswith("instances_") for path in paths):
        others = [path for path in paths if _OTHER_COCO_TASKS.fullmatch(path.name)]
        paths = [path for path in paths if path not in others]
        if others:
            notes.tell(f"{counted(len(others), 'file')} of COCO's other tasks skipped.", others)
    files, damaged = [], []
    for path in paths:
        try:
            file = read_annotations(path, columns)
        except DarknetError as fault:
            damaged.append(DarknetError(fault.message, fault.path, fault.line))
            continue
        if file is None:
            found.unknown.append(path)
        elif file.of_one_image or file.faults or _says_what_is_there(file):
            files.append(file)
        else:  # Such as a test set, whose images are no backgrounds.
            notes.warn(f"{path}: skipped, since it is empty of objects.")
            found.unknown.append(path)
    return files, damaged


def _says_what_is_there(file: AnnotationFile) -> bool:
    return (
        any(image.names or image.incomplete or image.guessed for image in file.images)
        or any(map(BACKGROUNDS.fullmatch, (file.path.stem, *file.path.parts[-3:-1])))
        or (file.path.parent / GUESSES_FILE).is_file()
    )


def _skip_or_refuse(
    damaged: list[DarknetError],
    files: list[AnnotationFile],
    contents: Contents,
    index: ImageIndex,
    with_label_file: Collection[Path],
    found: Annotations,
) -> None:
    """One image's file may be skipped. Without a whole set's, a side of the split would be lost."""
    if not damaged:
        return
    whole = [fault for fault in damaged if not index.find((x := Path(fault.path or "")).stem, x)]
    labelled = {*with_label_file, *(annotation.image for annotation in found.matched)}
    needed = len(with_label_file) < len(contents.images) / 2 and len(labelled) < len(
        contents.images
    )
    if needed and (len(damaged) > len(files) or (whole and not any(x.of_one_image for x in files))):
        if len(damaged) == 1:
            raise damaged[0]
        summary = f"{counted(len(damaged), 'annotation file')} cannot be read."
        raise DarknetError(notes.with_examples(summary, damaged), contents.folder)
    notes.warn(f"{counted(len(damaged), 'damaged annotation file')} skipped.", damaged)


def _drop_namesakes_of_other_exports(found: Annotations) -> None:
    """Where an export has its own images, one that it lacks is not another export's namesake."""

    def is_own(annotation: Annotation) -> bool:
        return export_folder(annotation.image.parent).is_relative_to(annotation.export.folder)

    owned = [x.image in found.unpacked or is_own(x) for x in found.matched]
    tally = Counter((x.export, own) for x, own in zip(found.matched, owned, strict=True))
    kept = []
    for annotation, own in zip(found.matched, owned, strict=True):
        if own or tally[annotation.export, True] <= tally[annotation.export, False]:
            kept.append(annotation)
        else:
            name = excerpt(annotation.entry.file_name, 200)
            found.without_image.append(f"{annotation.file.path}: {name}")
    found.matched = kept


def _add_unnamed_backgrounds(images: Sequence[Path], found: Annotations) -> None:
    """Add the images that a file leaves unnamed because they are empty, as a video's frames."""
    named = {annotation.image for annotation in found.matched}
    beside = {x.image.parent: x for x in found.matched if x.file.is_background}
    for image in images if beside else ():
        neighbour = None if image in named else beside.get(image.parent)
        if neighbour and neighbour.file.is_background and neighbour.file.is_background(image.stem):
            entry = AnnotatedImage(image.name, subset=neighbour.entry.subset)
            found.matched.append(neighbour._replace(image=image, entry=entry))


def _note_sides(found: Annotations, folders: Statement) -> None:
    best: dict[Path, Annotation] = {}
    for annotation in found.matched:
        if annotation.fit > best.setdefault(annotation.image, annotation).fit:
            best[annotation.image] = annotation
    for annotation in found.matched:
        # A val.json may name images of train/, if no train.json does.
        meant = best[annotation.image] is annotation or _agreement(annotation, folders) > 0
        if meant and (side := _side(annotation)):
            found.sides.add(annotation.image, side, annotation.file.path)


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
    file, entry = annotation.file, annotation.entry
    side = None if file.of_one_image else side_in(entry.subset) or side_in(file.path.stem)
    return side and side[0]


def _agreement(annotation: Annotation, folders: Statement) -> int:
    """Return 1 for an annotation of a stated side, but less where a namesake may be meant."""
    if not (side := _side(annotation)):
        return 0
    return 1 if folders.sides.get(annotation.image, {side}) == {side} else -1


def _fit(annotation: Annotation, folders: Statement) -> tuple[int, ...]:
    image, file = annotation.image, annotation.file
    written = annotation.entry.file_name.replace("\\", "/").split("/")[:-1]
    return (
        _agreement(annotation, folders),
        file.path.suffix != ".txt",  # Text that OCR has read may look like a table of boxes.
        not file.of_one_image or file.path.stem in (image.stem, image.name),
        len(set(file.path.parent.parts) & set(image.parent.parts)),
        -len(set(file.path.parent.parts) - set(image.parent.parts)),
        len(set(written) & set(image.parts)),
    )
