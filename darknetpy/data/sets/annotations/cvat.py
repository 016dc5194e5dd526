"""CVAT's XML, "for images" and "for video": one file for a whole set."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from xml.etree.ElementTree import Element

from darknetpy.data.sets.annotations.geometry import Corners, around, centred, number, turned
from darknetpy.data.sets.annotations.records import (
    AnnotatedImage,
    AnnotationFile,
    class_name,
    stated_size,
)

_WITH_AREA = ("box", "polygon", "ellipse", "mask")
_OTHER_SHAPES = ("tag", "points", "polyline", "cuboid", "skeleton")


def read_cvat(children: Iterable[Element], path: Path) -> AnnotationFile | None:
    """Return None if the root has nothing that CVAT writes."""
    file = AnnotationFile(path, "CVAT XML", of_one_image=False)
    frames: dict[tuple[str, str], AnnotatedImage] = {}
    frame_size = None
    for child in children:
        if child.tag == "meta":
            for label in child.iterfind(".//labels/label"):
                name, kind = class_name(label.findtext("name")), label.findtext("type")
                if name and kind not in _OTHER_SHAPES:
                    file.class_ids.setdefault(name, len(file.class_ids))
            frame_size = stated_size(
                *(child.findtext(f".//original_size/{side}") for side in ("width", "height"))
            )
        elif child.tag == "image":
            size = stated_size(child.get("width"), child.get("height"))
            image = AnnotatedImage(child.get("name", ""), size, child.get("subset", ""))
            file.images.append(image)
            for shape in child:
                _add(file, image, shape.get("label"), shape)
        elif child.tag == "track":
            subset = child.get("subset", "")
            for shape in (one for one in child if one.get("outside") != "1"):
                name = f"frame_{shape.get('frame', '').zfill(6)}"
                if (subset, name) not in frames:
                    frames[subset, name] = AnnotatedImage(name, frame_size, subset)
                _add(file, frames[subset, name], child.get("label"), shape)
    file.images += frames.values()
    return file if file.images or file.class_ids else None


def _add(file: AnnotationFile, image: AnnotatedImage, label: str | None, shape: Element) -> None:
    if shape.tag in _WITH_AREA:
        file.add(image, label, _corners, shape)
        if shape.tag != "box":
            file.kept["outline"] += 1
    elif shape.tag in _OTHER_SHAPES:
        file.skipped["point set" if shape.tag == "points" else shape.tag] += 1


def _corners(shape: Element) -> Corners:
    keys = shape.attrib
    if shape.tag == "polygon":
        return around(point.split(",") for point in keys["points"].strip("; ").split(";"))
    if shape.tag == "mask":
        left, top, w, h = (number(keys[key]) for key in ("left", "top", "width", "height"))
        return left, top, left + w, top + h
    if shape.tag == "ellipse":
        box = centred(*(number(keys[key]) for key in ("cx", "cy", "rx", "ry")))
    else:
        box = around([(keys["xtl"], keys["ytl"]), (keys["xbr"], keys["ybr"])])
    return turned(box, number(keys.get("rotation", 0)), ellipse=shape.tag == "ellipse")
