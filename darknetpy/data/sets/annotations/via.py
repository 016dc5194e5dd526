"""The VGG Image Annotator's JSON and CSV: exports and project files of versions 1 to 3."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from darknetpy.data.sets.annotations.geometry import (
    Corners,
    around,
    centred,
    from_corner,
    number,
    turned,
)
from darknetpy.data.sets.annotations.records import (
    ONLY_CLASS,
    AnnotatedImage,
    AnnotationFile,
    JsonObject,
    as_object,
    class_name,
    objects_in,
)
from darknetpy.errors import DarknetError
from darknetpy.formats.printable import excerpt

_CLASS_WORDS = {
    "class",
    "classes",
    "label",
    "labels",
    "category",
    "name",
    "names",
    "type",
    "object",
}
# What the attributes of a new project hold until someone sets them.
_NO_VALUE = ("", "not_defined", "undefined")
_UNSET = (*_NO_VALUE, "unknown")  # The last is a default too, but may be a class among others.
# Version 3 writes a shape as its number and a list of values.
_NUMBERED_SHAPES = {2: "rect x y width height", 3: "circle cx cy r", 4: "ellipse cx cy rx ry"}
_NUMBERED_OUTLINES = (7, 8)


def via_entries(document: object, path: Path) -> list[JsonObject]:
    """Return each image's entry, as version 2 exports it; or nothing if this is not VIA's."""
    project = as_object(document)
    if {"file", "view", "metadata", "attribute"} <= project.keys():
        return _from_version_3(project, path)
    listed = project.get("_via_img_metadata", document)
    entries = list(listed.values()) if isinstance(listed, dict) else listed
    if not isinstance(entries, list) or not all(
        {"filename", "regions"} <= as_object(entry).keys() for entry in entries
    ):
        return []
    described = as_object(as_object(project.get("_via_attributes")).get("region"))
    for entry in entries:
        regions = entry["regions"]
        regions = list(regions.values()) if isinstance(regions, dict) else regions  # Version 1
        entry["regions"] = objects_in(regions, "regions", path)
        for region in entry["regions"]:
            region["region_attributes"] = {
                key: _option(value, described.get(key))
                for key, value in as_object(region.get("region_attributes")).items()
            }
    return entries


def _from_version_3(project: JsonObject, path: Path) -> list[JsonObject]:
    files, attributes = as_object(project["file"]), as_object(project["attribute"])
    entries: dict[str, JsonObject] = {}
    for key, view in as_object(project["view"]).items():
        if isinstance(ids := as_object(view).get("fid_list"), list) and len(ids) == 1:
            name = as_object(files.get(str(ids[0]))).get("fname")
            entries[key] = {"filename": name, "regions": []}
    for region in objects_in(list(as_object(project["metadata"]).values()), "metadata", path):
        entry, numbers = entries.get(str(region.get("vid"))), region.get("xy")
        if not (entry and numbers and isinstance(numbers, list) and isinstance(numbers[0], int)):
            continue
        kind, *values = numbers
        shape: JsonObject
        if kind in _NUMBERED_OUTLINES:
            shape = {"name": "polygon", "all_points_x": values[::2], "all_points_y": values[1::2]}
        else:
            name, *keys = _NUMBERED_SHAPES.get(kind, "line").split()
            shape = {"name": name, **dict(zip(keys, values, strict=False))}
        chosen = {
            str(as_object(attributes.get(key)).get("aname")): _option(x, attributes.get(key))
            for key, x in as_object(region.get("av")).items()
        }
        entry["regions"].append({"shape_attributes": shape, "region_attributes": chosen})
    return list(entries.values())


def _option(value: object, attribute: object) -> str:
    """Return an attribute's value as text. A project describes options that have bare ids."""
    if isinstance(value, dict):  # Check boxes
        value = " ".join(key for key, ticked in value.items() if ticked)
    text = class_name(value)
    described = class_name(as_object(as_object(attribute).get("options")).get(text))
    return described if described and (text.isdecimal() or len(text) == 1) else text


def read_via(entries: list[JsonObject], path: Path, attribute: str | None) -> AnnotationFile:
    """`attribute` is the one that holds the class, if the user has named it."""
    file = AnnotationFile(path, "VIA's export", of_one_image=False, upright=True)
    attributes = [region["region_attributes"] for entry in entries for region in entry["regions"]]
    class_of = _class_reader(attributes, path, attribute)
    for entry in entries:
        file.images.append(image := AnnotatedImage(str(entry["filename"] or "")))
        for region in entry["regions"]:
            shape = as_object(region.get("shape_attributes"))
            if shape.get("name") in ("point", "line", "polyline"):
                file.skip(image, "point or line")
            else:
                file.add(image, class_of(region["region_attributes"]), _corners, shape)
                file.outlines += shape.get("name") != "rect"
    return file


def _class_reader(
    regions: list[dict[str, str]], path: Path, named: str | None
) -> Callable[[dict[str, str]], str | None]:
    """VIA has no classes, only attributes that the user makes up. Find the one that serves."""
    values: dict[str, set[str]] = defaultdict(set)
    for region in regions:
        for key, value in region.items():
            if value not in _UNSET:
                values[key].add(value)
    if not values and not named:
        keys = {key for region in regions for key in region}
        if len(keys) > 1 and all(len(region) == 1 for region in regions):
            return lambda region: next(iter(region))
        return lambda _: ONLY_CLASS
    one_each = all(sum(x not in _UNSET for x in region.values()) <= 1 for region in regions)
    if not named and one_each and len(values) > 1 and all(len(x) == 1 for x in values.values()):
        # An attribute for each class, of which a region fills in its own.
        return lambda region: next((key for key, x in region.items() if x not in _UNSET), None)
    likely = [key for key in values if key.lower() in _CLASS_WORDS] or list(values)
    if named in values or (not named and len(likely) == 1):
        return lambda region: None if (x := region.get(named or likely[0])) in _NO_VALUE else x
    raise DarknetError(
        f"its regions have the attributes {excerpt(', '.join(values), 200) or 'of no value'}. "
        f"Name the one that is the class, as in -columns class={excerpt([*likely, 'NAME'][0])}.",
        path,
    )


def _corners(shape: JsonObject) -> Corners:
    if "all_points_x" in shape:
        return around(zip(shape["all_points_x"], shape["all_points_y"], strict=False))
    if "cx" not in shape:
        return from_corner(*(number(shape[key]) for key in ("x", "y", "width", "height")))
    radii = ("r", "r") if "r" in shape else ("rx", "ry")
    box = centred(number(shape["cx"]), number(shape["cy"]), *(abs(number(shape[x])) for x in radii))
    return turned(box, math.degrees(number(shape.get("theta") or 0)), ellipse=True)
