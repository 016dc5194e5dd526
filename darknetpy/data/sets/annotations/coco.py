"""COCO JSON: one file for a whole set, or for one side of its split."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from darknetpy.data.sets.annotations.geometry import Corners, around, number, turned
from darknetpy.data.sets.annotations.records import (
    AnnotatedImage,
    AnnotationFile,
    class_name,
    stated_size,
)
from darknetpy.errors import DarknetError
from darknetpy.formats.printable import excerpt


def without_outline(entry: dict[str, Any]) -> dict[str, Any]:
    """Drop what a box does not need as the JSON is parsed: outlines are most of a file."""
    if entry.get("bbox"):
        entry.pop("segmentation", None)
        entry.pop("keypoints", None)
    return entry


def read_coco(document: dict[str, Any], path: Path) -> AnnotationFile | None:
    """Return None for COCO's other tasks, such as captions, whose entries have no class."""
    file = AnnotationFile(path, "COCO JSON", of_one_image=False)
    entries = _listed(document, "annotations", path)
    if entries and not any("category_id" in entry for entry in entries):
        return None
    images: dict[str, AnnotatedImage] = {}
    for key, entry in _by_id(document, "images", path).items():
        written = entry.get("file_name") or entry.get("filename") or entry.get("coco_url") or ""
        size = stated_size(entry.get("width"), entry.get("height"))
        file.images.append(images.setdefault(key, AnnotatedImage(str(written), size)))
    categories = _by_id(document, "categories", path)
    names = {key: class_name(entry.get("name")) or key for key, entry in categories.items()}
    used = set()
    for entry in entries:
        image_id, category = _id(entry.get("image_id")), _id(entry.get("category_id"))
        used.add(category)
        if entry.get("iscrowd") in (1, "1"):
            file.skipped["crowd region"] += 1
        elif image_id in images and (category in names or not categories):
            file.add(images[image_id], names.get(category, category), _corners, entry)
        else:
            key = "category_id" if image_id in images else "image_id"
            message = (
                f"an annotation has {key} {excerpt(_id(entry.get(key)))}, which is not listed."
            )
            file.faults.append(DarknetError(message, path))
    # Roboflow lists the name of the whole project as a first category, above all others.
    parents = {class_name(entry.get("supercategory")) for entry in categories.values()}
    for place, (key, name) in enumerate(names.items()):
        if key in used or name not in parents or categories[key].get("supercategory") != "none":
            file.class_ids.setdefault(name, float(key) if key.lstrip("-").isdecimal() else place)
    return file


def _listed(document: dict[str, Any], key: str, path: Path) -> list[dict[str, Any]]:
    entries = document.get(key) or []
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise DarknetError(f"`{key}` must be a list of objects, as in COCO's format.", path)
    return entries


def _by_id(document: dict[str, Any], key: str, path: Path) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for entry in _listed(document, key, path):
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


def _corners(entry: dict[str, Any]) -> Corners:
    if not entry.get("bbox"):
        outlines = entry["segmentation"]
        if not isinstance(outlines, list):
            raise ValueError("it has a mask, and no bbox")
        return around(xy for one in outlines for xy in zip(one[::2], one[1::2], strict=False))
    if not isinstance(bbox := entry["bbox"], list) or len(bbox) != 4:
        raise ValueError("its bbox is not [x, y, width, height]")
    x, y, w, h = map(number, bbox)
    if w < 0 or h < 0:  # It was dragged from another corner.
        x, y, w, h = min(x, x + w), min(y, y + h), abs(w), abs(h)
    attributes = entry.get("attributes")  # CVAT's
    degrees = number(attributes.get("rotation") or 0) if isinstance(attributes, dict) else 0
    return turned((x, y, x + w, y + h), degrees)
