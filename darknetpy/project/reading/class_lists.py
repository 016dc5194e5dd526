"""Finds the list of class names that belongs to each folder of labels."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from fnmatch import translate
from functools import cache
from pathlib import Path
from typing import NamedTuple

from darknetpy.data.sets.annotations.guesses import GUESSES_FILE, read_guesses
from darknetpy.data.sets.annotations.records import class_name
from darknetpy.errors import DarknetError
from darknetpy.formats.limits import MAX_CHANNELS
from darknetpy.formats.lists import IMAGE_SUFFIXES
from darknetpy.formats.names import read_names
from darknetpy.formats.text import read_lines
from darknetpy.project.reading.contents import Contents, entries_of, files_above
from darknetpy.project.reading.exports import export_folder
from darknetpy.project.reading.manifests import YAML_SUFFIXES, Manifest, own_files_in, read_yaml

# Darknet, DarkMark and CVAT; labelImg and Label Studio; Roboflow; a manifest's; then rarer ones.
_SURE_NAMES = ("*.names", "classes.txt", "_darknet.labels")
_LIKELY_NAMES = (
    *("notes.json", "_classes.txt", "class[-_]names.txt", "class[-_]list.txt", "classnames.txt"),
    *("class.txt", "names.txt", "*.names.txt", "labels.txt", "label[-_]list.txt"),
    *("labelmap.txt", "*.labels"),
    *("label_map.txt", "*label*map*.pbtxt", "*classes.txt", "label[-_]names.txt", GUESSES_FILE),
)
_OF_A_MANIFEST = len(_SURE_NAMES)
_KINDS = [re.compile(translate(pattern)) for pattern in (*_SURE_NAMES, "", *_LIKELY_NAMES)]


class ClassList(NamedTuple):
    names: Sequence[str]  # Empty if the labels have no list.
    path: Path | None = None


class _Candidate(NamedTuple):
    kind: int  # The lower, the likelier.
    path: Path
    place: Path  # The folder that it speaks for.
    images: Collection[Path] = ()  # Those that its manifest lists.


class SeveralLists(DarknetError):
    """Lists that disagree are equally near to the labels."""


class ClassLists:
    """A list belongs to the labels in and below its folder, unless those have a nearer one."""

    def __init__(
        self,
        contents: Contents,
        manifests: Sequence[Manifest],
        listed: Mapping[Path, Collection[Path]],
        label_folders: Collection[Path],
    ) -> None:
        """`listed` has the images that each manifest names, by the manifest's path."""
        self._top = contents.folder
        self._names_in = cache(_names_if_any)
        self._candidates = sorted(
            _candidates(contents, manifests, listed, label_folders), key=lambda x: x[:3]
        )
        folders = {contents.folder, *label_folders, *(image.parent for image in contents.images)}
        occupied = {above for folder in folders for above in (folder, *folder.parents)}
        # A list in a folder such as cfg/, without images or labels, counts for the one above.
        self._by_home: dict[Path, list[_Candidate]] = defaultdict(list)
        self._by_export: dict[Path, list[_Candidate]] = defaultdict(list)
        for candidate in self._candidates:
            home = next(x for x in (candidate.place, *candidate.place.parents) if x in occupied)
            self._by_home[home].append(candidate)
            self._by_export[export_folder(home)].append(candidate)

    def inside(self) -> Iterator[ClassList]:
        """Yield every readable list in the folder, the likeliest first."""
        for candidate in self._candidates:
            with suppress(DarknetError):
                if candidate.path.is_relative_to(self._top) and (
                    x := self._names_in(candidate.path)
                ):
                    yield ClassList(x, candidate.path)

    def of(self, folder: Path, images: Sequence[Path], classes: int) -> ClassList:
        """Return the list for the labels in a folder, whose ids need so many `classes`."""
        nearest = None
        for candidates in self._outwards(folder, images):
            if found := self._choose(candidates, images, classes):
                nearest = nearest or found
                # labelImg's list grows as classes are met, so an older folder has only its start.
                if len(found.names) >= classes and begins_with(found.names, nearest.names):
                    return found
        return nearest or ClassList(())

    def _outwards(self, folder: Path, images: Sequence[Path]) -> Iterator[list[_Candidate]]:
        starts = folder, images[0].parent
        homes = dict.fromkeys(x for start in starts for x in (start, *start.parents))
        above = [home for home in homes if home in self._top.parents]
        for home in sorted((x for x in homes if x not in above), key=lambda x: -len(x.parts)):
            yield self._by_home.get(home, [])
        yield self._by_export.get(export_folder(folder), [])
        yield [x for x in self._candidates if x.images and _lists_any(x, images)]
        yield from (self._by_home.get(home, []) for home in (self._top, *above))

    def _choose(
        self, candidates: list[_Candidate], images: Sequence[Path], classes: int
    ) -> ClassList | None:
        """Choose among the lists that are equally near."""
        sure, faults = [], []
        for candidate in (x for x in candidates if x.kind <= _OF_A_MANIFEST):
            try:
                self._names_in(candidate.path)
            except DarknetError as fault:  # Beside a good list, it may be another program's file.
                faults.append(fault)
            else:
                sure.append(candidate)
        if faults and not sure:
            raise faults[0]
        usable = sure or [x for x in candidates if self._names_in(x.path)]
        usable = [x for x in usable if len(self._names_in(x.path)) >= classes] or usable
        if not usable:
            return None
        ranks = {
            x.path: (not _lists_any(x, images), len(x.place.parts), x.kind) for x in usable[::-1]
        }
        ranks.update((x.path, (False, 0, x.kind)) for x in usable if _lists_any(x, images))
        best = min(ranks, key=lambda path: (ranks[path], -len(self._names_in(path))))
        names = self._names_in(best)
        for path, rank in ranks.items():
            other = self._names_in(path)
            reordered = sorted(map(str.casefold, other)) == sorted(map(str.casefold, names))
            if (rank == ranks[best] or reordered) and not begins_with(names, other):
                message = f"{path} and {best} are different lists of classes for the same labels."
                raise SeveralLists(f"{message} Give the right one with -names.")
        return ClassList(names, best)


def _lists_any(candidate: _Candidate, images: Sequence[Path]) -> bool:
    return bool(candidate.images) and any(image in candidate.images for image in images)


def begins_with(names: Sequence[str], start: Sequence[str]) -> bool:
    return [x.casefold() for x in names[: len(start)]] == [x.casefold() for x in start]


def _candidates(
    contents: Contents,
    manifests: Sequence[Manifest],
    listed: Mapping[Path, Collection[Path]],
    label_folders: Collection[Path],
) -> Iterator[_Candidate]:
    stems = {image.stem for image in contents.images}
    own = {path for manifest in manifests for path in manifest.own_files}
    outside = [x for x in label_folders if not x.is_relative_to(contents.folder)]
    beside = [*(path for x in outside for path in entries_of(x)), *files_above(contents.folder)]
    own.update(x for folder in {path.parent for path in beside} for x in own_files_in(folder))
    for path in dict.fromkeys([*contents.others, *beside]):
        is_label = path.stem in stems and path.suffix.lower() in (".txt", ".xml", ".json")
        if not is_label and path not in own and (kind := _kind_of(path)) is not None:
            yield _Candidate(kind, path, path.parent)
    for manifest in manifests:
        if manifest.names_file:
            images = listed.get(manifest.path, ())
            yield _Candidate(_OF_A_MANIFEST, manifest.names_file, manifest.path.parent, images)


def _kind_of(path: Path) -> int | None:
    return next((kind for kind, x in enumerate(_KINDS) if x.match(path.name.lower())), None)


def _names_if_any(path: Path) -> list[str]:
    """Return nothing for a file such as labels.txt that turns out to hold something else."""
    if (_kind_of(path) or 0) < _OF_A_MANIFEST:
        names = read_class_names(path)
        # Label Studio's classes.txt is in the order of its form. Only notes.json has the ids.
        notes = path.with_name("notes.json")
        by_id = _names_if_any(notes) if path.name == "classes.txt" and notes.is_file() else []
        return by_id if set(map(class_name, names)) <= set(by_id) else names
    try:
        names = read_class_names(path)
    except DarknetError:
        return []
    words = re.split(r"[\s,;]+", " ".join(names[:10]).lower())
    is_table = any(re.search(r"(?:[\s,;]+[-0-9.]+){4}", name[:200]) for name in names[:10])
    return [] if is_table or any(word.endswith(IMAGE_SUFFIXES) for word in words) else names


def read_class_names(path: Path) -> list[str]:
    """Read a names file, a data.yaml, Label Studio's notes.json or a label map."""
    suffix = path.suffix.lower()
    if path.name == GUESSES_FILE:
        return read_guesses(path)[1]
    if suffix not in (*YAML_SUFFIXES, ".json", ".pbtxt"):
        names = read_names(path)
        if path.name == "labelmap.txt" and all(name.count(":") >= 3 for name in names):  # CVAT's
            return [name.rsplit(":", 3)[0] for name in names]
        return names
    try:
        by_id = _names_by_id(path, suffix)
    except (LookupError, TypeError, ValueError, RecursionError):
        by_id = {}
    if (
        not (by_id and all(map(class_name, by_id.values())))
        or not 0 <= min(by_id) <= max(by_id) < MAX_CHANNELS
    ):
        expected = "`names:` with " if suffix in YAML_SUFFIXES else ""
        raise DarknetError(f"expected {expected}a name for each class, counted from 0.", path)
    return [class_name(by_id.get(i, unnamed_class(i))) for i in range(max(by_id) + 1)]


def unnamed_class(class_id: int) -> str:
    return f"class{class_id}"


def _names_by_id(path: Path, suffix: str) -> dict[int, object]:
    if suffix in YAML_SUFFIXES:
        names = read_yaml(path)["names"]
        if isinstance(names, dict):
            return {int(key): name for key, name in names.items()}
        return dict(enumerate(names)) if isinstance(names, list) else {}
    text = "\n".join(read_lines(path, "names file"))
    if suffix == ".json":
        return {int(x["id"]): x["name"] for x in json.loads(text)["categories"]}
    by_id = {}
    for item in text.split("}"):
        names = re.findall(r"""name\s*:\s*(["'])(.*?)\1""", item)
        if names and (number := re.search(r"\bid\s*:\s*([0-9]+)", item)):
            by_id[int(number[1])] = names[-1][1]
    return dict(enumerate(name for _, name in sorted(by_id.items())))  # A label map counts from 1.
