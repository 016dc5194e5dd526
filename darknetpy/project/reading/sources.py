"""Finds the images of a folder, and the files that may hold each one's labels."""

from __future__ import annotations

import filecmp
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from darknetpy.data.sets.annotations.columns import Columns
from darknetpy.data.sets.annotations.documents import SUFFIXES
from darknetpy.data.sets.annotations.guesses import GUESSES_FILE
from darknetpy.formats.labels import find_label
from darknetpy.project import notes
from darknetpy.project.reading import stated_split
from darknetpy.project.reading.annotated_images import Annotations, find_annotations
from darknetpy.project.reading.archives import holds, unpack_into
from darknetpy.project.reading.contents import Contents, entries_of, list_folder
from darknetpy.project.reading.image_index import ImageIndex
from darknetpy.project.reading.manifests import Manifest, read_manifests
from darknetpy.project.reading.stated_split import Statement
from darknetpy.project.reading.summary import nothing_labelled
from darknetpy.project.reading.text_files import TextFiles, find_text_files

_ANNOTATION_FOLDER = re.compile(r"ann(?:ot(?:ation)?)?s?|xmls?|jsons?|labels?(?:_2|txt)?")
_IMAGE_FOLDER = re.compile(r"(?:jpeg)?images?(?:_2)?|imgs?")


@dataclass
class Sources:
    contents: Contents
    manifests: list[Manifest]
    folders: Statement  # The sides that the images' folders give.
    texts: TextFiles
    annotations: Annotations
    archives: dict[Path, Path]  # The zips in the folder, by where they were unpacked.

    def label_files(self) -> list[Path]:
        return [*self.texts.yolo.values(), *(x.file.path for x in self.annotations.matched)]

    def original(self, path: Path) -> Path:
        """Return the zip that a file came from, or else the file."""
        return next((x for folder, x in self.archives.items() if path.is_relative_to(folder)), path)


def find_sources(folder: Path, columns: Columns, scratch: Path) -> Sources:
    """A zip in the folder is read if `label` wrote it, or if no labels lie outside such zips."""
    contents = list_folder(folder)
    zips = contents.with_suffix(".zip")
    archives = _unpack([x for x in zips if holds(x, GUESSES_FILE)], contents, scratch)
    sources = _find(contents, columns, scratch, archives)
    if others := [path for path in zips if path not in archives.values()]:
        if any(sources.original(path) is path for path in sources.label_files()):
            notes.tell("A zip beside other labels is not read. To use it, unpack it:", others)
        else:
            archives |= _unpack(others, contents, scratch)
            sources = _find(contents, columns, scratch, archives)
    if not sources.label_files():
        raise nothing_labelled(contents, sources.texts, sources.annotations)
    return sources


def _find(
    contents: Contents, columns: Columns, scratch: Path, archives: dict[Path, Path]
) -> Sources:
    manifests = read_manifests(contents)
    own = {path for manifest in manifests for path in manifest.own_files}
    stated_split.follow_outwards(contents, manifests, stated_split.named_lists(contents, own))
    _add_other_half(contents)
    contents.drop_unlistable()
    index = ImageIndex(contents.images)
    folders = stated_split.folder_sides(contents.images, contents.folder)
    texts = find_text_files(contents, index, own, columns)
    annotations = find_annotations(contents, index, folders, texts, columns, scratch)
    return Sources(contents, manifests, folders, texts, annotations, archives)


def _unpack(zips: list[Path], contents: Contents, scratch: Path) -> dict[Path, Path]:
    """Add the zips' files. Where the folder has an image already, the labels are for that one."""
    archives = {}
    for archive in zips:
        namesakes = defaultdict(list)
        for image in contents.images:
            namesakes[image.name].append(image)
        archives[folder := unpack_into(archive, scratch)] = archive
        inside = list_folder(folder)
        contents.others += inside.others
        for image in inside.images:
            same = namesakes.get(image.name, [])
            if len(same) != 1 or not (same[0].is_file() and filecmp.cmp(same[0], image, False)):
                contents.images.append(image)
    return archives


def _add_other_half(contents: Contents) -> None:
    """Look beside a folder that has only the images, or only the annotations, as VOC's have."""
    if not contents.images:
        wanted = _IMAGE_FOLDER
    elif not contents.with_suffix(".xml", ".json") and not any(map(find_label, contents.images)):
        wanted = _ANNOTATION_FOLDER
    else:
        return
    if contents.images or _ANNOTATION_FOLDER.fullmatch(contents.folder.name.lower()):
        for path in entries_of(contents.folder.parent):
            if (wanted.fullmatch(path.name.lower()) or path.name == "ImageSets") and path.is_dir():
                contents.add_folder(path)
            elif (
                _IMAGE_FOLDER.fullmatch(contents.folder.name.lower())
                and path.suffix in SUFFIXES
                and path.is_file()
            ):
                contents.others.append(path)
