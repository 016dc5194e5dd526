"""Gives every box the name of its class, by the lists of its own export."""

from __future__ import annotations

import csv
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from darknetpy.data.sets.annotations.records import class_name
from darknetpy.errors import DarknetError
from darknetpy.formats.text import read_lines
from darknetpy.project import notes
from darknetpy.project.reading.class_lists import (
    ClassList,
    ClassLists,
    SeveralLists,
    begins_with,
    unnamed_class,
)
from darknetpy.project.reading.contents import Contents
from darknetpy.project.reading.exports import Export
from darknetpy.project.reading.labellings import Labelling
from darknetpy.project.reading.text_files import TextFiles

_MOST_UNNAMED_CLASSES = 10_000
_SAME_BOX = 0.05  # Of the image's side.


def lists_of_folders(
    texts: TextFiles, lists: ClassLists, given: ClassList | None, top: Path
) -> dict[Path, ClassList]:
    """Return the class list for each folder of YOLO's label files."""
    images = defaultdict(list)
    for image, path in texts.yolo.items():
        images[path.parent].append(image)
    ids = {x: set(texts.evidence[x].ids) if x in texts.evidence else set() for x in images}
    found = {}
    for folder, own in images.items():
        try:
            found[folder] = (
                lists.of(folder, own, max(ids[folder]) + 1) if ids[folder] else ClassList(())
            )
        except SeveralLists:
            if not given:
                raise
            found[folder] = ClassList(())
    if not given:
        return found
    longest = max((x.names for x in found.values()), key=len, default=())
    one_list = all(begins_with(longest, x.names) for x in found.values())
    used = {class_id for own_ids in ids.values() for class_id in own_ids}
    is_inside = all(x.path.is_relative_to(top) for x in found.values() if x.path)
    if one_list and not (is_inside and _is_by_name(longest, used, given.names)):
        return dict.fromkeys(found, given)
    return {folder: own if own.names else given for folder, own in found.items()}


def _is_by_name(own: Sequence[str], used: set[int], given: Sequence[str]) -> bool:
    """Return whether -names reorders or selects the classes of a list, and does not rename them."""
    if not own or max(used, default=0) >= len(own):
        return False
    wanted, present = ({x.casefold() for x in names} for names in (given, own))
    return wanted <= present or all(own[class_id].casefold() in wanted for class_id in used)


def name_bare_ids(labellings: Sequence[Labelling], lists: Mapping[Path, ClassList]) -> list[str]:
    """Name the classes of label files without a list, and return those names.

    Annotations with the same boxes may tell them. Otherwise they are numbered.
    """
    bare = [x for x in labellings if not x.annotation and not x.names and len(x.image.boxes)]
    if not bare:
        return []
    annotated = {x.image.path: x for x in labellings if x.annotation and not x.doubt}
    votes: dict[int, Counter[str]] = defaultdict(Counter)
    for labelling in bare:
        if (other := annotated.get(labelling.image.path)) and len(other.image.boxes):
            for box in labelling.image.boxes[:100]:
                gaps = abs(other.image.boxes[:, :4] - box[:4]).max(axis=1)
                if gaps.min() < _SAME_BOX:
                    votes[int(box[4])][other.names[int(other.image.boxes[gaps.argmin(), 4])]] += 1
    used = {int(class_id) for x in bare for class_id in x.image.boxes[:, 4].tolist()}
    if max(used) >= _MOST_UNNAMED_CLASSES:
        source = next(x.source for x in bare if x.image.boxes[:, 4].max() == max(used))
        raise DarknetError(f"class {max(used)} has no name. Give a list with -names.", source)
    if not used <= votes.keys():
        if other_list := next((x.path for x in lists.values() if x.path), None):
            raise DarknetError(
                f"these labels have no list of classes, and {other_list} is another folder's. Put "
                "their own beside them as classes.txt: a copy of that one, if it is theirs too.",
                bare[0].source.parent,
            )
        subject = "Not all class names were" if votes else "No class names were"
        notes.warn(f"{subject} found, so they are numbered: edit the .names file, or give -names.")
    if votes:
        notes.tell("The class names are those that the annotations give the same boxes.")
    count = max(used) + 1
    names = [
        votes[i].most_common(1)[0][0] if i in votes else unnamed_class(i) for i in range(count)
    ]
    for labelling in bare:
        labelling.names = names
    return names


def name_coded_classes(
    labellings: Sequence[Labelling], lists: ClassLists, given: ClassList | None, contents: Contents
) -> None:
    """Replace the numbers, or Open Images' codes, that some annotations have for names."""
    exports: dict[Export, list[Labelling]] = defaultdict(list)
    for labelling in labellings:
        if labelling.annotation and labelling.names:
            exports[labelling.annotation.export].append(labelling)
    for own in exports.values():
        codes = {name for labelling in own for name in labelling.names}
        if all(code.startswith(("/m/", "/g/")) for code in codes):
            names, path = _descriptions(contents)
        elif all(code.isdecimal() and len(code) < 9 for code in codes):
            names, path = _by_number(codes, own, lists, given)
        else:
            continue
        for labelling in own if path else ():
            labelling.names = [names.get(code, code) for code in labelling.names]
            labelling.image.origins += (path,) if path else ()


def _by_number(
    codes: set[str], export: list[Labelling], lists: ClassLists, given: ClassList | None
) -> tuple[dict[str, str], Path | None]:
    largest = max(map(int, codes))
    images = [labelling.image.path for labelling in export]
    found = given or lists.of(export[0].source.parent, images, largest)
    if not found.path or codes <= set(
        map(class_name, found.names)
    ):  # They are names, as of digits.
        return {}, None
    from_one = found.path.suffix == ".pbtxt" or largest == len(found.names)
    first = int(from_one and min(map(int, codes)) > 0)
    if largest - first >= len(found.names):
        message = f"class {largest} is not among the {len(found.names):,} of {found.path}."
        raise DarknetError(f"{message} Give the right list with -names.", export[0].source)
    notes.tell(f"The classes' numbers are counted from {first} in {found.path}.")
    return {code: found.names[int(code) - first] for code in codes}, found.path


def _descriptions(contents: Contents) -> tuple[dict[str, str], Path | None]:
    for path in contents.with_suffix(".csv"):
        if "class" in path.name.lower():
            try:
                rows = [row for row in csv.reader(read_lines(path, "names file")) if len(row) == 2]
            except csv.Error as error:
                raise DarknetError(f"this is not valid CSV: {error}.", path) from None
            if any(code.startswith("/m/") for code, _ in rows):
                return {code: class_name(name) or code for code, name in rows}, path
    notes.warn(
        "The classes keep Open Images' codes: add its class-descriptions CSV for their names."
    )
    return {}, None
