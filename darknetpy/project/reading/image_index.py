"""Finds the image that an annotation or a list means, whatever machine wrote its path."""

from __future__ import annotations

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from darknetpy.formats.lists import IMAGE_SUFFIXES
from darknetpy.formats.text import unquoted

Clue = tuple[str, str | None]

_SIDE_WORD = re.compile(
    r"(?P<trainval>train[-_]?val[a-z]*)|(?P<train>train(?:ing)?)"
    r"|(?P<val>(?:mini)?val(?:id|idation|idate)?)|(?P<test>test(?:ing)?)"
)
_SIDE_IN_NAME = re.compile(rf"(?<![a-z])(?:{_SIDE_WORD.pattern})(?:set|list|data)?(?![a-z])")
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(?:-|__)")  # Label Studio's
_LEVELS = 5  # Of the folders above an image, those that may tell it from its namesakes.


def side_in(name: str) -> tuple[str, str] | None:
    """Return the side of a split that a name such as `instances_val2017` holds, and its prefix."""
    words = re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower()
    matches = list(_SIDE_IN_NAME.finditer(words))
    return (str(matches[-1].lastgroup), words[: matches[-1].start()]) if matches else None


def upload_name(name: str) -> str:
    """Return a file's name as Label Studio stores it, without the prefix that it adds."""
    return re.sub(r"[^-\w.]", "", _UPLOAD_PREFIX.sub("", _folded(name)).replace(" ", "_"))


class ImageIndex:
    def __init__(self, images: Sequence[Path]) -> None:
        self._images = images
        self._by_name: dict[str, list[Path]] = defaultdict(list)
        self._by_stem: dict[str, list[Path]] = defaultdict(list)
        self._clues: dict[int, dict[Clue, set[Path]]] = {}
        for image in images:
            self._by_name[name := _folded(image.name)].append(image)
            self._by_stem[name.rpartition(".")[0]].append(image)

    def find(self, written: str, source: Path, subset: str = "") -> Path | None:
        """Return the one image that `written`, a path or a bare stem in the file `source`, means.

        Only its name must match. Folders, nearness and the side of the split decide among several.
        """
        for spelling in _spellings(written):
            name = _folded(spelling.rpartition("/")[2])
            namesakes = self._by_name.get(name) or self._by_stem.get(name)
            if not namesakes and name.endswith(IMAGE_SUFFIXES):  # It was converted since.
                namesakes = self._by_stem.get(name.rpartition(".")[0])
            if namesakes and len(namesakes) == 1:
                return namesakes[0]
            if namesakes:
                return self._narrowed(namesakes, _clues_in(spelling, source, subset))
        name = spelling.rpartition("/")[2]
        was_uploaded = _UPLOAD_PREFIX.match(unquote(written).replace("\\", "/").rpartition("/")[2])
        renamed = self._by_upload_name.get(upload_name(name), []) if was_uploaded else []
        return renamed[0] if len(renamed) == 1 else None

    @cached_property
    def _by_upload_name(self) -> dict[str, list[Path]]:
        found = defaultdict(list)
        for image in self._images:
            for name in (image.name, image.stem):
                found[upload_name(name)].append(image)
        return found

    def _narrowed(self, namesakes: list[Path], clues: Iterator[Clue]) -> Path | None:
        if (fitting := self._clues.get(id(namesakes))) is None:
            fitting = self._clues[id(namesakes)] = defaultdict(set)
            for image in namesakes:
                for clue in _clues_of(image):
                    fitting[clue].add(image)
        left = None
        for clue in clues:
            if 0 < len(found := fitting.get(clue, set())) < len(namesakes):
                left = found if left is None else (left & found) or left
                if len(left) == 1:
                    return next(iter(left))
        return None


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold().strip()


def _spellings(written: str) -> Iterator[str]:
    yield (path := unquoted(written.strip()).replace("\\", "/"))
    path = unquote(path.rpartition("?d=")[2].partition("?")[0]).replace("\\", "/")  # from a URL
    yield path
    yield _UPLOAD_PREFIX.sub("", path.rpartition("/")[2])
    yield _UPLOAD_PREFIX.sub("", path)


def _clues_of(image: Path) -> Iterator[Clue]:
    yield from (("path", str(image)), ("name", image.name), ("name", image.stem))
    yield "in", str(image.parent)
    for folder in image.parents[:_LEVELS]:
        yield from (("below", str(folder)), ("folder", _folded(folder.name)))
        if side := side_in(folder.name):
            yield "side", side[0]


def _clues_in(written: str, source: Path, subset: str) -> Iterator[Clue]:
    """Yield what tells an image from its namesakes, the surest first."""
    *folders, name = written.split("/")
    yield "path", os.path.normpath(os.path.join(source.parent, written))
    yield from (("folder", _folded(folder)) for folder in reversed(folders))
    yield "in", str(source.parent)
    above = source.parents[:_LEVELS]
    yield from (("below", str(folder)) for folder in above)
    words = [subset, source.stem, source.stem.partition("_")[2], *(folder.name for folder in above)]
    yield from (("folder", _folded(word)) for word in words if word)
    yield from (("side", side[0]) for word in words if (side := side_in(word)))
    yield from (("name", name), ("folder", "jpegimages"), ("folder", "images"))
    yield "folder", "image_2"  # KITTI labels its left camera.
