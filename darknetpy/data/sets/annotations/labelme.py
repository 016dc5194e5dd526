"""LabelMe's JSON, which AnyLabeling writes too: a file for each image."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

from darknetpy.data.sets.annotations.geometry import Corners, around, centred, number
from darknetpy.data.sets.annotations.records import (
    AnnotatedImage,
    AnnotationFile,
    class_name,
    stated_size,
)
from darknetpy.errors import DarknetError

_WITHOUT_AREA = ("point", "points", "line", "linestrip")
_NO_OBJECTS = ("__ignore__", "_background_")


def read_labelme(document: dict[str, Any], path: Path) -> AnnotationFile:
    shapes, embedded = document["shapes"], document.get("imageData")
    if not isinstance(shapes, list) or not all(isinstance(shape, dict) for shape in shapes):
        raise DarknetError("`shapes` must be a list of objects, as in LabelMe's format.", path)
    size = stated_size(document.get("imageWidth"), document.get("imageHeight"))
    image = AnnotatedImage(str(document.get("imagePath") or ""), size)
    image.embedded = embedded if isinstance(embedded, str) else None
    file = AnnotationFile(path, "LabelMe JSON", of_one_image=True, images=[image])
    objects: dict[tuple[str, object], list[dict[str, Any]]] = {}
    for place, shape in enumerate(shapes):
        name, kind = class_name(shape.get("label")), shape.get("shape_type") or "polygon"
        if kind in _WITHOUT_AREA or name in _NO_OBJECTS:
            file.skipped["ignored region" if name in _NO_OBJECTS else "point or line"] += 1
            continue
        # Polygons of one class and group are the pieces of one object that is partly hidden.
        pieces = kind == "polygon" and shape.get("group_id") is not None
        objects.setdefault((name, str(shape["group_id"]) if pieces else place), []).append(shape)
        if kind != "rectangle":
            file.kept["outline"] += 1
    for (name, _), parts in objects.items():
        file.add(image, name, _corners, parts)
    return file


def _corners(parts: list[dict[str, Any]]) -> Corners:
    points = [point for part in parts for point in part["points"]]
    box = around(points)
    if parts[0].get("shape_type") != "circle":
        return box
    radius = math.hypot(box[2] - box[0], box[3] - box[1])  # The centre, and a point on the rim.
    return centred(number(points[0][0]), number(points[0][1]), radius, radius)
