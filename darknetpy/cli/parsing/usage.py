"""The text of --help."""

from __future__ import annotations

from collections.abc import Sequence

from darknetpy.cli.parsing.commands import COMMANDS, COMMON_FLAGS, Command
from darknetpy.cli.parsing.flags import FLAGS
from darknetpy.cli.parsing.short_forms import short_positionals

_MODEL = "A model is weights that darknetpy trained, a model's .zip, or a name such as yolov4-tiny."


def help_text(words: Sequence[str]) -> str:
    """Return the help on the command that the words name, or a list of those that they begin."""
    words = [word for word in words if not word.startswith("-")]
    for command in COMMANDS:
        if command.name.split() == words[: len(command.name.split())]:
            return _on_command(command)
    family = [command for command in COMMANDS if command.name.split()[:1] == words[:1]]
    rows = [(f"{each.name} {each.positionals}", each.summary) for each in family or COMMANDS]
    return "\n".join(
        [
            "darknetpy: Darknet's commands, files and numbers, on PyTorch.",
            "",
            "usage: darknetpy <command> <files> [flags]",
            "",
            *_columns(rows),
            "",
            "For example: darknetpy detector train obj.data net.cfg start.weights -gpus 0,1 -map",
            "One model may stand for `cfg weights`: darknetpy detect yolov4-tiny photo.jpg",
            "Flags may stand anywhere. `darknetpy <command> --help` lists them.",
        ]
    )


def _on_command(command: Command) -> str:
    by_name = {flag.name: flag for flag in FLAGS}
    flags = [by_name[name] for name in f"{command.flags} {COMMON_FLAGS}".split()]
    rows = [(f"-{flag.name} {flag.value}", flag.help) for flag in flags]
    usage = f"usage: darknetpy {command.name} {command.positionals} [flags]"
    if short := short_positionals(command):
        usage += f"\n   or: darknetpy {command.name} {short} [flags]\n{_MODEL}"
    return "\n".join([usage, "", f"{command.summary}.", "", *_columns(rows)])


def _columns(rows: list[tuple[str, str]]) -> list[str]:
    width = max(len(left) for left, _ in rows)
    return [f"  {left:{width}s}  {right}" for left, right in rows]
