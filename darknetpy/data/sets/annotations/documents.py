"""Parses a file of annotations, and hands it to the reader of its format."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from lxml import etree

from darknetpy.data.sets.annotations import coco
from darknetpy.data.sets.annotations.columns import Columns
from darknetpy.data.sets.annotations.createml import is_createml, read_createml
from darknetpy.data.sets.annotations.cvat import read_cvat
from darknetpy.data.sets.annotations.label_studio import is_task, read_label_studio
from darknetpy.data.sets.annotations.labelme import read_labelme
from darknetpy.data.sets.annotations.records import AnnotationFile, JsonObject, as_object
from darknetpy.data.sets.annotations.supervisely import is_supervisely, read_supervisely
from darknetpy.data.sets.annotations.tables import read_set_table, split_rows
from darknetpy.data.sets.annotations.via import read_via, via_entries
from darknetpy.data.sets.annotations.voc import read_voc
from darknetpy.errors import DarknetError
from darknetpy.formats.files import open_input, refuse_foreign
from darknetpy.formats.limits import MAX_ANNOTATION_BYTES, MAX_TEXT_BYTES
from darknetpy.formats.text import decode_text, read_text

SUFFIXES = (".xml", ".json", ".csv", ".tsv")

# A damaged file is reported only if it has the words of a format that is read here.
_OUR_XML = re.compile(rb"<(?:\w+:)?annotations?[\s>/]", re.IGNORECASE)
_OUR_JSON = re.compile(
    r'"(?:annotations?|images|shapes|objects|regions|completions|predictions|fid_list)"\s*:\s*[\[{]'
    r'|"original_width"'
)
_DECLARES_CODE_PAGE = re.compile(rb"""<\?xml[^>]*encoding\s*=\s*["'](?!utf|unicode)""", re.I)
_PADDING = "\ufeff\0\x1a"
_JSON_CELLS = re.compile(r'region_shape_attributes|original_width""\s*:')
_ROWS_SEARCHED = 10_000


def read_annotations(path: Path, columns: Columns | None = None) -> AnnotationFile | None:
    """Return None for a file of no format that is read here; raise for a damaged one."""
    columns, suffix = columns or Columns(), path.suffix.lower()
    if suffix not in (".xml", ".json"):
        return _read_table(path, columns)
    with open_input(path, "annotation file", MAX_ANNOTATION_BYTES) as (file, _):
        content = file.read()
    if suffix == ".xml" and _DECLARES_CODE_PAGE.match(content[:1000].lstrip()):
        return _read_xml(content, None, path)
    # Editors and tools save in their own encoding, and declare none or leave "utf-8" standing.
    text = decode_text(content)[0].strip(_PADDING)
    del content
    if not text or text.isspace():
        raise DarknetError("the file is empty. Export it again.", path)
    if not text[:1000].lstrip().startswith("<" if suffix == ".xml" else ("{", "[")):
        refuse_foreign(text[:64].encode(errors="replace"), path, "annotation file")
    if suffix == ".xml":
        return _read_xml(text.encode(errors="replace"), "utf-8", path)
    return (
        _read_document(_parse_json(text, path), path, columns) if _OUR_JSON.search(text) else None
    )


def _parse_json(text: str, path: Path) -> object:
    try:
        return json.loads(text, object_hook=coco.without_outline)
    except json.JSONDecodeError as error:
        message = f"this is not valid JSON: {error.msg} column {error.colno}. Export it again."
        raise DarknetError(message, path, error.lineno) from None
    except (RecursionError, ValueError):
        raise DarknetError("this JSON is nested too deeply or has a huge number.", path) from None


def _read_document(document: object, path: Path, columns: Columns) -> AnnotationFile | None:
    keys = as_object(document)
    if "shapes" in keys:
        return read_labelme(keys, path)
    if "images" in keys and keys.keys() & {"annotations", "annotation"}:
        return coco.read_coco(keys, path)
    if is_supervisely(keys):
        return read_supervisely(keys, path)
    if entries := via_entries(document, path):
        return read_via(entries, path, columns.headings.get("class"))
    entries = [as_object(entry) for entry in (document if isinstance(document, list) else [keys])]
    if any(map(is_task, entries)):
        return read_label_studio(entries, path)
    return read_createml(entries, path) if any(map(is_createml, entries)) else None


def _read_table(path: Path, columns: Columns) -> AnnotationFile | None:
    lines = read_text(path, "table of boxes", MAX_ANNOTATION_BYTES).lines
    csv.field_size_limit(max(csv.field_size_limit(), MAX_TEXT_BYTES))  # A cell may hold a mask.
    if not any(map(_JSON_CELLS.search, lines[:_ROWS_SEARCHED])):
        return read_set_table(lines, path, columns)
    # VIA's and Label Studio's CSV are their JSON, cut into cells.
    separator = max(",;\t", key=lines[0].count)
    header, *rows = (cells for _, cells in split_rows(lines, separator, path))
    records = [dict(zip(header, map(_from_cell, cells), strict=False)) for cells in rows]
    if "region_shape_attributes" not in header:
        return _read_document(records, path, columns)
    images: dict[str, JsonObject] = {}
    for record in records:
        name = str(record.get("filename") or record.get("#filename") or "")
        regions = images.setdefault(name, {"filename": name, "regions": []})["regions"]
        if shape := record.get("region_shape_attributes"):
            regions.append(record | {"shape_attributes": shape})
    return _read_document(images, path, columns)


def _from_cell(cell: str) -> object:
    with suppress(ValueError, RecursionError):
        return json.loads(cell) if cell.startswith(("{", "[")) else cell
    return cell


def _read_xml(content: bytes, encoding: str | None, path: Path) -> AnnotationFile | None:
    """`encoding` replaces the one that the XML declares."""
    if not _OUR_XML.search(content):
        return None
    body = content.lstrip().rstrip(b"\0\x1a")
    events = etree.iterparse(
        io.BytesIO(body),
        ("start", "end"),
        encoding=encoding,
        resolve_entities=False,
        remove_comments=True,
        remove_pis=True,
    )
    try:
        elements = _root_then_children(events, path)
        root = next(elements)
        if root.tag == "annotations":
            return read_cvat(_letting_go(elements, root), path)
        list(elements)
        return read_voc(root, path) if root.tag == "annotation" else None
    except etree.XMLSyntaxError as error:
        blank_lines = content[: len(content) - len(content.lstrip())].count(b"\n")
        cause = re.sub(r",? line \d+, column \d+", "", error.msg).rstrip(". \n")
        message = f"this is not valid XML: {cause}. Mend it or export again."
        raise DarknetError(message, path, max(error.lineno or 1, 1) + blank_lines) from None


def _root_then_children(events: etree.iterparse, path: Path) -> Iterator[etree._Element]:
    """Yield the root as it begins, then each of its children once it is whole."""
    depth = 0
    for event, element in events:
        depth += 1 if event == "start" else -1
        if event == "start":
            element.tag = element.tag.rpartition("}")[2].rpartition(":")[2].lower()
        if event == "start" and depth == 1:
            declarations = element.getroottree().docinfo.internalDTD
            if declarations is not None and declarations.entities():
                message = "this XML declares entities, which are not expanded. Remove its DOCTYPE."
                raise DarknetError(message, path, 1)
        if depth == 1 and (event == "end" or element.getparent() is None):
            yield element


def _letting_go(
    children: Iterator[etree._Element], root: etree._Element
) -> Iterator[etree._Element]:
    """Keep no child that has been read, since one file may hold a whole set."""
    for child in children:
        yield child
        while child.getprevious() is not None:
            del root[0]
