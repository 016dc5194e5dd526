"""The sections of a network's cfg file."""

from __future__ import annotations

from collections.abc import Mapping

from darknetpy.errors import DarknetError
from darknetpy.formats.files import StrPath
from darknetpy.formats.limits import MAX_LAYERS
from darknetpy.formats.printable import excerpt
from darknetpy.formats.section import Section, is_comment
from darknetpy.formats.text import read_lines

__all__ = ["Section", "read_cfg"]


def read_cfg(path: StrPath, overrides: Mapping[str, str] | None = None) -> list[Section]:
    """Read a cfg: `[net]` first, with `overrides` in place of its keys, then the layers."""
    sections: list[Section] = []
    for number, line in enumerate(read_lines(path, "cfg file"), 1):
        line = line.strip()
        if is_comment(line):
            continue
        name = _section_name(line, path, number) if line.startswith("[") else None
        if not sections and name not in ("net", "network"):
            raise DarknetError(
                f"a cfg must begin with a [net] section, but this begins with '{excerpt(line)}'. "
                "Add [net], or check the order of the arguments.",
                path,
                number,
            )
        if name is None:
            sections[-1].add_line(line, number)
        elif len(sections) > MAX_LAYERS:
            raise DarknetError(f"too many layers: the limit is {MAX_LAYERS:,}.", path, number)
        else:
            sections.append(Section(name, path, number))
    if not sections:
        raise DarknetError("the cfg is empty: it needs a [net] section and layers.", path)
    for key, value in (overrides or {}).items():
        sections[0].override(key, value)
    return sections


def _section_name(line: str, path: StrPath, number: int) -> str:
    name, bracket, rest = line[1:].partition("]")
    if not bracket:
        raise DarknetError(f"the section name '{excerpt(line)}' lacks its ']'.", path, number)
    if not is_comment(rest.strip()):
        raise DarknetError(
            f"'{excerpt(rest.strip())}' follows the section name. Give it a line of its own, "
            "or put # before it.",
            path,
            number,
        )
    return "".join(name.split()).lower()
