"""Finding the file that a line of a .data file or list means."""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import suppress

from darknetpy.formats.files import StrPath
from darknetpy.formats.printable import printable
from darknetpy.formats.text import unquoted

_COMMENT = re.compile(r"\s[#;]")
_DRIVE = re.compile(r"[A-Za-z]:[\\/]")
_LONGEST_PATH = 4096


def plain_spelling(written: str) -> str:
    """The likeliest meaning of a path, for when no file exists to settle it."""
    text = unquoted(written)
    if text == written:
        text = unquoted(_COMMENT.split(written, maxsplit=1)[0].rstrip())
    if os.sep == "/":
        text = text.replace("\\ ", " ").replace("\\", "/")
    return os.path.expanduser(text) if text.startswith("~/") else text


def typed_path(written: str) -> str:
    """The file that a path on the command line or standard input means; else the path as it is."""
    text = written.strip().lstrip("\ufeff")
    return written if os.path.isfile(written) else PathFinder(None).find(text) or text


def is_foreign(path: str) -> bool:
    """Whether this is a Windows drive's path on a system that has no drives."""
    return os.sep == "/" and _DRIVE.match(path) is not None


class PathFinder:
    """Resolves the paths that one file names: from the working directory first, as Darknet does."""

    def __init__(self, source: StrPath | None, code_page: str | None = None) -> None:
        self._code_page = code_page
        self._listings: dict[str, dict[str, list[str]]] = {}
        self._folder = None if source is None else os.path.dirname(source)
        self._bases = [""]
        if self._folder is None:
            return
        # Projects keep such files in data/ or data/set/, with paths that start at the top.
        above = [os.path.normpath(os.path.join(self._folder, up)) for up in ("..", "../..")]
        self._bases = list(dict.fromkeys(["", self._folder, *above]))

    def find(self, written: str, exists: Callable[[str], bool] = os.path.isfile) -> str | None:
        if exists(written):
            return written
        if len(written) > _LONGEST_PATH:
            return None
        places = list(self._places(written))
        found = next(filter(exists, places), None)
        return found or next(filter(exists, map(self._in_stored_case, places)), None)

    def remedy(self, written: str) -> str:
        """What to tell the user about a path that was not found."""
        path = plain_spelling(written)[:_LONGEST_PATH]
        parts = path.split("/")
        for start in range(max(1, len(parts) - 8), len(parts)):
            if moved := self.find("/".join(parts[start:])):
                return f"Did you mean {printable(moved)}?"
        if self._code_page and not path.isascii():
            return f"This file is not UTF-8, and was read as {self._code_page}. Save it as UTF-8."
        if is_foreign(path):
            return "It is a path on a Windows drive: write where the file is on this machine."
        if os.path.isabs(path):
            return "If it comes from another machine, write where the file is on this one."
        return "Write its path from the working directory, or from this file's folder."

    def _places(self, written: str) -> Iterator[str]:
        spellings = [spelling for spelling in dict.fromkeys(self._spellings(written)) if spelling]
        for base in self._bases:
            for spelling in spellings:
                yield os.path.join(base, spelling)
                # CVAT's paths begin with a data/ that stands for the folder of the export.
                if base == self._folder and spelling.startswith("data/"):
                    yield os.path.join(base, spelling.removeprefix("data/"))

    def _in_stored_case(self, path: str) -> str:
        """Return the path in the case that the disk has, or "" unless exactly one matches."""
        found = "/" if path.startswith("/") else ""
        for name in filter(None, path.split("/")):
            if found not in self._listings:
                self._listings[found] = _names_by_lower_case(found or ".")
            names = [name] if name in (".", "..") else self._listings[found].get(name.lower(), [])
            if name not in names and len(names) != 1:
                return ""
            found = os.path.join(found, name if name in names else names[0])
        return found

    def _spellings(self, written: str) -> Iterator[str]:
        plain = plain_spelling(written)
        yield from (written, plain, written.replace("\\", "/"))
        yield re.sub(r"\\(.)", r"\1", written)  # As a shell escapes it.
        yield plain.partition("#")[0].rstrip(",; ")
        if plain.isascii():
            return
        # macOS stores accents apart from their letters.
        yield from (unicodedata.normalize("NFC", plain), unicodedata.normalize("NFD", plain))
        if self._code_page:  # The disk may have the very bytes of the file, as Darknet needs.
            yield plain_spelling(os.fsdecode(written.encode(self._code_page, "replace")))


def _names_by_lower_case(folder: str) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    with suppress(OSError):
        for name in os.listdir(folder):
            names.setdefault(name.lower(), []).append(name)
    return names
