"""LabelMe's JSON, which AnyLabeling writes too: a file for each image."""

from __future__ import annotations

import math
from pathlib import Path

from darknetpy.data.sets.annotations.geometry import Corners, around, centred, number
from darknetpy.data.sets.annotations.records import (
    AnnotatedImage,
    AnnotationFile,
    JsonObject,
    Role,
    class_name,
    is_set,
    is_unsure,
    objects_in,
    stated_size,
)

_WITHOUT_AREA = ("point", "points", "line", "linestrip")


def read_labelme(document: JsonObject, path: Path) -> AnnotationFile:
    shapes, embedded = objects_in(document["shapes"], "shapes", path), document.get("imageData")
    size = stated_size(document.get("imageWidth"), document.get("imageHeight"))
    image = AnnotatedImage(str(document.get("imagePath") or ""), size)
    image.embedded = embedded if isinstance(embedded, str) else None
    image.scored = bool(shapes) and all(is_unsure(shape.get("score")) for shape in shapes)
    file = AnnotationFile(path, "LabelMe JSON", of_one_image=True, images=[image], upright=True)
    objects: dict[tuple[str, object], list[JsonObject]] = {}
    for place, shape in enumerate(shapes):
        name, kind = class_name(shape.get("label")), shape.get("shape_type") or "polygon"
        if kind in _WITHOUT_AREA:
            file.skip(image, "point or line")
        elif name != "_background_":
            # Polygons of one class and group are the pieces of one object that is partly hidden.
            pieces = kind == "polygon" and shape.get("group_id") is not None
            key = name, str(shape["group_id"]) if pieces else place
            objects.setdefault(key, []).append(shape)
            file.outlines += kind != "rectangle"
    for (name, _), parts in objects.items():
        role: Role = "difficult" if is_set(parts[0].get("difficult")) else "object"
        file.add(image, name, _corners, parts, role)
    return file


def _corners(parts: list[JsonObject]) -> Corners:
    points = [point for part in parts for point in part["points"]]
    box = around(points)
    if parts[0].get("shape_type") != "circle":
        return box
    radius = math.hypot(box[2] - box[0], box[3] - box[1])  # The centre, and a point on the rim.
    return centred(number(points[0][0]), number(points[0][1]), radius, radius)
