"""Merges the classes of all exports by name, and gives them the project's numbers."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

import numpy as np

from darknetpy.data.sets.annotations.records import class_name
from darknetpy.errors import DarknetError
from darknetpy.formats.labels import ANY_CLASS
from darknetpy.formats.printable import counted, excerpt
from darknetpy.project import notes
from darknetpy.project.labelled_images import Boxes
from darknetpy.project.reading.class_lists import ClassList, ClassLists
from darknetpy.project.reading.exports import Export
from darknetpy.project.reading.labellings import Labelling

# Classes that mark a region as not labelled: KITTI's, VisDrone's and LabelMe's.
_REGIONS = re.compile(r"don'?t[-_ ]?care|ignored[-_ ]regions?|__ignore__", re.IGNORECASE)
_UNLISTED = -2

Groups = list[list[str]]


def number_classes(
    labellings: Sequence[Labelling],
    lists: ClassLists,
    given: ClassList | None,
    numbered: Sequence[str],
) -> list[str]:
    """Put the project's ids into the boxes, and return its classes.

    `numbered` are the classes of labels without a list. Their ids are all that tells them apart.
    """
    used = Counter[str]()
    for labelling in labellings:
        used.update(labelling.names[int(k)] for k in labelling.image.boxes[:, 4].tolist())
    groups, declared = _groups(labellings, numbered)
    classes = [name for group in groups for name in group]
    if given:
        names, ids = (
            list(given.names),
            _given_ids(classes, used, given, len(declared) == len(groups) == 1),
        )
    else:
        order = classes if declared else _in_some_order(classes, lists)
        names, ids = _merged_ids(classes, order, declared, used + Counter(numbered))
    ids |= {x: ANY_CLASS for x in classes if x not in ids and _REGIONS.fullmatch(x)}
    if unlisted := Counter({name: count for name, count in used.items() if name not in ids}):
        if len(unlisted) == len(used) and given:
            listed = excerpt(", ".join(unlisted), 200)
            raise DarknetError(f"this has none of the labels' classes: {listed}.", given.path)
        notes.warn(
            f"{counted(unlisted.total(), 'box')} skipped, of classes that -names lacks.",
            [f"{excerpt(name)}: {count:,}" for name, count in unlisted.most_common()],
        )
    for labelling in labellings:
        _renumber(labelling, ids)
    return names


def _groups(labellings: Sequence[Labelling], numbered: Sequence[str]) -> tuple[Groups, Groups]:
    """Return the classes of each list and each export in order; and those that have ids."""
    of_lists = {id(x.names): x.names for x in labellings if not x.annotation}
    groups = [list(x) for x in dict.fromkeys(map(tuple, (numbered, *of_lists.values()))) if x]
    ids: dict[Export, dict[str, float]] = defaultdict(dict)
    files = set()
    for labelling in labellings:
        if annotation := labelling.annotation:
            own = ids[annotation.export]
            if annotation.file.path not in files:
                files.add(annotation.file.path)
                own.update(annotation.file.class_ids | own)
            own.update({name: np.inf for name in labelling.names if name not in own})
    declared = groups + [[x for x in own if own[x] < np.inf] for own in ids.values()]
    groups += [sorted(own, key=lambda x: (own[x], _alphabetical(x))) for own in ids.values()]
    return groups, list(filter(None, declared))


def _in_some_order(classes: Iterable[str], lists: ClassLists) -> Sequence[str]:
    """Return the order of a list in the folder that has all the classes, else the alphabet's."""
    classes = set(classes)
    for found in lists.inside():
        # labelImg's stock list is mostly classes that the user never drew.
        is_stock = found.path and "predefined" in found.path.name
        if not is_stock and classes <= set(map(class_name, found.names)):
            return found.names
    return sorted(classes, key=_alphabetical)


def _alphabetical(name: str) -> tuple[int, str, str]:
    return len(name) if name.isdecimal() else 0, name.casefold(), name


def merging_key(lists: Iterable[Iterable[str]]) -> Callable[[str], str]:
    """Return a function that gives the names of one class the same key.

    `Stop sign` and `stop_sign` are one class, unless one list has both. Letters stay apart.
    """

    def folded(name: str) -> str:
        plain = unicodedata.normalize("NFKC", class_name(name)).casefold()
        return re.sub(r"(?<=[^\W_])[-_](?=[^\W_])", " ", plain)

    counts = (Counter(map(folded, set(map(class_name, names)))) for names in lists)
    distinct = {name for own in counts for name, count in own.items() if count > 1}

    def key(name: str) -> str:
        return (
            class_name(name) if len(folded(name)) < 3 or folded(name) in distinct else folded(name)
        )

    return key


def _merged_ids(
    classes: list[str], order: Sequence[str], declared: Groups, used: Counter[str]
) -> tuple[list[str], dict[str, int]]:
    key = merging_key(declared)
    spellings: dict[str, list[str]] = defaultdict(list)
    for name in dict.fromkeys([*order, *classes]):
        if not _REGIONS.fullmatch(name):
            spellings[key(name)].append(name)
    kept = {x: own for x, own in spellings.items() if any(used[name] for name in own)}
    if dropped := [own[0] for x, own in spellings.items() if x not in kept]:
        count = counted(len(dropped), "class")
        notes.tell(f"{count} without boxes dropped: {excerpt(', '.join(dropped), 300)}")
    if merged := [" and ".join(map(excerpt, own)) for own in kept.values() if len(own) > 1]:
        notes.tell("These names are taken for one class:", merged)
    # A list's spelling comes first, and else the one that most boxes have.
    listed = ({*order} - {*classes}) | {name for group in declared for name in group}
    names = [
        max(own, key=lambda x: (x in listed, 0 if x in listed else used[x]))
        for own in kept.values()
    ]
    _warn_of_spellings(names)
    return names, {name: place for place, own in enumerate(kept.values()) for name in own}


def _given_ids(
    classes: list[str], used: Collection[str], given: ClassList, one_list: bool
) -> dict[str, int]:
    names = given.names
    places = {class_name(name).casefold(): place for place, name in enumerate(names)}
    places.update({class_name(name): place for place, name in enumerate(names)})
    plain = {name: class_name(name) for name in classes}
    found = {name: places.get(x, places.get(x.casefold())) for name, x in plain.items()}
    ids = {name: place for name, place in found.items() if place is not None}
    # One list in two spellings, as Darknet's `motorbike` is COCO's `motorcycle`.
    if one_list and not ids.keys() >= set(used):
        for own in (classes, [name for name in classes if name in used]):
            in_step = all(ids.get(name, place) == place for place, name in enumerate(own))
            if in_step and len(own) == len(names):
                pairs = [f"{x} is {names[place]}" for place, x in enumerate(own) if x not in ids]
                notes.tell("-names renames classes, by their place in the list:", pairs)
                return {name: place for place, name in enumerate(own)}
    return ids


def _renumber(labelling: Labelling, ids: Mapping[str, int]) -> None:
    def with_ids(boxes: Boxes) -> Boxes:
        boxes = boxes.copy()
        boxes[:, 4] = [ids.get(labelling.names[int(k)], _UNLISTED) for k in boxes[:, 4].tolist()]
        return boxes

    image = labelling.image
    boxes = with_ids(image.boxes)
    if len(image.ignored) or (boxes[:, 4] < 0).any():
        ignored = np.concatenate([with_ids(image.ignored), boxes[boxes[:, 4] == ANY_CLASS]])
        image.ignored = np.unique(ignored[ignored[:, 4] != _UNLISTED], axis=0)
        labelling.incomplete = True
    if not np.array_equal(boxes, image.boxes):
        image.boxes, image.label_file = boxes[boxes[:, 4] >= 0], None


def _warn_of_spellings(names: Iterable[str]) -> None:
    spellings = defaultdict(list)
    for name in (name for name in names if len(name) > 1):
        spellings[re.sub(r"[-_ ]", "", name).casefold()].append(name)
    if alike := [" and ".join(map(excerpt, x)) for x in spellings.values() if len(x) > 1]:
        notes.warn("Some classes differ only in spelling, and are kept apart.", alike)
