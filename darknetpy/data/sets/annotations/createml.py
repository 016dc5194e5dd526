"""Create ML's JSON, as labelImg writes it for each image and Roboflow for a whole set."""

from __future__ import annotations

import re
from pathlib import Path

from darknetpy.data.sets.annotations.geometry import Corners, centred, number
from darknetpy.data.sets.annotations.records import (
    AnnotatedImage,
    AnnotationFile,
    JsonObject,
    objects_in,
)

_OF_A_SET = re.compile("train|val|test|annotation", re.IGNORECASE)


def is_createml(entry: JsonObject) -> bool:
    return "data" not in entry and bool(
        entry.keys() & {"image", "imagefilename"} and entry.keys() & {"annotations", "annotation"}
    )


def read_createml(entries: list[JsonObject], path: Path) -> AnnotationFile:
    of_one_image = len(entries) == 1 and not _OF_A_SET.search(path.stem)
    file = AnnotationFile(path, "Create ML JSON", of_one_image)
    for entry in entries:
        image = AnnotatedImage(str(entry.get("image") or entry.get("imagefilename") or ""))
        file.images.append(image)
        key = "annotation" if "annotation" in entry else "annotations"
        for shape in objects_in(entry.get(key), key, path):
            file.add(image, shape.get("label"), _corners, shape)
    return file


def _corners(shape: JsonObject) -> Corners:
    x, y, w, h = (number(shape["coordinates"][key]) for key in ("x", "y", "width", "height"))
    return centred(x, y, abs(w) / 2, abs(h) / 2)
