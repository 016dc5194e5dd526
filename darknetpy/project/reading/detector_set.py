"""Gathers a detector's labelled images and class names from whatever a folder holds."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from pathlib import Path

from darknetpy.data.sets.annotations.columns import Columns, read_columns
from darknetpy.errors import DarknetError
from darknetpy.formats.printable import counted
from darknetpy.project import notes
from darknetpy.project.labelled_images import NO_BOXES, Gathered, LabelledImage, measure_images
from darknetpy.project.reading import class_names, stated_split, summary
from darknetpy.project.reading.class_lists import (
    ClassList,
    ClassLists,
    read_class_names,
    unnamed_class,
)
from darknetpy.project.reading.guessed_boxes import mark_guesses
from darknetpy.project.reading.labellings import Labelling, choose
from darknetpy.project.reading.membership import backgrounds_among, left_out_by_yaml
from darknetpy.project.reading.numbering import number_classes
from darknetpy.project.reading.placement import STORED, UPRIGHT, place
from darknetpy.project.reading.sources import Sources, find_sources
from darknetpy.project.reading.stated_split import Statement
from darknetpy.project.reading.yolo_labels import read_label_files, refuse_bad_rows


def gather_detector_set(
    folder: Path,
    names_file: Path | None,
    scratch: Path,
    *,
    columns: str | None = None,
    exif: str | None = None,
) -> Gathered:
    """`scratch` takes the images that lie inside annotations and zips. Nothing else is written."""
    if exif not in (None, STORED, UPRIGHT):
        raise DarknetError(f"-exif must be {STORED} or {UPRIGHT}.")
    given = ClassList(read_class_names(names_file), names_file) if names_file else None
    sources = find_sources(folder, stated_columns := read_columns(columns), scratch)
    _refuse_idle_columns(stated_columns, sources)
    contents, manifests, texts = sources.contents, sources.manifests, sources.texts
    listed = {x.path: stated_split.listed_sides(x.places, contents.images) for x in manifests}
    lists = ClassLists(
        contents,
        manifests,
        {path: statement.sides for path, statement in listed.items()},
        {path.parent for path in sources.label_files()},
    )
    folder_lists = class_names.lists_of_folders(texts, lists, given, folder)
    labelled, backgrounds = _members(sources, listed, {} if given else folder_lists)
    facts = measure_images([*labelled, *backgrounds], folder)

    with_keypoints = [manifest.path.parent for manifest in manifests if manifest.keypoints]
    labellings = read_label_files(texts, facts, folder_lists, with_keypoints, exif)
    labellings += place([x for x in sources.annotations.matched if x.image in facts], facts, exif)
    class_names.name_coded_classes(labellings, lists, given, contents)
    numbered = class_names.name_bare_ids(labellings, folder_lists)
    mark_guesses(labellings, contents)
    chosen = choose(labellings)
    refuse_bad_rows([labelling for labelling in chosen if not labelling.annotation])
    summary.tell_of_objects(chosen)
    for path in sorted({x.path for x in folder_lists.values() if x.path})[:5]:
        notes.tell(f"The class names are those of {sources.original(path)}.")
    names = number_classes(chosen, lists, given, numbered)
    chosen = _without_false_backgrounds(chosen, folder)
    summary.tell_of_images(chosen)

    images = {labelling.image.path: labelling.image for labelling in chosen}
    for path in backgrounds.keys() & facts.keys():
        images[path] = LabelledImage(path, facts[path], NO_BOXES, origins=(backgrounds[path],))
    for image in images.values():
        image.origins = tuple(dict.fromkeys(map(sources.original, image.origins)))
        if image.path in sources.annotations.unpacked or sources.original(image.path) != image.path:
            image.embedded, image.label_file = True, None
    paths = [x for x in (*contents.images, *sorted(sources.annotations.unpacked)) if x in images]
    sides, stated_by = _sides(sources, listed, paths, scratch)
    unnamed = any(name == unnamed_class(class_id) for class_id, name in enumerate(numbered))
    return Gathered(names, [images[x] for x in paths], sides, stated_by, unnamed)


def _refuse_idle_columns(columns: Columns, sources: Sources) -> None:
    kinds = {annotation.file.kind for annotation in sources.annotations.matched}
    if columns.row and columns.row.name not in kinds:
        raise DarknetError(
            f"no table has rows of the {len(columns.row.meanings)} columns that -columns names. "
            "Name each column, with _ for one to skip and `image` for that of the images' names.",
            sources.contents.folder,
        )


def _members(
    sources: Sources, listed: Mapping[Path, Statement], folder_lists: Mapping[Path, ClassList]
) -> tuple[list[Path], dict[Path, Path]]:
    """Return the images to take that have labels; and those that are backgrounds without any."""
    texts, found = sources.texts, sources.annotations
    annotated = {annotation.image for annotation in found.matched}
    lists = {x: folder_lists.get(path.parent, ClassList(())) for x, path in texts.yolo.items()}
    images = sources.contents.images
    left_out = left_out_by_yaml(
        images, sources.manifests, listed, sources.folders, lists, annotated
    )
    labelled, bare, unusable = list[Path](), list[Path](), list[Path]()
    for image in (x for x in images if x not in left_out):
        if image in annotated or image in texts.yolo:
            labelled.append(image)
        else:
            (unusable if image in texts.unusable else bare).append(image)
    backgrounds = backgrounds_among(bare, texts.yolo, listed)
    if found.without_image:
        count = counted(len(found.without_image), "annotated image")
        notes.warn(f"{count} left out, since no file, or no single one, fits.", found.without_image)
    if unusable:
        reasons = list(dict.fromkeys(texts.unusable[image] for image in unusable))
        notes.warn(f"{counted(len(unusable), 'image')} left out for their .txt file.", reasons)
    if bare := [image for image in bare if image not in backgrounds]:
        notes.warn(
            f"{counted(len(bare), 'image')} without a label file left out. To use one as a "
            "background, give it an empty label file.",
            bare,
        )
    return labelled + sorted(found.unpacked), backgrounds


def _without_false_backgrounds(labellings: list[Labelling], folder: Path) -> list[Labelling]:
    """Leave out the images whose objects were all skipped. Raise if no box is left at all."""
    emptied = [x.image.path for x in labellings if x.incomplete and not len(x.image.boxes)]
    if not any(len(x.image.boxes) or x.image.guessed for x in labellings):
        state = "hold no object with an area" if emptied else "are empty"
        raise DarknetError(
            f"the labels of all {counted(len(labellings), 'image')} {state}, so the export holds "
            "no boxes. Export it again, as a set for object detection.",
            folder,
        )
    if emptied:
        count = counted(len(emptied), "image")
        notes.warn(f"{count} left out, since all their objects were skipped.", emptied)
    return [x for x in labellings if len(x.image.boxes) or not x.incomplete]


def _sides(
    sources: Sources, listed: Mapping[Path, Statement], images: Collection[Path], scratch: Path
) -> tuple[dict[Path, str], list[Path]]:
    contents, found = sources.contents, sources.annotations
    own = {path for manifest in sources.manifests for path in manifest.own_files}
    own.update(path for manifest in sources.manifests for _, path in manifest.places)
    by_manifests = Statement()
    for statement in listed.values():
        by_manifests.update(statement)
    by_lists = stated_split.listed_sides(stated_split.named_lists(contents, own), contents.images)
    mirror = scratch.joinpath(*contents.folder.parts[1:])
    unpacked = stated_split.folder_sides(list(found.unpacked), mirror)
    statements = [by_manifests, by_lists, found.sides, sources.folders, unpacked]
    sides, stating = stated_split.settle_sides(statements, list(images))
    return sides, list(dict.fromkeys(map(sources.original, stating)))
