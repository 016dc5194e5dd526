"""The short form of a command, in which one word stands for the cfg and the weights."""

from __future__ import annotations

import os
from collections.abc import Sequence

from darknetpy.cli.parsing.commands import Command
from darknetpy.formats.model_zip import is_zip
from darknetpy.formats.weights import looks_like_weights
from darknetpy.model.official import is_official

# These read only the class names from a .data file, and a whole model has its own.
_DATA_FOR_NAMES = ("detector test", "detector demo", "classifier predict", "serve")


def short_positionals(command: Command) -> str | None:
    """Return the positionals of the command's short form, if it has one."""
    if "cfg weights" not in " ".join(command.slots) or command.name.endswith(" train"):
        return None
    short = {"cfg": "model", "weights": ""}
    if command.name in _DATA_FOR_NAMES:
        short["data"] = "[data]"
    pairs = zip(command.slots, command.positionals.split(), strict=True)
    return " ".join(filter(None, (short.get(name, slot) for name, slot in pairs)))


def slots_left_out(command: Command, words: Sequence[str]) -> tuple[str, ...]:
    """Return the positionals that these words skip. A whole model takes the place of `cfg`."""
    if not short_positionals(command):
        return ()
    at = command.slots.index("cfg")
    later = command.positionals.split()[at + 2 :]
    if command.name in _DATA_FOR_NAMES and _starts_with_model(words, later):
        return "data", "weights"
    if command.name == "speed" and len(words) == 2:  # Darknet's own takes the count of runs here
        return () if _is_weights(words[1]) or os.path.isfile(words[1]) else ("weights",)
    return ("weights",) if _starts_with_model(words[at:], later) else ()


def _starts_with_model(words: Sequence[str], later: Sequence[str]) -> bool:
    """`later` are the positionals that follow the model."""
    if not words or not _is_weights(words[0]):
        return False
    rest, required = words[1:], sum(not slot.startswith("[") for slot in later)
    if not is_official(words[0]):  # unless the long form is in a wrong order, which is explained
        has_cfg = any(word.lower().endswith((".cfg", ".data")) for word in words)
        return not has_cfg and (required > 0 or not any(map(looks_like_weights, rest[:1])))
    # An official name is also a shipped cfg's, which weights follow.
    return len(rest) <= required or not (_is_weights(rest[0]) or _is_misplaced(rest, later))


def _is_misplaced(words: Sequence[str], later: Sequence[str]) -> bool:
    """Return whether a missing file stands in the weights' place, before all other positionals."""
    return len(words) > len(later) and not os.path.exists(words[0])


def _is_weights(word: str) -> bool:
    return is_zip(word) or is_official(word) or looks_like_weights(word)
