"""Which images an export leaves out, and which of those without labels it calls backgrounds."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from darknetpy.formats.labels import label_path
from darknetpy.formats.printable import counted
from darknetpy.project import notes
from darknetpy.project.reading.annotated_images import BACKGROUNDS
from darknetpy.project.reading.class_lists import ClassList, read_class_names
from darknetpy.project.reading.manifests import YAML_SUFFIXES, Manifest
from darknetpy.project.reading.stated_split import Statement


def left_out_by_yaml(
    images: Sequence[Path],
    manifests: Sequence[Manifest],
    listed: Mapping[Path, Statement],
    folders: Statement,
    lists: Mapping[Path, ClassList],
    annotated: Collection[Path],
) -> set[Path]:
    """Return the images below a data.yaml that it does not name. `lists` is by image.

    Those with other classes or in another format are another set, of which it does not speak.
    """
    named = {image for statement in listed.values() for image in statement.sides}
    left_out: set[Path] = set()
    for manifest in manifests:
        sides = {side for own in listed[manifest.path].sides.values() for side in own}
        if (
            manifest.path.suffix not in YAML_SUFFIXES
            or "train" not in sides
            or "train" in manifest.missing
        ):
            continue
        classes = set(read_class_names(manifest.path)) if manifest.names_file else None
        own_format = any(image in annotated for image in listed[manifest.path].sides)
        unnamed = [
            image
            for image in images
            if image not in named
            and image not in left_out
            and image.is_relative_to(manifest.path.parent)
            and manifest.missing.keys().isdisjoint(folders.sides.get(image, ()))
            and (image in lists or own_format or image not in annotated)
            and (classes is None or classes.issuperset(lists.get(image, ClassList(())).names))
        ]
        if unnamed:
            count = counted(len(unnamed), "image")
            notes.tell(f"{count} left out, since {manifest.path} does not name them.", unnamed)
            left_out.update(unnamed)
    return left_out


def backgrounds_among(
    bare: Sequence[Path], with_label_file: Collection[Path], listed: Mapping[Path, Statement]
) -> dict[Path, Path]:
    """Return the images that need no label file to be backgrounds, and where each one's would be.

    In a data.yaml's set that is all of them, unless so many lack one that labels must be lost.
    """
    found = [image for image in bare if BACKGROUNDS.fullmatch(image.parent.name)]
    for path, statement in listed.items():
        if path.suffix in YAML_SUFFIXES:
            sides = statement.sides
            labelled = Counter(side for x in sides if x in with_label_file for side in sides[x])
            unlabelled = [image for image in bare if image in sides]
            missing = Counter(side for image in unlabelled for side in sides[image])
            found += [x for x in unlabelled if all(missing[y] <= 2 * labelled[y] for y in sides[x])]
    if found := list(dict.fromkeys(found)):
        count = counted(len(found), "image")
        notes.tell(
            f"{count} without a label file taken as backgrounds, as the export has it.", found
        )
    return {image: label_path(image) for image in found}
