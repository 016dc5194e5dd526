"""Reads Darknet's command line, in which flags may stand anywhere. argparse cannot."""

from __future__ import annotations

import itertools
import logging
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from darknetpy.cli.parsing.commands import ABSENT_COMMANDS, COMMANDS, COMMON_FLAGS, Command
from darknetpy.cli.parsing.flags import FLAGS, Flag
from darknetpy.cli.parsing.short_forms import short_positionals, slots_left_out
from darknetpy.errors import UsageError
from darknetpy.formats.lists import IMAGE_SUFFIXES
from darknetpy.formats.printable import excerpt, mistyped

logger = logging.getLogger(__name__)

# Darknet's own commands. It ignores whatever follows their files, and so scripts hold such words.
_LENIENT = ("detector", "detect", "classifier", "classify", "partial", "ops", "speed")
# Web pages and word processors turn a hyphen into a dash.
_FLAG = re.compile(r"(?:--?|[\u2010-\u2014\u2212])([A-Za-z][^=]*)(?:=(.*))?", re.DOTALL)
_SWITCH_VALUES = {"1": True, "true": True, "0": False, "false": False}
_CFG_KEYS_TRIED_AS_FLAGS = (
    "batch", "subdivisions", "max_batches", "learning_rate", "burn_in", "width", "height",
)  # fmt: skip
_SLOTS_FOR_FILES = ("data", "cfg", "weights", "image")


@dataclass(frozen=True)
class Arguments:
    command: Command
    values: dict[str, Any]  # positionals and flags that were given, by name

    def __getitem__(self, name: str) -> Any:
        return self.values[name]

    def get(self, name: str, default: Any = None) -> Any:
        return self.values.get(name, default)

    @property
    def devices(self) -> list[str]:
        """The devices that the flags ask for; empty if they leave the choice to us."""
        if self.get("nogpu"):
            return ["cpu"]
        return self.get("gpus") or ([self["i"]] if "i" in self.values else [])

    @property
    def overrides(self) -> dict[str, str]:
        return dict(self.get("set", ()))


def _plain(name: str) -> str:
    """Return a name without case, dashes and underscores, which hank-ai's Darknet ignores too."""
    return re.sub("[-_]", "", name).lower()


_FLAGS = {_plain(name): flag for flag in FLAGS for name in (flag.name, *flag.aliases.split())}


class _Word(NamedTuple):
    """A word that no flag has taken."""

    text: str
    fault: str = ""  # why it is no flag, if it looks like one
    switch: str = ""  # the switch before it, if it looks like a value for one


def parse(argv: Sequence[str]) -> Arguments:
    words, given = _split([_without_line_ends(word) for word in argv])
    command = _command_of(words)
    read = {*COMMON_FLAGS.split(), *command.flags.split()}
    positionals = _bind(command, words[len(command.name.split()) :], read)
    flags: dict[str, Any] = {}
    for flag, text in given:
        if flag.name not in read:
            if flag.name in _CFG_KEYS_TRIED_AS_FLAGS and "cfg" in command.slots:
                raise UsageError(f"`{command.name}` has no -{flag.name}. {_use_set(flag.name)}")
            effect = flag.help if flag.idle else f"has no effect on `{command.name}`"
            logger.warning("-%s %s.", flag.name, effect)
        elif flag.repeats:
            flags.setdefault(flag.name, []).append(_convert(flag, text))
        elif flags.setdefault(flag.name, value := _convert(flag, text)) != value:
            logger.warning("-%s is given twice; as in Darknet, the first counts.", flag.name)
    return Arguments(command, {**flags, **positionals})


def _without_line_ends(word: str) -> str:
    """Drop tabs and line ends as Darknet does, so that a script saved on Windows runs."""
    return word if os.path.lexists(word) else re.sub("[\t\r\n]", "", word)


def _command_of(words: list[_Word]) -> Command:
    try:
        return find_command([word.text for word in words])
    except UsageError:
        if faulty := next((word for word in words[:2] if word.fault), None):
            raise UsageError(_explained(faulty, [flag.name for flag in FLAGS])) from None
        raise


def find_command(words: Sequence[str]) -> Command:
    for command in COMMANDS:
        own = command.name.split()
        if list(map(_plain, own)) == list(map(_plain, words[: len(own)])):
            return command
    for absent, remedy in ABSENT_COMMANDS.items():
        for name in absent.split(", "):
            if name.split() == list(words[: len(name.split())]):
                raise UsageError(f"darknetpy does not have Darknet's `{name}`: {remedy}")
    names = [command.name for command in COMMANDS]
    family = [name for name in names if words and name.startswith(f"{words[0]} ")]
    typed = " ".join(words[:2])
    hint = _suggest(typed, family or names) if len(words) > 1 or not family else ""
    hint = hint or _suggest(words[0] if words else "", set(names) - set(family))
    if whole := [name for name in names if words and name.endswith(f" {words[0]}")]:
        hint = f" Did you mean {' or '.join(whole)}?"
    raise UsageError(
        f"`{typed}` is no command.{hint} The commands are: {', '.join(family or names)}"
    )


def _suggest(typed: str, known: Iterable[str], prefix: str = "") -> str:
    by_plain = {_plain(name): name for name in known}
    meant = mistyped(_plain(typed), by_plain)
    return f" Did you mean {prefix}{by_plain[meant]}?" if meant else ""


def _split(argv: Sequence[str]) -> tuple[list[_Word], list[tuple[Flag, str | None]]]:
    """Return the flags, each with its value's text, and the other words."""
    words: list[_Word] = []
    given: list[tuple[Flag, str | None]] = []
    rest = list(_with_nms_spelt_out(argv))[::-1]
    while rest:
        word = rest.pop()
        if word == "--":
            words += map(_Word, reversed(rest))
            break
        if not (match := _FLAG.fullmatch(word)):
            if word.strip():  # Not what an empty variable or a stray backslash leaves.
                words.append(_Word(word))
        elif not (flag := _FLAGS.get(_plain(match[1]))):
            words.append(_Word(word, f"{word.partition('=')[0]} is no flag."))
        elif match[2] is not None:
            given.append((flag, match[2]))
        elif not flag.value:
            given.append((flag, None))
            if rest and rest[-1].lower() in _SWITCH_VALUES and not os.path.lexists(rest[-1]):
                words.append(_Word(rest.pop(), switch=flag.name))
        elif rest and not (rest[-1].startswith("-") and _plain(rest[-1]) in _FLAGS):
            given.append((flag, rest.pop()))
        else:
            fault = f"-{flag.name} needs a value: -{flag.name} {flag.value} ({flag.help})."
            words.append(_Word(word, fault))
    return words, given


def _with_nms_spelt_out(argv: Sequence[str]) -> Iterator[str]:
    """With a number, `-nms` is hank-ai's name for `-nms_thresh`. Alone it is `export`'s switch."""
    for index, word in enumerate(argv):
        name, equals, text = word.partition("=")
        if re.fullmatch("--?nms", name, re.IGNORECASE) and "--" not in argv[:index]:
            following = "".join(argv[index + 1 : index + 2])
            if equals or re.fullmatch(r"[0-9]*[.,]?[0-9]+", following):
                word = f"-nms_thresh{equals}{text}"
        yield word


def _convert(flag: Flag, text: str | None) -> Any:
    if text is None:
        return True
    if not flag.value:
        if text.lower() not in _SWITCH_VALUES:
            raise UsageError(f"-{flag.name} takes no value")
        return _SWITCH_VALUES[text.lower()]
    if flag.name == "i" and "," in text:
        logger.warning(
            "-i takes one device, so the first is used, as in Darknet. -gpus takes more."
        )
        text = text.partition(",")[0]
    try:
        return flag.convert(text)
    except ValueError as error:
        raise UsageError(f"-{flag.name} takes {error}, not `{_shown(text)}`") from None


def _use_set(key: str) -> str:
    return f"To change that key of the cfg, write -set {key}=VALUE."


def _meant(word: _Word, read: Iterable[str]) -> str:
    """Return the remedy for an unknown flag if what it means is plain, and else nothing."""
    name = _plain(_FLAG.sub(r"\1", word.text))
    if name in _FLAGS:
        return ""
    if key := next((key for key in _CFG_KEYS_TRIED_AS_FLAGS if _plain(key) == name), None):
        return f" {_use_set(key)}"
    return _suggest(name, read, "-")


def _explained(word: _Word, read: Iterable[str]) -> str:
    """Return a faulty flag's fault, with the remedy if one is certain."""
    if _plain(_FLAG.sub(r"\1", word.text)) in _FLAGS:
        return word.fault
    return word.fault + (_meant(word, read) or " --help lists them.")


def _bind(command: Command, words: list[_Word], read: set[str]) -> dict[str, str | list[str]]:
    """Give each positional its word. As in Darknet, a faulty flag in a file's place is fatal."""
    lenient = command.name.split()[0] in _LENIENT
    slots = dict(zip(command.slots, command.positionals.split(), strict=True))
    left_out = slots_left_out(command, [w.text for w in words if not w.fault and not w.switch])
    for skipped in left_out:
        del slots[skipped]
    positionals = short_positionals(command) if left_out else command.positionals
    usage = f"darknetpy {command.name} {positionals}"
    given: dict[str, list[str]] = {}
    surplus: list[_Word] = []
    for word in words:
        name = next((slot for slot in slots if slot not in given or "..." in slots[slot]), None)
        if word.switch and (name is None or name in _SLOTS_FOR_FILES):
            logger.warning(
                "-%s takes no value: it is on, and `%s` is ignored.", word.switch, word.text
            )
        elif name is None and "image" in slots and not word.fault and _is_image(word.text):
            given.setdefault("more_images", []).append(word.text)
        elif name is None and lenient:
            surplus.append(word)
        elif word.fault:
            raise UsageError(_explained(word, read))
        elif name is None:
            _refuse_unquoted_path(words)
            raise UsageError(f"`{_shown(word.text)}` is one argument too many. Usage: {usage}")
        else:
            given.setdefault(name, []).append(word.text)
    for name, slot in slots.items():
        if name not in given and not slot.startswith("["):
            raise UsageError(f"`{slot}` is missing. Usage: {usage}")
    if surplus:
        _refuse_unquoted_path(words)
        _refuse_slips(surplus, read)
        _warn_of_surplus(surplus, read, usage)
    return {
        name: texts if "..." in slots.get(name, "...") else texts[0]
        for name, texts in given.items()
    }


def _is_image(word: str) -> bool:
    return word.lower().endswith(IMAGE_SUFFIXES) or os.path.isdir(word)


def _shown(word: str) -> str:
    """Return a word for a message. A URL is cut short, since it may hold a password."""
    return re.sub(r"://.*", "://...", word, flags=re.DOTALL)


def _refuse_unquoted_path(words: list[_Word]) -> None:
    texts = [word.text for word in words[:20]]
    for start, end in itertools.combinations(range(len(texts) + 1), 2):
        path = " ".join(texts[start:end])
        if end - start > 1 and os.path.isfile(path) and not os.path.isfile(texts[start]):
            raise UsageError(f'the shell has split a path at its spaces: write "{path}" in quotes')


def _refuse_slips(surplus: list[_Word], read: set[str]) -> None:
    """Darknet would ignore a flag with a typo or no dash, and give a result not asked for."""
    for word in surplus:
        if word.fault and _meant(word, read):
            raise UsageError(_explained(word, read))
        flag = None if word.fault else _FLAGS.get(_plain(word.text))
        if flag and flag.name in read and len(word.text) > 1:
            raise UsageError(f"`{word.text}` is no flag without its dash: write -{flag.name}")


def _warn_of_surplus(surplus: list[_Word], read: Iterable[str], usage: str) -> None:
    """Warn once for each faulty flag with the words after it, and once for those before any."""
    starts = [index for index, word in enumerate(surplus) if word.fault or not index]
    for start, end in itertools.pairwise([*starts, len(surplus)]):
        first, shown = surplus[start], " ".join(_shown(word.text) for word in surplus[start:end])
        cause = _explained(first, read) if first.fault else f"Usage: {usage}"
        logger.warning("`%s` is ignored, as in Darknet. %s", excerpt(shown), cause)
