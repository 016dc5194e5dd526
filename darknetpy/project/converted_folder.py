"""Writes the labels that `init` has converted, each beside a link to its image.

Darknet looks for a label file beside the image, and nothing is written among the user's images.
The names here come from the images' own files, never from what an annotation says.
"""

from __future__ import annotations

import hashlib
import os
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from darknetpy.errors import DarknetError
from darknetpy.formats.atomic import numbering
from darknetpy.formats.labels import DARKNET_SUFFIXES, IGNORED_SUFFIX, darknet_finds
from darknetpy.formats.printable import counted
from darknetpy.project import notes
from darknetpy.project.labelled_images import Boxes, LabelledImage
from darknetpy.project.reading.contents import CONVERTED_MARK

# Of the mark, which also holds a digest of the folder's content. Only 2 has .ignore files.
_PLAIN_VERSION, _VERSION = 1, 2


def write_converted(images: Sequence[LabelledImage], project: Path) -> dict[Path, Path]:
    """Return, for each image that needs one, the link that the lists must name."""
    if all(image.label_file for image in images):
        return {}
    linked = [x for x in images if not (x.label_file and darknet_finds(x.path, x.label_file))]
    names = _link_names(linked)
    digest = hashlib.sha256()
    for image, name in zip(linked, names, strict=True):
        source = "" if image.embedded else image.path
        digest.update(
            os.fsencode(f"{name}\0{source}\0") + image.facts.digest + image.boxes.tobytes()
        )
        digest.update(image.ignored.tobytes())
    version = _VERSION if any(len(image.ignored) for image in linked) else _PLAIN_VERSION
    mark = f"{version} {digest.hexdigest()}\n".encode()
    for number in numbering("-"):
        folder = project / f"converted{number}"
        if not os.path.lexists(folder):
            _fill(folder, linked, names, mark)
            break
        with suppress(OSError):
            if (folder / CONVERTED_MARK).read_bytes() == mark and all(
                os.path.isfile(folder / name) and os.path.isfile(_label_of(folder / name))
                for name in names
            ):
                break
    notes.tell(f"{folder} has the labels of {counted(len(linked), 'image')}, beside links to them.")
    return {image.path: folder / name for image, name in zip(linked, names, strict=True)}


def _link_names(images: Sequence[LabelledImage]) -> list[str]:
    """Return a relative path for each image, which leads Darknet to a label file of its own."""
    depths = {
        embedded: len(Path(os.path.commonpath(folders)).parts)
        for embedded in (False, True)
        if (folders := {image.path.parent for image in images if image.embedded == embedded})
    }
    names, counts = [], dict[str, int]()
    for image in images:
        suffix = image.path.suffix
        if suffix not in DARKNET_SUFFIXES:  # Images are decoded by content, whatever the suffix.
            suffix = ".tiff" if suffix.lower() == ".tif" else ".jpg"
        # Darknet would look in labels/ for an image in a folder of these names.
        parts = image.path.parts[depths[image.embedded] : -1]
        kept = [folder for folder in parts if folder not in ("images", "JPEGImages")]
        stem = wanted = "/".join([*kept, image.path.stem]).replace(suffix, f"_{suffix[1:]}")
        while stem.casefold() in counts:
            counts[wanted.casefold()] += 1
            stem = f"{wanted}-{counts[wanted.casefold()]}"
        counts[stem.casefold()] = 1
        names.append(stem + suffix)
    return names


def _label_of(link: Path | str, suffix: str = ".txt") -> str:
    return os.path.splitext(link)[0] + suffix


def _write_rows(path: str, boxes: Boxes) -> None:
    with open(path, "x") as file:
        file.writelines(
            f"{class_id:.0f} {x:.6f} {y:.6f} {w:.6f} {h:.6f}\n"
            for x, y, w, h, class_id in boxes.tolist()
        )


def _fill(folder: Path, images: Sequence[LabelledImage], names: Sequence[str], mark: bytes) -> None:
    """Make the folder under a hidden name first, so that it appears whole or not at all."""
    try:
        with tempfile.TemporaryDirectory(prefix=".converting", dir=folder.parent) as scratch:
            draft = os.path.join(scratch, "converted")
            for parent in {os.path.dirname(name) for name in names}:
                os.makedirs(os.path.join(draft, parent), exist_ok=True)
            for image, name in zip(images, names, strict=True):
                _link(image, link := os.path.join(draft, name))
                _write_rows(_label_of(link), image.boxes)
                if len(image.ignored):
                    _write_rows(_label_of(link, IGNORED_SUFFIX), image.ignored)
            Path(draft, CONVERTED_MARK).write_bytes(mark)
            os.rename(draft, folder)
    except OSError as error:
        raise DarknetError(
            f"cannot write the converted labels: {error.strerror}.", folder
        ) from None


def _link(image: LabelledImage, link: str) -> None:
    """Copy the image only where the disk has no links, or its own file will not last."""
    for make in () if image.embedded else (os.symlink, os.link):
        with suppress(OSError):
            make(image.path, link)
            return
    shutil.copyfile(image.path, link)
