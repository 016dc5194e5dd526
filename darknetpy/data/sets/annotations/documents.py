"""Parses an XML or JSON file, and hands it to the reader of its format."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from darknetpy.data.sets.annotations import coco
from darknetpy.data.sets.annotations.cvat import read_cvat
from darknetpy.data.sets.annotations.labelme import read_labelme
from darknetpy.data.sets.annotations.records import AnnotationFile
from darknetpy.data.sets.annotations.voc import read_voc
from darknetpy.errors import DarknetError
from darknetpy.formats.files import open_input, refuse_foreign
from darknetpy.formats.text import decode_text

SUFFIXES = (".xml", ".json")
MAX_ANNOTATION_BYTES = 2 << 30  # COCO's largest file has 470 MB.

_OUR_FORMATS = {
    ".xml": re.compile(r"<(?:\w+:)?annotations?[\s>/]", re.IGNORECASE),
    ".json": re.compile(r'"(?:annotations|images|shapes)"\s*:\s*\['),
}
_PIECE = 1 << 16


def read_annotations(path: Path) -> AnnotationFile | None:
    """Return None for a file of no format that is read here; raise for a damaged one."""
    with open_input(path, "annotation file", MAX_ANNOTATION_BYTES) as (file, _):
        text = decode_text(file.read())[0].strip("\ufeff\0\x1a")
    if not text or text.isspace():
        raise DarknetError("the file is empty. Export it again.", path)
    suffix = path.suffix.lower()
    if not _OUR_FORMATS[suffix].search(text):
        if not text.lstrip().startswith("<" if suffix == ".xml" else ("{", "[")):
            refuse_foreign(text[:64].encode(errors="replace"), path, "annotation file")
        return None
    return _read_xml(text, path) if suffix == ".xml" else _read_json(text, path)


def _read_json(text: str, path: Path) -> AnnotationFile | None:
    try:
        document: Any = json.loads(text, object_hook=coco.without_outline)
    except json.JSONDecodeError as error:
        message = f"this is not valid JSON: {error.msg} column {error.colno}. Export it again."
        raise DarknetError(message, path, error.lineno) from None
    except (RecursionError, ValueError):
        raise DarknetError("this JSON is nested too deeply or has a huge number.", path) from None
    if not isinstance(document, dict):
        return None
    if "shapes" in document:
        return read_labelme(document, path)
    return coco.read_coco(document, path) if {"images", "annotations"} <= set(document) else None


def _read_xml(text: str, path: Path) -> AnnotationFile | None:
    # The parser loads nothing from outside, so only these could make more text than the file has.
    if declared := re.search("<!(ENTITY|ATTLIST)", text):
        raise DarknetError(
            "this XML declares entities or defaults, which are not expanded. Remove its DOCTYPE.",
            path,
            text.count("\n", 0, declared.start()) + 1,
        )
    body = text.lstrip()
    try:
        elements = _root_then_children(body)
        root = next(elements)
        if root.tag == "annotations":
            return read_cvat(elements, path)
        return read_voc(list(elements), path) if root.tag == "annotation" else None
    except ElementTree.ParseError as error:
        line = error.position[0] + text.count("\n", 0, len(text) - len(body))
        message = f"this is not valid XML: {str(error).partition(':')[0]}. Mend it or export again."
        raise DarknetError(message, path, line) from None


def _root_then_children(text: str) -> Iterator[Element]:
    """Yield the root, then each of its children once it is whole, and let go of that child."""
    parser: Any = ElementTree.XMLPullParser(("start", "end"))
    root, depth = None, 0
    for start in range(0, len(text) + _PIECE, _PIECE):
        if start < len(text):
            parser.feed(text[start : start + _PIECE])
        else:
            parser.close()
        for event, element in parser.read_events():
            depth += 1 if event == "start" else -1
            if event == "start":
                element.tag = element.tag.rpartition("}")[2].lower()  # without its namespace
            if root is None:
                yield (root := element)
            elif event == "end" and depth == 1:
                yield element
                root.remove(element)
