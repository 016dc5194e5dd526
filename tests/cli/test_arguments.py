import os
import subprocess
import sys

import pytest

from darknetpy.cli.main import main
from darknetpy.cli.parsing.arguments import parse
from darknetpy.cli.parsing.commands import COMMANDS
from project import COMMAND, ENVIRONMENT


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


@pytest.mark.parametrize(
    ("written", "meant", "warning"),
    [
        ("c -map\r", "c -map", ""),
        ("c\r", "c", ""),
        ("c -thresh .3\r \r", "c -thresh .3", ""),
        ("  c \u2013map", "c -map", ""),
        ("c -clear=true", "c -clear", ""),
        ("c -clear 1", "c -clear", "-clear takes no value: it is on"),
        ("-clear 0 c", "c -clear", "-clear takes no value: it is on"),
        ("c -gpu 0,1", "c -gpus 0,1", ""),
        ("c -i 0,1", "c -i 0", "the first is used"),
        ("c -gpus -map", "c -map", "`-gpus` is ignored, as in Darknet. -gpus needs a value"),
        ("c -frob 9 -map", "c -map", "`-frob 9` is ignored"),
        ("c pause now", "c", "`pause now` is ignored"),
        ("c -c /dev/video0", "c", "-c has no effect"),
    ],
)
def test_scripts_that_darknet_ran_still_run(written, meant, warning, caplog):
    def values(line):
        return parse(f"detector train a b {line}".split(" ")).values

    assert values(written) == values(meant)
    assert len(caplog.messages) == bool(warning) and warning in caplog.text


def test_a_number_after_a_switch_may_be_the_camera():
    assert parse(["detector", "demo", "a", "b", "c", "-dont_show", "0"])["video"] == "0"


def test_a_path_that_lacks_its_quotes_is_pointed_out(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my old net.cfg").touch()
    assert main(["detector", "map", "a", "my", "old", "net.cfg", "c"]) == 2
    assert 'write "my old net.cfg" in quotes' in capsys.readouterr().err


def test_help_into_a_closed_pipe_ends_quietly():
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run(
        [*COMMAND, "--help"], env=ENVIRONMENT, stdout=writing, stderr=subprocess.PIPE
    )
    os.close(writing)
    assert done.stderr == b""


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
        ("detector map a b c -iou_tresh .75", "Did you mean -iou_thresh?"),
        ("detector map a b c iou_thresh .75", "write -iou_thresh"),
        ("detector train a b c -mpa", "Did you mean -map?"),
        ("detector train a b c -max_batches 9", "write -set max_batches=VALUE"),
        ("detector map a b c -width 608", "write -set width=VALUE"),
        ("detector trian a b", "Did you mean detector train?"),
        ("detector demo a -h 720", "`cfg` is missing"),
        ("map a b c", "Did you mean detector map?"),
        ("detector train a", "`cfg` is missing"),
        ("check a b c d", "`d` is one argument too many"),
        ("init a b -modle yolov4", "-modle is no flag. Did you mean -model?"),
        ("-frob detector train a b", "-frob is no flag. --help"),
        ("detector map a b -int4", "-int4 is no flag. --help"),
        ("detector train a b -batch 8", "write -set batch=VALUE"),
        ("detector train a b -map=often", "-map takes no value"),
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
