"""Pascal VOC XML, as labelImg, Roboflow, CVAT and Label Studio write it: a file for each image."""

from __future__ import annotations

import math
from pathlib import Path
from xml.etree.ElementTree import Element

from darknetpy.data.sets.annotations.geometry import Corners, around, centred, number, turned
from darknetpy.data.sets.annotations.records import AnnotatedImage, AnnotationFile, stated_size


def read_voc(children: list[Element], path: Path) -> AnnotationFile:
    root = Element("annotation")
    root.extend(children)
    size = stated_size(root.findtext("size/width"), root.findtext("size/height"))
    image = AnnotatedImage((root.findtext("filename") or "").strip(), size)
    file = AnnotationFile(path, "Pascal VOC XML", of_one_image=True, images=[image])
    # A <part> of an object, such as a person's hand, has a box too, and is no object.
    for one in (*root.iterfind("object"), *root.iterfind("objects/object")):
        if _is_set(one, "deleted"):
            continue
        file.add(image, one.findtext("name"), _corners, one)
        if _is_set(one, "difficult"):
            file.kept["difficult object"] += 1
        if one.find("bndbox") is None and one.find("polygon") is not None:
            file.kept["outline"] += 1
    return file


def _is_set(one: Element, tag: str) -> bool:
    return (one.findtext(tag) or "").strip().lower() in ("1", "true")


def _corners(one: Element) -> Corners:
    if (box := one.find("bndbox")) is not None:
        return around((box.findtext(f"x{end}"), box.findtext(f"y{end}")) for end in ("min", "max"))
    if (box := one.find("robndbox")) is not None:  # roLabelImg
        x, y, w, h, angle = (number(box.findtext(tag)) for tag in ("cx", "cy", "w", "h", "angle"))
        return turned(centred(x, y, w / 2, h / 2), math.degrees(angle))
    # Roboflow writes <x1>, <y1> and so on; the LabelMe web tool writes <pt><x>, <y>.
    values = one.findall("polygon/pt/*") or one.findall("polygon/*")
    xs, ys = ([value.text for value in values if value.tag[0] == axis] for axis in "xy")
    return around(zip(xs, ys, strict=False))
