import subprocess
import sys

import pytest

from darknetpy.cli.main import main
from darknetpy.cli.parsing.arguments import parse
from darknetpy.cli.parsing.commands import COMMANDS
from project import ENVIRONMENT


@pytest.mark.parametrize(
    "line",
    [
        "detector train a.data b.cfg c.weights -map -gpus 0,1",
        "detector -map -gpus 0,1 train a.data b.cfg c.weights",
        "detector train -gpus 0,1 a.data -map b.cfg c.weights",
        "--MAP detector train a.data b.cfg --gpus=0,1 c.weights",
    ],
)
def test_flags_stand_anywhere(line):
    assert parse(line.split()).values == {
        "data": "a.data", "cfg": "b.cfg", "weights": "c.weights", "map": True, "gpus": ["0", "1"],
    }  # fmt: skip


def test_the_first_of_two_flags_counts(caplog):
    assert parse(["detector", "map", "a", "b", "-thresh", ".1", "-thresh", ".9"])["thresh"] == 0.1
    assert "twice" in caplog.text


def test_sizes_and_overrides():
    line = "detector train a b -memory_budget 1.5G -set batch=8 -set steps=1,2"
    arguments = parse(line.split())
    assert arguments["memory_budget"] == 3 << 29
    assert arguments.overrides == {"batch": "8", "steps": "1,2"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("detector test a b c -tresh 0.5 dog.jpg", "-tresh is no flag. Did you mean -thresh?"),
        ("detector trian a b", "Did you mean detector train?"),
        ("detector train a", "`cfg` is missing"),
        ("detector map a b c d", "`d` is one argument too many"),
        ("detector train a b -gpus", "-gpus needs a value"),
        ("detector train a b -gpus -map", "-gpus needs a value"),
        ("detector train a b -gpus 0;1", "such as 0,1"),
        ("detector map a b -thresh 25", "from 0 to 1"),
        ("detector train a b -memory_budget 8", "such as 8G"),
        ("detector train a b -sync exact -sync_every 2", "leave out -sync_every"),
    ],
)
def test_a_faulty_command_line_gets_one_message(line, message, capsys):
    assert main(line.split()) == 2
    (said,) = capsys.readouterr().err.splitlines()
    assert message in said


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.name)
def test_each_command_has_help_on_its_flags(command, capsys):
    assert main([*command.name.split(), "--help"]) == 0
    shown = capsys.readouterr().out
    assert command.summary in shown and all(f"-{f} " in shown for f in command.flags.split())


@pytest.mark.parametrize("words", [["--help"], ["detector", "train", "none.data", "none.cfg"]])
def test_help_and_early_errors_need_no_torch(words):
    script = (
        "import sys; from darknetpy.cli.main import main; main(); print('torch' in sys.modules)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, *words], env=ENVIRONMENT, capture_output=True, text=True
    )
    assert done.stdout.splitlines()[-1] == "False"
