"""Gathers a detector's labelled images and class names from whatever a folder holds."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from pathlib import Path

from darknetpy.data.sets.annotations import SUFFIXES
from darknetpy.data.sets.annotations.records import class_name
from darknetpy.errors import DarknetError
from darknetpy.formats.labels import LongRows, find_label
from darknetpy.formats.printable import counted, excerpt
from darknetpy.project import notes
from darknetpy.project.labelled_images import Gathered, LabelledImage, measure_images
from darknetpy.project.reading import class_names, stated_split
from darknetpy.project.reading.annotated_images import Annotation, Annotations, find_annotations
from darknetpy.project.reading.contents import Contents, entries_of, list_folder
from darknetpy.project.reading.conversion import convert
from darknetpy.project.reading.image_index import ImageIndex
from darknetpy.project.reading.manifests import read_manifests
from darknetpy.project.reading.yolo_labels import find_label_files, read_label_files

_MOST_UNNAMED_CLASSES = 10_000
_ANNOTATION_FOLDER = re.compile(r"ann(?:ot(?:ation)?)?s?|xmls?|jsons?|labels?")
_IMAGE_FOLDER = re.compile(r"(?:jpeg)?images?|imgs?")


def gather_detector_set(
    folder: Path,
    names_file: Path | None,
    scratch: Path,
    *,
    columns: str | None = None,
    exif: str | None = None,
) -> Gathered:
    """`scratch` takes the images that lie inside annotations. Nothing else is written."""
    contents = list_folder(folder)
    manifests = read_manifests(contents)
    own = {path for one in manifests for path in one.own_files}
    stated = [place for one in manifests for place in one.places]
    stated_split.follow_outwards(contents, manifests, stated_split.named_lists(contents, own))
    _add_other_half(contents)
    contents.drop_unlistable()
    index, folders = ImageIndex(contents.images), stated_split.folder_sides(contents.images, folder)
    label_files, misplaced = find_label_files(contents, index, own)
    found = find_annotations(contents, index, folders, label_files, scratch)
    if not label_files and not found.by_image:
        raise _nothing_labelled(contents, found)
    labelled = [x for x in contents.images if x in label_files or x in found.by_image]
    labelled += sorted(found.unpacked)
    if bare := [x for x in contents.images if x not in label_files and x not in found.by_image]:
        notes.warn(
            f"{counted(len(bare), 'image')} without a label file left out. To use one as a "
            "background, give it an empty label file.",
            bare,
        )

    given = names_file is not None
    ranks = class_names.names_files(
        contents, manifests, {Path(x).parent for x in label_files.values()}
    )
    if names_file:
        names = class_names.read_class_names(names_file)
    else:
        names, names_file = class_names.choose_names(ranks if label_files else [])
    facts = measure_images(labelled, folder)
    long_rows: LongRows = "keypoints" if any(one.keypoints for one in manifests) else "polygons"
    classes = len(names) or _MOST_UNNAMED_CLASSES
    images = read_label_files(label_files, misplaced, facts, classes, long_rows)
    annotations = {path: one for path, one in found.by_image.items() if path in facts}
    if _has_boxes(images):
        names = names or class_names.infer_names(images, annotations)
        annotations = _not_among(annotations, images)
    elif not given:  # No row depends on the order, so the annotations may decide it.
        inside = [x for paths in ranks for x in paths if x.is_relative_to(folder) and x not in own]
        names, names_file = _names_for(annotations.values(), inside)
    if names_file:
        notes.tell(f"The class names are those of {names_file}.")
    if annotations:
        ids = _class_ids(annotations.values(), names, names_file if given else None)
        images.update(convert(annotations, facts, ids))
    if not _has_boxes(images):
        raise DarknetError(
            f"the labels of all {counted(len(images), 'image')} are empty, so the export holds no "
            "boxes. Export it again, as a set for object detection.",
            folder,
        )
    for path in found.unpacked.intersection(images):
        images[path].embedded = True

    lists = stated_split.named_lists(contents, own)
    lists = [one for one in lists if one[1] not in {path for _, path in stated}]
    statements = [stated_split.listed_sides(places, contents.images) for places in (stated, lists)]
    unpacked = stated_split.folder_sides(list(found.unpacked), scratch.joinpath(*folder.parts[1:]))
    paths = [path for path in labelled if path in images]
    sides = stated_split.settle_sides([*statements, found.sides, folders, unpacked], paths)
    return Gathered(names, [images[path] for path in paths], *sides)


def _add_other_half(contents: Contents) -> None:
    """Look beside a folder that has only the images, or only the annotations, as VOC's have."""
    if not contents.images:
        wanted = _IMAGE_FOLDER
    elif not contents.with_suffix(*SUFFIXES) and not any(map(find_label, contents.images)):
        wanted = _ANNOTATION_FOLDER
    else:
        return
    if contents.images or _ANNOTATION_FOLDER.fullmatch(contents.folder.name.lower()):
        for path in entries_of(contents.folder.parent):
            if (wanted.fullmatch(path.name.lower()) or path.name == "ImageSets") and path.is_dir():
                contents.add_folder(path)
            elif _IMAGE_FOLDER.fullmatch(contents.folder.name.lower()) and path.suffix in SUFFIXES:
                contents.others.append(path)


def _nothing_labelled(contents: Contents, found: Annotations) -> DarknetError:
    if found.without_image:
        message = "the images that the annotations name are not here. Put them in this folder."
    elif not contents.images:
        archives = contents.with_suffix(".zip", ".tar", ".gz", ".tgz", ".rar", ".7z")
        message = "there are no images in this folder."
        message += f" Unpack {archives[0].name} first." if archives else ""
    else:
        message = (
            "no image has a label file. `init` reads YOLO's .txt files, Pascal VOC and CVAT XML, "
            "and COCO and LabelMe JSON. For a folder with one folder a class, use -model darknet19."
        )
        if others := found.unknown + contents.with_suffix(".csv", ".tfrecord", ".jsonl", ".txt"):
            message = notes.with_examples(f"{message} These files gave no labels:", others)
    return DarknetError(message, contents.folder)


def _has_boxes(images: Mapping[Path, LabelledImage]) -> bool:
    return any(len(image.boxes) for image in images.values())


def _not_among(
    annotations: dict[Path, Annotation], images: Collection[Path]
) -> dict[Path, Annotation]:
    if unused := [one.file.path for path, one in annotations.items() if path in images]:
        notes.tell(
            f"{counted(len(unused), 'image')} with a .txt label file, which is used in place of:",
            list(dict.fromkeys(unused)),
        )
    return {path: one for path, one in annotations.items() if path not in images}


def _names_for(
    annotations: Collection[Annotation], candidates: list[Path]
) -> tuple[list[str], Path | None]:
    """Return a list that orders the classes, if the annotations do not and one has them all."""
    classes, have_ids = class_names.annotated_classes(annotations)
    for path in [] if have_ids else candidates:
        try:
            names = class_names.read_class_names(path)
        except DarknetError:
            continue
        # labelImg's stock list is mostly classes that the user never drew.
        if "predefined" not in path.name and set(classes) <= set(map(class_name, names)):
            return class_names.without_background(names, classes), path
    return [], None


def _class_ids(
    annotations: Collection[Annotation], names: list[str], given: Path | None
) -> dict[str, int]:
    """Return the id of each class. Further ones are added to `names`, unless those were given."""
    classes, have_ids = class_names.annotated_classes(annotations)
    ids = class_names.number_classes(classes, have_ids, names)
    if given and classes and not ids:
        listed = excerpt(", ".join(classes), 200)
        raise DarknetError(f"this has none of the annotations' classes: {listed}.", given)
    if not given:
        used = {name for _, entry in annotations for name in entry.names}
        for name in [x for x in classes if x not in ids and (x in used or not names)]:
            ids[name] = len(names)
            names.append(name)
        class_names.warn_of_spellings(names)
    return ids
