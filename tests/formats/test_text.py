import os
import subprocess
import sys

import pytest

from darknetpy.errors import DarknetError
from darknetpy.formats.cfg import read_cfg
from darknetpy.formats.names import read_names
from darknetpy.formats.printable import printable
from darknetpy.formats.text import read_lines
from support import ROOT


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", "\r\r\n"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_encodings_and_line_ends(put, encoding, mark, end):
    lines = ["feu rouge", "", "grün", "青"]
    for final in ("", end):
        assert read_lines(put("a", (mark + end.join(lines) + final).encode(encoding)), "x") == lines


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("cp1252", ["vélo", "Füße", "maçã"]),
        ("cp1252", ["été", "bébé"]),
        ("cp1251", ["Человек", "машина"]),
        ("gbk", ["人", "汽车", "自行车"]),
        ("gbk", ["猫", "狗"]),
        ("cp932", ["りんご", "自動車"]),
        ("cp949", ["사람", "자동차"]),
        ("cp950", ["汽車", "行人"]),
    ],
)
def test_names_in_a_code_page(put, caplog, page, names):
    assert read_names(put("a", "\r\n".join(names).encode(page)), len(names)) == names
    assert "not UTF-8, so read as" in caplog.text


def test_files_joined_by_cat_or_copy(put):
    assert read_lines(put("a", "\ufeffgrün\n\ufeff青\n\x1a"), "x") == ["grün", "青"]
    assert read_lines(put("a", "vélo\r\n\x1a".encode("cp1252")), "x") == ["vélo"]


def test_files_with_lines_in_two_encodings(put, caplog):
    def mixed(first, second):
        return f"\ufeff{first}\n".encode() + f"{second}\r\n".encode("cp1252")

    assert read_cfg(put("a", mixed("[net] # grün", "batch=2 # vélo")))[0].integer("batch", 1) == 2
    read_names(put("a", mixed("grün", "vélo")), 2)
    assert "If names look wrong, save it as UTF-8" in caplog.text


@pytest.mark.parametrize("lines", [["BMW", "Škoda"], ["x" * 99] * 9000 + ["é"]], ids=range(2))
def test_utf8_is_not_judged_by_its_start(put, lines):
    assert read_lines(put("a", "\n".join(lines)), "x") == lines


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"\n<!DOCTYPE html>\n<html>", "HTML web page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"<annotation>\n<object>", "XML"),
        (b"{\\rtf1\\ansi cat", "RTF"),
        (b"\xff\xd8\xff\xe0", "an image"),
        (b"\0\0\0\0\2\0\0\0\5\0\0\0" + b"\x3f\x80" * 9000, "binary"),
        (bytes(40), "binary"),
        (b"cat\n<<<<<<< HEAD\n", "a:2: a git merge conflict"),
    ],
    ids=range(8),
)
def test_other_kinds_of_file_are_named(put, content, cause):
    with pytest.raises(DarknetError, match=cause):
        read_lines(put("a", content), "names file")


@pytest.mark.parametrize(
    ("make", "cause"), [(os.mkdir, "a folder"), (os.mkfifo, "a pipe"), (str, "does not exist")]
)
def test_what_is_not_a_file_is_refused_without_blocking(put, make, cause):
    make("a")
    with pytest.raises(DarknetError, match=cause):
        read_lines("a", "names file")


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("a\n\nb c  \n\n'd'\n\n", ["a", "b c", "d"]),
        ("# pets\na\nb\nc\n", ["a", "b", "c"]),
        ('#\n"\n#1\n', ["#", '"', "#1"]),
        ("\nb\nc\n", ["0", "b", "c"]),
    ],
)
def test_names(put, text, names):
    assert read_names(put("a", text), 3) == names


@pytest.mark.parametrize("text", ["a\nb\n", "a\nb\n\n", "a\n\nb\n\n", "a\nb\nc\nd\n", ""])
def test_a_wrong_count_of_names(put, text):
    with pytest.raises(DarknetError, match=r"obj.names: .*expected"):
        read_names(put("obj.names", text), 3)


def test_printable_disarms_controls_only():
    assert printable("é 青\u3000\x1b[2J\x9b\u202e\udce9") == "é 青\u3000\\x1b[2J\\x9b\\u202e\\udce9"


def test_text_readers_import_nothing_heavy():
    code = (
        "import sys; from darknetpy.formats import cfg, datafile, labels, lists, names;"
        "assert not {'chardet', 'numpy', 'cv2', 'torch'} & set(sys.modules);"
        "import darknetpy.cli.commands.check; assert 'torch' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0
