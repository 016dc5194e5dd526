"""Lists of images, one path on each line."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path

from darknetpy.errors import DarknetError
from darknetpy.formats.files import StrPath, refuse_other_text
from darknetpy.formats.limits import MAX_LIST_BYTES
from darknetpy.formats.paths import PathFinder, plain_spelling
from darknetpy.formats.text import read_text

IMAGE_SUFFIXES = (
    *(".avif", ".bmp", ".dib", ".exr", ".gif", ".hdr", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg"),
    *(".pam", ".pbm", ".pfm", ".pgm", ".png", ".pnm", ".ppm", ".ras", ".tif", ".tiff", ".webp"),
)


def read_list(path: StrPath) -> list[Path]:
    """The images of a list or folder. One that is found nowhere keeps the path as written."""
    return [image for _, image in read_numbered_list(path)]


def read_numbered_list(
    path: StrPath, exists: Callable[[str], bool] = os.path.isfile
) -> list[tuple[int | None, Path]]:
    """As `read_list`, with the line that names each image."""
    if os.path.isdir(path):
        return [(None, image) for image in images_in(path)]
    text = read_text(path, "image list", MAX_LIST_BYTES)
    finder = PathFinder(path, text.code_page)
    images: list[tuple[int | None, Path]] = []
    for number, line in enumerate(text.lines, 1):
        if not (line := line.strip()):
            continue
        found = finder.find(line, exists)
        if found or not line.startswith(("#", ";")):
            if not found and not images:
                refuse_other_text(text.lines, path, "image list")
            images.append((number, Path(found or plain_spelling(line))))
    if not images:
        raise DarknetError("the image list is empty: expected one image path a line.", path)
    return images


def images_in(folder: StrPath) -> list[Path]:
    """The images in a folder and below it, by name, without hidden files such as macOS leaves."""
    images = []
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        images += [
            Path(parent, name)
            for name in files
            if os.path.splitext(name)[1].lower() in IMAGE_SUFFIXES and not name.startswith(".")
        ]
    if not images:
        raise DarknetError("there are no images in this folder.", folder)
    return sorted(images)
