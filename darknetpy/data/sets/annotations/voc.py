"""Pascal VOC XML, as labelImg, Roboflow, CVAT and Label Studio write it: a file for each image."""

from __future__ import annotations

import math
from pathlib import Path

from lxml.etree import _Element as Element

from darknetpy.data.sets.annotations.geometry import Corners, around, centred, number, turned
from darknetpy.data.sets.annotations.records import (
    AnnotatedImage,
    AnnotationFile,
    Role,
    is_set,
    stated_size,
)


def read_voc(root: Element, path: Path) -> AnnotationFile:
    size = stated_size(root.findtext("size/width"), root.findtext("size/height"))
    image = AnnotatedImage((root.findtext("filename") or "").strip(), size)
    file = AnnotationFile(path, "Pascal VOC XML", of_one_image=True, images=[image])
    # A <part> of an object, such as a person's hand, has a box too, and is no object.
    for shape in (*root.iterfind("object"), *root.iterfind("objects/object")):
        if is_set(shape.findtext("deleted")):
            continue
        role: Role = "difficult" if is_set(shape.findtext("difficult")) else "object"
        file.add(image, shape.findtext("name"), _corners, shape, role, shape.sourceline)
        file.outlines += shape.find("bndbox") is None and shape.find("polygon") is not None
    return file


def _corners(shape: Element) -> Corners:
    if (box := shape.find("bndbox")) is not None:
        ends = ((box.findtext(f"x{end}"), box.findtext(f"y{end}")) for end in ("min", "max"))
        degrees = shape.findtext("attributes/attribute[name='rotation']/value")  # CVAT's
        return turned(around(ends), number(degrees or 0))
    if (box := shape.find("robndbox")) is not None:  # roLabelImg
        x, y, w, h, angle = (number(box.findtext(tag)) for tag in ("cx", "cy", "w", "h", "angle"))
        return turned(centred(x, y, w / 2, h / 2), math.degrees(angle))
    # Roboflow writes <x1>, <y1> and so on; the LabelMe web tool writes <pt><x>, <y>.
    values = shape.findall("polygon/pt/*") or shape.findall("polygon/*")
    xs, ys = ([value.text for value in values if value.tag[0] == axis] for axis in "xy")
    return around(zip(xs, ys, strict=False))
