"""CVAT's XML, "for images" and "for video": one file for a whole set."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from pathlib import Path

from lxml.etree import _Element as Element

from darknetpy.data.sets.annotations.geometry import Corners, around, centred, number, turned
from darknetpy.data.sets.annotations.records import (
    AnnotatedImage,
    AnnotationFile,
    Role,
    class_name,
    is_set,
    stated_size,
)

_WITH_AREA = ("box", "polygon", "ellipse", "mask")
_WITHOUT_AREA = ("points", "polyline", "cuboid", "skeleton")
_FRAME = re.compile(r"frame_([0-9]{6,9})")

Size = tuple[float, float] | None


def read_cvat(children: Iterable[Element], path: Path) -> AnnotationFile | None:
    """Return None if the root has nothing that CVAT writes."""
    file = AnnotationFile(path, "CVAT XML", of_one_image=False)
    frames: dict[tuple[str | None, str, str], AnnotatedImage] = {}
    sizes: dict[str | None, Size] = {}
    is_frame = _frames_of(None)
    for child in children:
        if child.tag == "meta":
            for label in child.iterfind(".//labels/label"):
                if name := class_name(label.findtext("name")):
                    file.class_ids.setdefault(name, len(file.class_ids))
            sizes, is_frame = _frame_sizes(child), _frames_of(child.find("job"))
        elif child.tag == "image":
            size = stated_size(child.get("width"), child.get("height"))
            image = AnnotatedImage(child.get("name", ""), size, child.get("subset", ""))
            file.images.append(image)
            for shape in child:
                _add(file, image, shape, shape)
        elif child.tag == "track":
            task, subset = child.get("task_id"), child.get("subset", "")
            for shape in child:
                if "frame" not in shape.attrib or is_set(shape.get("outside")):
                    continue
                name = f"frame_{shape.get('frame').zfill(6)}"
                if (key := (task, subset, name)) not in frames:
                    frames[key] = AnnotatedImage(name, sizes.get(task, sizes.get(None)), subset)
                _add(file, frames[key], shape, child)
    if frames:  # A video's frames are written only where a track passes.
        file.images += frames.values()
        file.is_background = is_frame
    return file if file.images or file.class_ids else None


def _frame_sizes(meta: Element) -> dict[str | None, Size]:
    """Return each task's size by its id, and under None the size that all of them have."""
    sizes: dict[str | None, Size] = {
        size.getparent().findtext("id"): stated_size(*map(size.findtext, ("width", "height")))
        for size in meta.iter("original_size")
    }
    if len(distinct := set(sizes.values())) == 1:
        sizes[None] = distinct.pop()
    return sizes


def _frames_of(job: Element | None) -> Callable[[str], bool]:
    """Return a test for the stems of the frames that were annotated. A job has only some."""
    ends = (
        [job.findtext(f"{end}_frame", "") for end in ("start", "stop")] if job is not None else []
    )
    known = ends and all(end.isdecimal() and len(end) < 10 for end in ends)
    frames = range(int(ends[0]), int(ends[1]) + 1) if known else range(10**9)
    return lambda stem: bool((match := _FRAME.fullmatch(stem)) and int(match[1]) in frames)


def _add(file: AnnotationFile, image: AnnotatedImage, shape: Element, owner: Element) -> None:
    """`owner` has the label: the shape's track, or the shape itself."""
    if shape.tag in _WITH_AREA:
        image.guessed = owner.get("source") == "auto" and (image.guessed or not image.names)
        difficult = is_set(shape.findtext("attribute[@name='difficult']"))
        role: Role = "difficult" if difficult else "object"
        file.add(image, owner.get("label"), _corners, shape, role, shape.sourceline)
        file.outlines += shape.tag != "box"
    elif shape.tag in _WITHOUT_AREA:
        file.skip(image, "point set" if shape.tag == "points" else shape.tag)
    elif shape.tag == "tag":  # It is about the whole image, and no object.
        file.skipped["tag"] += 1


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
