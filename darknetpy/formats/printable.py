"""Users' text, made fit to show."""

from __future__ import annotations

import difflib
import unicodedata
from collections.abc import Iterable

# Controls, undecodable bytes and line separators; then the marks that reorder text on the screen.
_UNSAFE_CATEGORIES = frozenset({"Cc", "Cs", "Zl", "Zp"})
_DIRECTION_MARKS = frozenset("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")


def printable(text: object) -> str:
    """Spell out each character that a terminal would obey instead of showing."""
    plain = str(text)
    if plain.isprintable():
        return plain
    return "".join(
        ascii(char)[1:-1]
        if unicodedata.category(char) in _UNSAFE_CATEGORIES or char in _DIRECTION_MARKS
        else char
        for char in plain
    )


def excerpt(text: str, width: int = 60) -> str:
    """The start of a line or value, for quoting in a message."""
    return printable(text if len(text) <= width else text[: width - 3] + "...")


def suggestion(word: str, known: Iterable[str]) -> str:
    """` Did you mean X?` for the known word nearest to a mistyped one, or nothing."""
    nearest = difflib.get_close_matches(word[:100].lower(), sorted(known), n=1, cutoff=0.7)
    return f" Did you mean {nearest[0]}?" if nearest else ""


def counted(count: int, noun: str) -> str:
    """`1 image`, `1,200 images`, `2 boxes`."""
    ending = "" if count == 1 else "es" if noun.endswith(("x", "s")) else "s"
    return f"{count:,} {noun}{ending}"
