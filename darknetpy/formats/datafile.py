"""The .data file, which names a project's lists, class names and output folders."""

from __future__ import annotations

import os
from pathlib import Path

from darknetpy.errors import DarknetError
from darknetpy.formats.files import StrPath, refuse_other_text
from darknetpy.formats.paths import PathFinder, is_foreign, plain_spelling
from darknetpy.formats.printable import excerpt
from darknetpy.formats.section import Section, is_comment
from darknetpy.formats.text import read_text

_LIST_KEYS = ("train", "valid", "test", "difficult")
_OTHER_KEYS = (
    *("classes", "names", "labels", "backup", "results", "eval", "map", "top", "leaves"),
    *("saveweights", "savelast"),
)


class DataFile:
    """The keys of a .data file, with its paths resolved."""

    def __init__(self, path: Path, keys: Section, finder: PathFinder) -> None:
        self.path = path
        self._keys = keys
        self._finder = finder

    def __contains__(self, key: str) -> bool:
        return key in self._keys

    def integer(
        self, key: str, default: int, low: int | None = None, high: int | None = None
    ) -> int:
        return self._keys.integer(key, default, low, high)

    def text(self, key: str, default: str | None = None) -> str | None:
        return self._keys.text(key, default)

    def error(self, key: str, message: str) -> DarknetError:
        """An error that points at the key's line."""
        return self._keys.error(key, message)

    def warn(self, key: str, message: str) -> None:
        self._keys.warn(key, message)

    def file(self, key: str, default: str | None = None) -> Path:
        """The existing input that a key names. A folder of images may stand for a list."""
        written = self._keys.written(key)
        meant = written or default
        found = self._finder.find(meant) if meant else None
        if written and not found:  # Darknet drops every blank from a .data file.
            found = self._finder.find("".join(plain_spelling(written).split()))
        if written and not found and key in _LIST_KEYS:
            found = self._finder.find(written, os.path.isdir)
        if found:
            return Path(found)
        if written is None:
            raise DarknetError(f"the key '{key}' is missing. Add a line '{key} = PATH'.", self.path)
        shown = excerpt(self.text(key) or written, 300)
        raise self.error(key, f"{key} = {shown} does not exist. {self._finder.remedy(written)}")

    def folder(self, key: str, default: str) -> Path:
        """An output folder: in the working directory, unless it exists only beside this file."""
        written = self._keys.written(key) or default
        path = written if os.path.isdir(written) else plain_spelling(written)
        if is_foreign(path):
            raise self.error(
                key, f"{key} = {excerpt(path, 300)} is on a Windows drive. Name a folder here."
            )
        beside = self.path.parent / path
        return beside if not os.path.isdir(path) and os.path.isdir(beside) else Path(path)

    def valid_list(self) -> Path:
        """Return the list to score on. Darknet falls back on `train`, whose score is worthless."""
        if "valid" not in self:
            raise DarknetError(
                "there is no 'valid' key, and a score on the training images would be too high. "
                "Add a line 'valid = PATH' for a list of other images, or let `darknetpy init` "
                "draw one.",
                self.path,
            )
        return self.file("valid")

    def list_for(self, split: str) -> Path:
        """Return the list of `train`, `valid` or `test`."""
        return self.valid_list() if split == "valid" else self.file(split)


def read_data(path: StrPath) -> DataFile:
    text = read_text(path, ".data file")
    refuse_other_text(text.lines, path, ".data file")
    keys = Section("", path, None)
    for number, line in enumerate(map(str.strip, text.lines), 1):
        if not is_comment(line):
            keys.add_line(line, number)
    known = _LIST_KEYS + _OTHER_KEYS
    keys.accept(*known)
    # Asking for a key that lacks its `=` raises, which is left to the command that needs it.
    if not any(map(keys.has_value, known)) and not any(key in keys for key in known):
        raise DarknetError(
            "the .data file is empty or of another kind: it needs lines such as "
            "'train = train.txt' and 'names = obj.names'.",
            path,
        )
    keys.warn_unread()
    return DataFile(Path(path), keys, PathFinder(path, text.code_page))
