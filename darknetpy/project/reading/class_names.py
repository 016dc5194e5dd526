"""Finds the class names where labelling tools put them, and numbers the classes of annotations."""

from __future__ import annotations

import json
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from darknetpy.data.sets.annotations.records import class_name
from darknetpy.errors import DarknetError
from darknetpy.formats.lists import IMAGE_SUFFIXES
from darknetpy.formats.names import read_names
from darknetpy.formats.printable import excerpt
from darknetpy.formats.text import read_lines
from darknetpy.project import notes
from darknetpy.project.labelled_images import LabelledImage
from darknetpy.project.reading.annotated_images import Annotation
from darknetpy.project.reading.contents import Contents, entries_of, files_above
from darknetpy.project.reading.conversion import in_fractions
from darknetpy.project.reading.manifests import YAML_SUFFIXES, Manifest, read_yaml

# Darknet, DarkMark and CVAT; labelImg and Label Studio; Roboflow; a manifest's; then rarer ones.
_SURE_NAMES = ("*.names", "classes.txt", "_darknet.labels")
_LIKELY_NAMES = (
    *("notes.json", "_classes.txt", "class[-_]names.txt", "class[-_]list.txt", "classnames.txt"),
    *("class.txt", "names.txt", "*.names.txt", "labels.txt", "label[-_]list.txt"),
    *("labelmap.txt", "*.labels"),
    *("label_map.txt", "*label*map*.pbtxt", "*classes.txt", "label[-_]names.txt"),
)
_NO_CLASSES = ("background", "_background_", "__background__", "__ignore__")


def names_files(
    contents: Contents, manifests: Sequence[Manifest], label_folders: Iterable[Path]
) -> list[list[Path]]:
    """Return the files that may hold the class names, in ranks of equals from the likeliest."""
    stems = {image.stem for image in contents.images}
    own = {path for one in manifests for path in one.own_files}
    named = {one.names_file for one in manifests if one.names_file}
    outside = [x for x in set(label_folders) if not x.is_relative_to(contents.folder)]
    beside = [*(path for x in outside for path in entries_of(x)), *files_above(contents.folder)]
    ranks = defaultdict(list)
    for path in dict.fromkeys([*contents.others, *sorted(named), *beside]):
        if path.stem in stems and path.suffix.lower() in (".txt", ".xml", ".json"):
            continue
        fits = [fnmatchcase(path.name.lower(), one) for one in _SURE_NAMES + _LIKELY_NAMES]
        fits.insert(len(_SURE_NAMES), path in named)
        if any(fits):
            kind, inside = fits.index(True), path.is_relative_to(contents.folder)
            distance = abs(len(path.parent.parts) - len(contents.folder.parts))
            if path.parent in outside:
                distance = 0
            ranks[path in own, not inside, kind > len(_SURE_NAMES), distance, kind].append(path)
    # Of the files that earlier runs wrote, only the latest counts.
    return [
        [max(paths, key=lambda x: x.lstat().st_mtime_ns)] if rank[0] else paths
        for rank, paths in sorted(ranks.items())
    ]


def choose_names(ranks: Sequence[Sequence[Path]]) -> tuple[list[str], Path | None]:
    """Return the names of the first rank that has any, and their file."""
    for paths in ranks:
        lists = {path: names for path in paths if (names := _names_if_any(path))}
        if lists:
            # labelImg's list grows as classes are met, so an older folder has only its start.
            longest = max(lists, key=lambda path: len(lists[path]))
            for path, names in lists.items():
                if names != lists[longest][: len(names)]:
                    raise DarknetError(
                        f"{path} and {longest} are two of several different lists of classes: "
                        "choose one with -names"
                    )
            return lists[longest], longest
    return [], None


def _names_if_any(path: Path) -> list[str]:
    """Return nothing for a file such as labels.txt that turns out to hold something else."""
    if (
        not any(fnmatchcase(path.name.lower(), one) for one in _LIKELY_NAMES)
        or path.name.lower() in _SURE_NAMES
    ):
        return read_class_names(path)
    try:
        names = read_class_names(path)
    except DarknetError:
        return []
    words = re.split(r"[\s,;]+", " ".join(names[:10]).lower())
    return [] if any(word.endswith(IMAGE_SUFFIXES) for word in words) else names


def read_class_names(path: Path) -> list[str]:
    """Read a names file, a data.yaml, Label Studio's notes.json or a label map."""
    suffix = path.suffix.lower()
    if suffix not in (*YAML_SUFFIXES, ".json", ".pbtxt"):
        names = read_names(path)
        if path.name == "labelmap.txt" and all(name.count(":") >= 3 for name in names):  # CVAT's
            return [name.rsplit(":", 3)[0] for name in names]
        return names
    try:
        listed = _listed_names(path, suffix)
    except (LookupError, TypeError, ValueError, RecursionError):
        listed = None
    if not (isinstance(listed, list) and listed and all(map(class_name, listed))):
        expected = "`names:` with " if suffix in YAML_SUFFIXES else ""
        raise DarknetError(f"expected {expected}a name for each class, counted from 0.", path)
    return list(map(class_name, listed))


def _listed_names(path: Path, suffix: str) -> Any:
    if suffix in YAML_SUFFIXES:
        names = read_yaml(path)["names"]
        return [names[str(i)] for i in range(len(names))] if isinstance(names, dict) else names
    text = "\n".join(read_lines(path, "names file"))
    if suffix == ".json":
        return [x["name"] for x in sorted(json.loads(text)["categories"], key=lambda x: x["id"])]
    by_id = {}
    for item in text.split("}"):
        names = re.findall(r"""name\s*:\s*(["'])(.*?)\1""", item)
        if names and (number := re.search(r"\bid\s*:\s*([0-9]+)", item)):
            by_id[int(number[1])] = names[-1][1]
    return [name for _, name in sorted(by_id.items())]


def annotated_classes(annotations: Collection[Annotation]) -> tuple[list[str], bool]:
    """Return the classes in the order of their ids, else by name; and whether they have ids."""
    ids: dict[str, float] = {}
    for file in {file.path: file for file, _ in annotations}.values():
        for name, class_id in file.class_ids.items():
            ids.setdefault(name, class_id)
    others = {name for _, entry in annotations for name in entry.names} - set(ids)
    by_name = sorted(others, key=lambda x: (len(x) if x.isdecimal() else 0, x.casefold(), x))
    return [*sorted(ids, key=ids.__getitem__), *by_name], bool(ids)


def without_background(names: Sequence[str], classes: Collection[str]) -> list[str]:
    """Drop the class that lists for segmentation begin with, unless objects have it."""
    return [name for name in names if name in classes or name not in _NO_CLASSES]


def number_classes(classes: Sequence[str], have_ids: bool, names: Sequence[str]) -> dict[str, int]:
    """Return the place in `names` of each of the annotations' classes that has one."""
    places = {class_name(name).casefold(): place for place, name in enumerate(names)}
    places.update({class_name(name): place for place, name in enumerate(names)})
    ids = {x: places.get(x, places.get(x.casefold(), -1)) for x in classes}
    ids = {name: place for name, place in ids.items() if place >= 0}
    in_step = all(ids.get(name, place) == place for place, name in enumerate(classes))
    if have_ids and in_step and len(classes) == len(names) > len(ids):
        # One list in two spellings, as Darknet's `motorbike` is COCO's `motorcycle`.
        pairs = [f"{x} is {names[place]}" for place, x in enumerate(classes) if x not in ids]
        notes.warn("Classes whose names differ are matched by their place in the list.", pairs)
        return {name: place for place, name in enumerate(classes)}
    if not ids and all(name.isdecimal() and len(name) < 9 for name in classes):
        return {name: int(name) for name in classes if int(name) < len(names)}
    return ids


def infer_names(
    images: Mapping[Path, LabelledImage], annotations: Mapping[Path, Annotation]
) -> list[str]:
    """Name the classes of label files after the annotations that have the same boxes."""
    votes: dict[int, Counter[str]] = defaultdict(Counter)
    for path, (_, entry) in annotations.items():
        if path in images and entry.names:
            corners, _ = in_fractions(entry, images[path].facts)
            for x, y, w, h, class_id in images[path].boxes[:100].tolist():
                gaps = abs(corners - (x - w / 2, y - h / 2, x + w / 2, y + h / 2)).max(axis=1)
                if gaps.min() < 0.05:
                    votes[int(class_id)][entry.names[gaps.argmin()]] += 1
    count = 1 + max(int(one.boxes[:, 4].max(initial=-1)) for one in images.values())
    if len(votes) < count:
        subject = "Not all class names were" if votes else "No class names were"
        notes.warn(f"{subject} found, so they are numbered: edit the .names file, or give -names.")
    if votes:
        notes.tell("The class names are those that the annotations give the same boxes.")
    return [votes[i].most_common(1)[0][0] if i in votes else f"class{i}" for i in range(count)]


def warn_of_spellings(names: Sequence[str]) -> None:
    spellings = defaultdict(list)
    for name in names:
        spellings[re.sub(r"[-_ ]", "", name).casefold()].append(name)
    if alike := [" and ".join(map(excerpt, x)) for x in spellings.values() if len(x) > 1]:
        notes.warn("Some classes differ only in spelling, and are kept apart.", alike)
