"""COCO JSON: one file for a whole set, or for one side of its split."""

from __future__ import annotations

from pathlib import Path

from darknetpy.data.sets.annotations.geometry import Corners, around, from_corner, number, turned
from darknetpy.data.sets.annotations.records import (
    AnnotatedImage,
    AnnotationFile,
    JsonObject,
    Role,
    as_object,
    class_name,
    is_set,
    is_unsure,
    objects_in,
    stated_size,
)
from darknetpy.errors import DarknetError
from darknetpy.formats.printable import excerpt


def without_outline(entry: JsonObject) -> JsonObject:
    """Drop what a box does not need as the JSON is parsed: outlines are most of a file."""
    if entry.get("bbox"):
        entry.pop("segmentation", None)
        entry.pop("keypoints", None)
    return entry


def read_coco(document: JsonObject, path: Path) -> AnnotationFile | None:
    """Return None for COCO's other tasks, such as captions, whose entries have no class."""
    key = "annotations" if "annotations" in document else "annotation"
    entries = objects_in(document[key], key, path)
    if entries and not any("category_id" in entry for entry in entries):
        return None
    file = AnnotationFile(path, "COCO JSON", of_one_image=False)
    file.layouts, file.first_layout_stated = ("corner and size", "corners"), True
    # It states the size of the stored photo, though its boxes are on the upright one.
    file.upright = as_object(document.get("info")).get("contributor") == "Label Studio"
    images: dict[str, AnnotatedImage] = {}
    for key, entry in _by_id(document, "images", path).items():
        written = entry.get("file_name") or entry.get("filename") or entry.get("coco_url") or ""
        size = stated_size(entry.get("width"), entry.get("height"))
        file.images.append(images.setdefault(key, AnnotatedImage(str(written), size)))
    categories = _by_id(document, "categories", path)
    names = {key: class_name(entry.get("name")) or key for key, entry in categories.items()}
    for place, (key, name) in enumerate(names.items()):
        file.class_ids.setdefault(name, float(key) if key.removeprefix("-").isdecimal() else place)
    # CVAT, known by `occluded`, calls every mask a crowd. So do tools that draw only masks.
    is_cvat = any("occluded" in as_object(entry.get("attributes")) for entry in entries)
    has_crowds = not is_cvat and not all(is_set(entry.get("iscrowd")) for entry in entries)
    for entry in entries:
        image, category = images.get(_id(entry.get("image_id"))), _id(entry.get("category_id"))
        if image and (category in names or not categories):
            image.scored = is_unsure(entry.get("score")) and (image.scored or not image.names)
            file.add(
                image, names.get(category, category), _corners, entry, _role(entry, has_crowds)
            )
            continue
        key = "category_id" if image else "image_id"
        message = f"an annotation has {key} {excerpt(_id(entry.get(key)))}, which is not listed."
        file.faults.append(DarknetError(message, path))
        if image:
            image.incomplete = True
    return file


def _role(entry: JsonObject, may_be_crowd: bool) -> Role:
    if may_be_crowd and is_set(entry.get("iscrowd")):
        return "region"
    difficult = as_object(entry.get("attributes", entry)).get("difficult")
    return "difficult" if is_set(difficult or entry.get("ignore")) else "object"


def _by_id(document: JsonObject, key: str, path: Path) -> dict[str, JsonObject]:
    found: dict[str, JsonObject] = {}
    for entry in objects_in(document.get(key), key, path):
        if found.setdefault(name := _id(entry.get("id")), entry) != entry:
            raise DarknetError(
                f"two different `{key}` have the id {excerpt(name)}, so their annotations cannot "
                "be told apart. If files were merged, give `init` the separate ones.",
                path,
            )
    return found


def _id(written: object) -> str:
    """Return one spelling for 7, 7.0 and "7", which scripts mix."""
    return str(written).removesuffix(".0")


def _corners(entry: JsonObject) -> Corners:
    if not entry.get("bbox"):
        outlines = entry["segmentation"]
        if not isinstance(outlines, list):
            raise ValueError("it has a mask, and no bbox")
        return around(xy for part in outlines for xy in zip(part[::2], part[1::2], strict=False))
    if not isinstance(bbox := entry["bbox"], list) or len(bbox) != 4:
        raise ValueError("its bbox is not [x, y, width, height]")
    x, y, w, h = map(number, bbox)
    if w < 0 or h < 0:
        return from_corner(x, y, w, h)
    degrees = as_object(entry.get("attributes")).get("rotation")  # CVAT's
    return turned((x, y, x + w, y + h), number(degrees or 0))
