"""docs/command-line.md keeps up with the tables of commands and flags."""

import re

from darknetpy.cli.parsing.commands import COMMANDS
from darknetpy.cli.parsing.flags import FLAGS
from support import ROOT

MANUAL = (ROOT / "docs/command-line.md").read_text(encoding="utf-8")
TABLE_ROWS = "\n".join(line for line in MANUAL.splitlines() if line.startswith("|"))


def test_every_command_is_listed_with_its_arguments():
    overview = MANUAL.partition("\n## ")[0]
    rows = re.findall(r"^\| \[?`([^`]+)`\S* \|([^|]*)\|", overview, re.MULTILINE)
    listed = {name: arguments.strip() for name, arguments in rows}
    assert listed == {command.name: command.positionals for command in COMMANDS}


def test_every_flag_is_described():
    names = {name for flag in FLAGS for name in (flag.name, *flag.aliases.split())}
    assert names - set(re.findall(r"`-(\w+)", MANUAL)) == set()
    assert set(re.findall(r"`-(\w+)", TABLE_ROWS)) - names == set()
