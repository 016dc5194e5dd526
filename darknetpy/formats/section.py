"""The `key=value` lines of one cfg section or of a .data file, each with its line number."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple, TypeVar

from darknetpy.errors import DarknetError, located
from darknetpy.formats import numerals
from darknetpy.formats.files import StrPath
from darknetpy.formats.printable import excerpt, suggestion
from darknetpy.formats.text import unquoted

logger = logging.getLogger(__name__)
Value = TypeVar("Value")

# `;` starts a comment too, except where it separates numbers.
_COMMENT = re.compile(r"#|\s;|\s//|;(?! ?[-+.]{0,2}[0-9])")
_MISSING_EQUALS = re.compile(r"([a-z][a-z_0-9]*)(?:\s*:\s*(\S+)|\s+([-.0-9][-.,0-9 ]*))")
# Other forks give these one value for each axis, so taking the first would change the network.
_ONE_VALUE_KEYS = frozenset({"size", "stride", "pad", "padding", "dilation"})
_TRUTH_WORDS = {"true": 1, "yes": 1, "on": 1, "false": 0, "no": 0, "off": 0}
_MOST_WARNINGS = 50
_silent = ContextVar("silent", default=False)


class _Entry(NamedTuple):
    key: str
    written: str
    line: int | None

    @property
    def value(self) -> str:
        return unquoted(_COMMENT.split(self.written, maxsplit=1)[0].strip())


def is_comment(line: str) -> bool:
    """Whether a stripped line holds nothing to read."""
    return not line or line.startswith(("#", ";", "//"))


@contextmanager
def without_warnings() -> Iterator[None]:
    """Read cfgs silently in this thread, to try out what an error could advise."""
    token = _silent.set(True)
    try:
        yield
    finally:
        _silent.reset(token)


class Section:
    """Typed access to keys. It remembers which were asked for, to report the others."""

    def __init__(self, name: str, path: StrPath, line: int | None) -> None:
        self.name = name
        self.path = path
        self.line = line
        self.set_aside: dict[str, DarknetError] = {}  # the fault of each key that was dropped
        self._entries: dict[str, _Entry] = {}
        self._without_equals: dict[str, _Entry] = {}  # faults if the key is asked for, else prose
        self._asked: set[str] = set()
        self._warned: set[str] = set()

    def add_line(self, text: str, line: int) -> None:
        """Take one stripped line of the file. Of duplicate keys the first wins."""
        key, equals, written = text.replace("\uff1d", "=").partition("=")
        if not equals:
            self._stray_line(text, line)
            return
        key = "".join(key.split())
        entry = _Entry(key, written.strip(), line)
        first = self._entries.get(key.lower())
        if not entry.value:
            self._warn_at(line, f"{excerpt(key)} has no value, so the line is ignored.")
        # Darknet sees only keys in its own case, which is lower but for Adam's B1 and B2.
        elif first is None or (key.islower() and not first.key.islower()):
            self._entries[key.lower()] = entry
        else:
            self._warn_at(
                line,
                f"duplicate key {excerpt(key)}: {self._shown(key)} on line {first.line} is used, "
                "as in Darknet. Delete one of them.",
            )

    def override(self, key: str, value: str) -> None:
        """Replace a key with a value that comes from no line of the file."""
        self._entries[key.strip().lower()] = _Entry(key.strip(), str(value).strip(), None)

    def respell(self, key: str, value: str) -> None:
        """Replace a key's value by another spelling of it."""
        self._entries[key] = self._entries[key]._replace(written=value)

    def drop(self, key: str) -> None:
        """Go on as if the key were not written."""
        self._entries.pop(key, None)
        self._without_equals.pop(key, None)

    def key_at_fault(self, error: DarknetError) -> str | None:
        """Return the key on whose line the error lies, if it is one of this section's."""
        entries = (*self._entries.items(), *self._without_equals.items())
        at_line = (key for key, entry in entries if entry.line == error.line)
        return next(at_line, None) if error.path == self.path and error.line else None

    def has_value(self, key: str) -> bool:
        """Return whether there is a line `key=value`, without asking for the key."""
        return key in self._entries

    def items(self) -> list[tuple[str, str]]:
        """Return each key, in lower case, with its value, without asking for it."""
        return [(key, entry.value) for key, entry in self._entries.items()]

    def __contains__(self, key: str) -> bool:
        return self._ask(key) is not None

    def integer(
        self, key: str, default: int, low: int | None = None, high: int | None = None
    ) -> int:
        if key not in self:
            return default
        value = self._read(key, lambda text: numerals.read_integer(text, key in _ONE_VALUE_KEYS))
        self._check_bounds(key, value, low, high)
        return value

    def number(
        self, key: str, default: float, low: float | None = None, high: float | None = None
    ) -> float:
        if key not in self:
            return default
        value = self._read(key, numerals.read_number)
        self._check_bounds(key, value, low, high)
        return value

    def flag(self, key: str, default: bool = False) -> bool:
        if (text := self.text(key)) is None:
            return bool(default)
        if re.fullmatch("1[A-Za-z]+", text):  # Whatever was meant to follow, the flag is on.
            self.warn(key, f"{self._shown(key)} read as 1, as in Darknet.")
            return True
        truth = _TRUTH_WORDS.get(text.lower())
        if truth:
            self.warn(key, f"{self._shown(key)} read as 1. Write 1: Darknet reads a word as 0.")
        return bool(self.integer(key, default) if truth is None else truth)

    def word(self, key: str, default: str, choices: Collection[str]) -> str:
        text = self.text(key)
        if text is None:
            return default
        word = "".join(numerals.normal_form(text).split())
        if word in choices:
            return word
        for choice in choices:
            if choice.lower() == word.lower():
                self.warn(key, f"{self._shown(key)} read as {choice}, which Darknet does not do.")
                return choice
        remedy = suggestion(word, choices) or f" Use one of: {', '.join(sorted(choices))}."
        raise self.error(key, f"unknown {key} '{excerpt(text)}'.{remedy}")

    def text(self, key: str, default: str | None = None) -> str | None:
        entry = self._ask(key)
        return default if entry is None else entry.value

    def written(self, key: str) -> str | None:
        """The value with any quotes and comment, since a path may hold those characters."""
        entry = self._ask(key)
        return None if entry is None else entry.written

    def integers(self, key: str) -> tuple[int, ...]:
        return (
            self._read(key, lambda text: numerals.read_integers(text, key)) if key in self else ()
        )

    def numbers(self, key: str) -> tuple[float, ...]:
        return self._read(key, lambda text: numerals.read_numbers(text, key)) if key in self else ()

    def line_of(self, key: str | None) -> int:
        entry = self._entries.get((key or "").lower())
        return (entry.line if entry else None) or self.line or 1

    def error(self, key: str | None, message: str) -> DarknetError:
        return DarknetError(message + self._origin(key), self.path, self.line_of(key))

    def warn(self, key: str | None, message: str) -> None:
        self._warn_at(self.line_of(key), message + self._origin(key))

    def warn_once(self, text: str) -> None:
        """Log a whole warning, unless this section has done so before."""
        if text not in self._warned and len(self._warned) < _MOST_WARNINGS and not _silent.get():
            self._warned.add(text)
            logger.warning("%s", text)

    def accept(self, *keys: str) -> None:
        """Mark keys as known although they change nothing."""
        self._asked.update(key.lower() for key in keys)

    def refuse(self, *keys: str, neutral: float = 0) -> None:
        """Refuse keys that would change Darknet's numbers in a way that we do not follow."""
        for key in keys:
            text = self.text(key)
            if text is None:
                continue
            try:
                harmless = numerals.read_number(text)[0] == neutral
            except ValueError:
                harmless = _TRUTH_WORDS.get(text.lower()) == neutral
            if not harmless:
                raise self.error(
                    key,
                    f"{self._shown(key)} in [{self.name}] is not supported, and ignoring it would "
                    "change the result. Remove the line to run without it.",
                )

    def known_keys(self) -> frozenset[str]:
        """Return the keys that were asked for or accepted so far."""
        return frozenset(self._asked)

    def warn_unread(self) -> None:
        """Warn of each key that nothing has asked for."""
        place = f" in [{excerpt(self.name)}]" if self.name else ""
        for key, entry in self._entries.items():
            if key not in self._asked and len(self._warned) < _MOST_WARNINGS:
                hint = suggestion(key, self._asked)
                self.warn(key, f"unknown key {excerpt(entry.key)}{place} is ignored.{hint}")
        for entry in self._without_equals.values():
            self._warn_of_prose(entry.key, entry.line)

    def _ask(self, key: str) -> _Entry | None:
        self._asked.add(key.lower())
        entry = self._entries.get(key.lower())
        if not entry and (stray := self._without_equals.get(key.lower())):
            meant = excerpt(f"{key}={stray.written}")
            message = f"'{excerpt(stray.key)}' has no '='. Write {meant}."
            raise DarknetError(message, self.path, stray.line)
        if entry and entry.key != key and key.islower():
            self.warn(key, f"{entry.key} read as {key}. Write it so: Darknet ignores it.")
        return entry

    def _shown(self, key: str) -> str:
        return excerpt(f"{key}={self._entries[key.lower()].value}")

    def _origin(self, key: str | None) -> str:
        entry = self._entries.get((key or "").lower())
        return " (The value comes from -set.)" if entry and entry.line is None else ""

    def _read(self, key: str, reader: Callable[[str], tuple[Value, str]]) -> Value:
        try:
            value, note = reader(self._entries[key.lower()].value)
        except ValueError as fault:
            raise self.error(key, f"{self._shown(key)} {fault}") from None
        if note:
            self.warn(key, f"{self._shown(key)} {note}")
        return value

    def _check_bounds(self, key: str, value: float, low: float | None, high: float | None) -> None:
        if low is not None and value < low:
            raise self.error(key, f"{self._shown(key)} is too small: it must be at least {low:,}.")
        if high is not None and value > high:
            raise self.error(key, f"{self._shown(key)} is too large: it must be at most {high:,}.")

    def _stray_line(self, text: str, line: int) -> None:
        if setting := _MISSING_EQUALS.fullmatch(text):
            self._without_equals[setting[1]] = _Entry(text, setting[2] or setting[3], line)
        else:
            self._warn_of_prose(text, line)

    def _warn_of_prose(self, text: str, line: int | None) -> None:
        self._warn_at(line, f"'{excerpt(text)}' is not key=value, so the line is ignored.")

    def _warn_at(self, line: int | None, message: str) -> None:
        self.warn_once(located(message, self.path, line))
