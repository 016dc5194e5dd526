"""Changes keys in a cfg's text, and keeps its other lines and comments."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from darknetpy.errors import DarknetError
from darknetpy.formats.cfg import Section, read_cfg
from darknetpy.formats.section import without_warnings
from darknetpy.model.spec import NetworkSpec, read_spec

Result = TypeVar("Result")


class CfgDraft:
    """`sections` keep the values that the text began with."""

    def __init__(self, lines: list[str], name: str, path: Path | None = None) -> None:
        self._lines = dict(enumerate(lines, 1))
        self._added: dict[int, dict[str, str]] = {}  # by the line that they follow
        self._name, self._path = name, path
        self.sections = self._read(read_cfg)

    def set(self, section: Section, key: str, value: object) -> None:
        if (line := section.line_of(key)) != section.line:
            self._lines[line] = f"{key}={value}"
        else:
            self._added.setdefault(line, {})[key] = f"{key}={value}"

    def remove(self, section: Section, key: str) -> None:
        if (line := section.line_of(key)) != section.line:
            self._lines.pop(line, None)

    def text(self) -> str:
        return "".join(f"{line}\n" for _, line in self._numbered())

    def spec(self, check: Callable[[NetworkSpec], object] = id) -> NetworkSpec:
        """Return the network as it stands, which must also pass `check`."""

        def read(path: Path) -> NetworkSpec:
            check(spec := read_spec(path))
            return spec

        return self._read(read)

    def _numbered(self) -> Iterator[tuple[int, str]]:
        for number, line in self._lines.items():
            yield from ((number, text) for text in (line, *self._added.get(number, {}).values()))

    def _read(self, reader: Callable[[Path], Result]) -> Result:
        """Read a scratch copy, and point its errors at the user's file."""
        with tempfile.TemporaryDirectory() as scratch:
            (path := Path(scratch, "net.cfg")).write_text(self.text(), encoding="utf-8")
            try:
                with without_warnings():  # They come once, when the finished cfg is read.
                    return reader(path)
            except DarknetError as error:
                message = error.message.replace(str(path), self._name)
                if error.path is not None and Path(error.path) != path:
                    raise DarknetError(message, error.path, error.line) from None
                if not self._path:
                    message = f"{self._name} does not work with these settings: {message}"
                    raise DarknetError(message) from None
                numbers = dict(enumerate((number for number, _ in self._numbered()), 1))
                raise DarknetError(message, self._path, numbers.get(error.line or 0)) from None
