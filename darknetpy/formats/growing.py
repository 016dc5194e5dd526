"""Results that are written as they come, and that are worth keeping however the run ends."""

from __future__ import annotations

import itertools
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from darknetpy.errors import DarknetError
from darknetpy.formats.atomic import numbering
from darknetpy.formats.files import StrPath


class JsonArray:
    """Lays out a JSON array piece by piece, each element on new lines as in Darknet's files."""

    def __init__(self, comma: str = ", ") -> None:
        self._comma, self._is_empty = comma, True

    def piece(self, element: str) -> str:
        """Return the text that appends an element, which is JSON itself."""
        before, self._is_empty = "[" if self._is_empty else self._comma, False
        return f"{before}\n{element}"

    @property
    def end(self) -> str:
        return "[\n\n]" if self._is_empty else "\n]"


class GrowingFile:
    """A context manager that gives a result its place without risking an earlier one.

    A new result is written under its own name. Over an earlier one it is written beside it, as
    NAME.unfinished.EXT, and replaces it on leaving the block. So a kill or a full disk leaves both.
    """

    def __init__(self, name: StrPath) -> None:
        self._name, self._target = name, Path(os.path.realpath(name))
        self.has_results = False  # set by the writer; without any, the file is removed
        self.failed = False
        endings = (f".unfinished{number}" for number in numbering())
        for ending in itertools.chain([""], endings):
            self.path = self._target.parent / f"{self._target.stem}{ending}{self._target.suffix}"
            with self.writing(), suppress(FileExistsError):
                self.path.touch(exist_ok=False)
                break

    def __enter__(self) -> GrowingFile:
        return self

    def __exit__(self, *_: object) -> None:
        if not self.has_results:
            self.path.unlink(missing_ok=True)
        elif self.path != self._target and not self.failed:
            with suppress(OSError):
                shutil.copymode(self._target, self.path)
            with self.writing():
                os.replace(self.path, self._target)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Turn a failed write into a message that says where the results so far are."""
        try:
            yield
        except OSError as error:
            self.failed = True
            kept = f" The results so far are in {self.path.name}." * self.has_results
            missing = isinstance(error, FileNotFoundError)
            cause = "its folder does not exist" if missing else error.strerror or error
            raise DarknetError(f"cannot write the file: {cause}.{kept}", self._name) from error


@contextmanager
def growing_json_array(path: StrPath) -> Iterator[Callable[[str], None]]:
    """Give a function that adds an element to a file, which is valid JSON after every call."""
    array = JsonArray()
    if os.path.exists(path) and not os.path.isfile(path):  # such as a pipe, which cannot seek
        with open(path, "w", encoding="utf-8", buffering=1) as stream:
            try:
                yield lambda element: print(array.piece(element), end="", file=stream)
            finally:
                stream.write(array.end)
        return
    with GrowingFile(path) as growing, open(growing.path, "r+b", buffering=0) as file:
        length = 0  # of the text before the closing bracket

        def write(text: str) -> None:
            file.seek(length)
            rest = text.encode()
            while rest:
                rest = rest[file.write(rest) :]

        def add(element: str) -> None:
            nonlocal length
            piece = array.piece(element)
            with growing.writing():
                try:
                    write(piece + array.end)
                except OSError:
                    write(array.end)  # there is room for it, as it stood there before
                    file.truncate()
                    raise
            length += len(piece.encode())
            growing.has_results = True

        with growing.writing():
            write(array.end)
        yield add
        growing.has_results = True  # a run that ends well with no element has found that out
