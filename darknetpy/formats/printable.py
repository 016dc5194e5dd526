"""Users' text, made fit to show."""

from __future__ import annotations

import re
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
    """` Did you mean X?` if the word is a slip of the finger for one known word, else nothing."""
    meant = mistyped(word, known)
    return f" Did you mean {meant}?" if meant else ""


def mistyped(word: str, known: Iterable[str]) -> str | None:
    """Return the only known word that differs by one letter, or by two that changed places.

    Words that are merely alike mean different things, and so do those with other digits.
    """
    word = word[:100].lower()
    candidates = {
        other.lower(): other
        for other in known
        if abs(len(other) - len(word)) <= 1
        and re.sub(r"\D", "", other) == re.sub(r"\D", "", word)
        and (max(len(word), len(other)) > 3 or sorted(word) == sorted(other.lower()))
    }
    from difflib import get_close_matches

    all_but_one = max(len(word) - 1, 1) / max(len(word), 1)
    near = get_close_matches(word, candidates, n=2, cutoff=all_but_one - 1e-9)
    return candidates[near[0]] if len(near) == 1 else None


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, such as `1 image`, `1,200 images` or `2 boxes`."""
    ending = "" if count == 1 else "es" if noun.endswith(("x", "s")) else "s"
    return f"{count:,} {noun}{ending}"
