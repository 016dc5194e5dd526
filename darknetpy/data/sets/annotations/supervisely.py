"""Supervisely's JSON, which Dataset Ninja's sets have too: a file for each image."""

from __future__ import annotations

import base64
import math
import struct
import zlib
from pathlib import Path

from darknetpy.data.sets.annotations.geometry import Corners, around, from_corner, number, turned
from darknetpy.data.sets.annotations.records import (
    AnnotatedImage,
    AnnotationFile,
    JsonObject,
    as_object,
    objects_in,
    stated_size,
)

_WITHOUT_AREA = ("point", "line", "polyline", "graph", "cuboid", "cuboid_2d")
_PNG_SIZE = struct.Struct(">16xII")


def is_supervisely(document: JsonObject) -> bool:
    objects = document.get("objects")
    return (
        isinstance(document.get("size"), dict)
        and isinstance(objects, list)
        and "figures" not in document  # A video's.
        and (any("classTitle" in as_object(x) for x in objects) if objects else "tags" in document)
    )


def read_supervisely(document: JsonObject, path: Path) -> AnnotationFile:
    size = stated_size(document["size"].get("width"), document["size"].get("height"))
    image = AnnotatedImage(path.stem, size)
    file = AnnotationFile(path, "Supervisely JSON", of_one_image=True, images=[image])
    for shape in objects_in(document["objects"], "objects", path):
        if (kind := shape.get("geometryType")) in _WITHOUT_AREA:
            file.skip(image, "point or line")
        else:
            corners = _around_mask if shape.get("bitmap") else _around_points
            file.add(image, shape.get("classTitle"), corners, shape)
            file.outlines += kind in ("polygon", "bitmap", "alpha_mask")
    return file


def _around_points(shape: JsonObject) -> Corners:
    points = shape["points"]
    box = around(points["exterior"] if isinstance(points, dict) else points)
    return turned(box, math.degrees(number(shape.get("angle") or 0)))


def _around_mask(shape: JsonObject) -> Corners:
    """A mask is a PNG that is cropped to its object, so its header gives the box."""
    left, top = map(number, shape["bitmap"]["origin"])
    try:
        png = base64.b64decode(shape["bitmap"]["data"])
        if not png.startswith(b"\x89PNG"):
            png = zlib.decompressobj().decompress(png, _PNG_SIZE.size)
        return from_corner(left, top, *_PNG_SIZE.unpack_from(png))
    except (ValueError, struct.error, zlib.error):
        raise ValueError("its mask is damaged") from None
