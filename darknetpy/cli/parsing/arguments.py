"""Reads Darknet's command line, in which flags may stand anywhere. argparse cannot."""

from __future__ import annotations

import difflib
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from darknetpy.cli.parsing.commands import ABSENT_COMMANDS, COMMANDS, COMMON_FLAGS, Command
from darknetpy.cli.parsing.flags import FLAGS, Flag
from darknetpy.errors import DarknetError

logger = logging.getLogger(__name__)


class UsageError(DarknetError):
    """A fault in the command line itself."""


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
        """Those asked for, if any."""
        if self.get("nogpu"):
            return ["cpu"]
        return self.get("gpus") or ([self["i"]] if "i" in self.values else [])

    @property
    def overrides(self) -> dict[str, str]:
        return dict(self.get("set", ()))


def _plain(name: str) -> str:
    """hank-ai's Darknet ignores case, dashes and underscores in flags, so we do."""
    return re.sub("[-_]", "", name).lower()


_FLAGS = {_plain(name): flag for flag in FLAGS for name in (flag.name, *flag.aliases.split())}


def parse(argv: Sequence[str]) -> Arguments:
    words, flags = _split(argv)
    command = find_command(words)
    positionals = _bind(command, words[len(command.name.split()) :])
    read = {*COMMON_FLAGS.split(), *command.flags.split()}
    for flag in [_FLAGS[_plain(name)] for name in flags if name not in read]:
        del flags[flag.name]
        if flag.idle:
            logger.warning("-%s %s.", flag.name, flag.help)
        else:
            logger.warning("-%s has no effect on `%s`.", flag.name, command.name)
    return Arguments(command, {**flags, **positionals})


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
    raise UsageError(
        f"`{typed}` is no command.{hint} The commands are: {', '.join(family or names)}"
    )


def _suggest(typed: str, known: Iterable[str], prefix: str = "") -> str:
    by_plain = {_plain(name): name for name in known}
    nearest = difflib.get_close_matches(_plain(typed), by_plain, n=1)
    return f" Did you mean {prefix}{by_plain[nearest[0]]}?" if nearest else ""


def _split(argv: Sequence[str]) -> tuple[list[str], dict[str, Any]]:
    words: list[str] = []
    flags: dict[str, Any] = {}
    rest = _with_nms_spelt_out(argv)
    for word in rest:
        if word == "--":
            words.extend(rest)
        elif match := re.fullmatch(r"(-{1,2}[A-Za-z][^=]*)(?:=(.*))?", word, re.DOTALL):
            if not (flag := _FLAGS.get(_plain(match[1]))):
                hint = _suggest(match[1], (flag.name for flag in FLAGS), "-")
                raise UsageError(f"{match[1]} is no flag.{hint or ' --help lists them.'}")
            text = next(rest, None) if flag.value and match[2] is None else match[2]
            value = _convert(flag, text)
            if flag.repeats:
                flags.setdefault(flag.name, []).append(value)
            elif flags.setdefault(flag.name, value) != value:
                logger.warning("-%s is given twice; as in Darknet, the first counts.", flag.name)
        else:
            words.append(word)
    return words, flags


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
    if not flag.value:
        if text is not None:
            raise UsageError(f"-{flag.name} takes no value")
        return True
    if text is None or (text.startswith("-") and _plain(text) in _FLAGS):
        raise UsageError(f"-{flag.name} needs a value: -{flag.name} {flag.value} ({flag.help})")
    try:
        return flag.convert(text)
    except ValueError as error:
        raise UsageError(f"-{flag.name} takes {error}, not `{text}`") from None


def _bind(command: Command, words: list[str]) -> dict[str, Any]:
    usage = f"darknetpy {command.name} {command.positionals}"
    values: dict[str, Any] = {}
    for slot, name in zip(command.positionals.split(), command.slots, strict=True):
        if not words:
            if not slot.startswith("["):
                raise UsageError(f"`{slot}` is missing. Usage: {usage}")
            break
        if "..." in slot:
            values[name], words = words, []
        else:
            values[name], words = words[0], words[1:]
    if words:
        raise UsageError(f"`{words[0]}` is one argument too many. Usage: {usage}")
    return values
