"""Text files in whatever encoding and line ends an editor saved them with."""

from __future__ import annotations

import codecs
import re
from dataclasses import dataclass
from itertools import compress, islice

from darknetpy.errors import DarknetError
from darknetpy.formats.files import StrPath, open_input, refuse_foreign
from darknetpy.formats.limits import MAX_LINES, MAX_TEXT_BYTES

# Windows' code pages: Western, Chinese, Cyrillic, Japanese, Korean, Taiwanese, Central European,
# Turkish, Greek, Hebrew, Arabic, Thai; then the two that `dir > list.txt` writes most often.
CODE_PAGES = (
    *("cp1252", "gbk", "cp1251", "cp932", "cp949", "cp950", "cp1250", "cp1254", "cp1253"),
    *("cp1255", "cp1256", "cp874", "cp850", "cp866"),
)

_WIDE_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_HEAD_BYTES = 4096
_BINARY = re.compile(r"[\x00-\x06\x0e-\x19]")
# Byte-order marks (also in mid-file, after `cat`), zero-width spaces, and DOS's end-of-file mark.
_INVISIBLE = re.compile("[\ufeff\u200b\u2060\u202a\u202c\x1a]")
_CONFLICT = re.compile(r"^(<{7}|>{7}) ", re.MULTILINE)
_ACCENTS_IN_A_WORD = re.compile(
    rb"(?<=[a-zA-Z])[\xc0-\xff]{1,2}(?![\x80-\xff])|(?<![\x80-\xff])[\xc0-\xff]{1,2}(?=[a-zA-Z])"
)
_QUOTES = {'"': '"', "'": "'", "\u201c": "\u201d", "\u2018": "\u2019"}


@dataclass(frozen=True)
class Text:
    """A file's lines. `code_page` is the guess that was made if the file is not Unicode."""

    lines: list[str]
    code_page: str | None = None


def read_lines(path: StrPath, what: str) -> list[str]:
    """The lines of a file, without their ends. `what` names its kind, such as `cfg file`."""
    return read_text(path, what).lines


def read_text(path: StrPath, what: str, limit: int = MAX_TEXT_BYTES) -> Text:
    with open_input(path, what, limit) as (file, _):
        content = file.read(_HEAD_BYTES)
        refuse_foreign(content, path, what)
        if len(content) == _HEAD_BYTES:  # A large file of the wrong kind is not read to its end.
            _refuse_binary(
                content.decode(_wide_encoding(content) or "ascii", "replace"), path, what
            )
            content += file.read()
    text, code_page = _decode(content)
    _refuse_binary(text, path, what)
    text = text.rstrip("\0")
    text = _INVISIBLE.sub("", text)
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    if conflict := _CONFLICT.search(text):
        raise DarknetError(
            "a git merge conflict marker. Keep one side of the conflict and delete the markers.",
            path,
            text.count("\n", 0, conflict.start()) + 1,
        )
    if text.count("\n") > MAX_LINES:
        raise DarknetError(f"too many lines: the limit is {MAX_LINES:,}.", path)
    lines = text.split("\n")
    return Text(lines if lines[-1] else lines[:-1], code_page)


def _refuse_binary(text: str, path: StrPath, what: str) -> None:
    # Some programs end a text with a zero byte, but a crash can leave nothing else.
    if _BINARY.search(text.rstrip("\0") or text):
        raise DarknetError(
            f"this is a binary file, but the {what} must be text. "
            "Check the path and the order of the arguments.",
            path,
        )


def unquoted(text: str) -> str:
    """The text without one pair of quotes around it."""
    return text[1:-1] if len(text) > 2 and _QUOTES.get(text[0]) == text[-1] else text


def _decode(content: bytes) -> tuple[str, str | None]:
    if wide := _wide_encoding(content):
        return content.decode(wide, errors="replace"), None
    try:
        return content.decode(), None
    except UnicodeDecodeError:
        pass
    # Line by line, because a UTF-8 file may have gained a line in another editor.
    lines = content.removeprefix(codecs.BOM_UTF8).splitlines(keepends=True)
    legacy = [not _decodes(line, "utf-8") for line in lines]
    accented = [line for line in lines if not line.isascii()]
    if sum(legacy) * 2 >= len(accented) and not content.startswith(codecs.BOM_UTF8):
        legacy = [True] * len(lines)  # The other lines are valid UTF-8 only by chance.
    samples = (line[:4096] for line in compress(lines, legacy) if not line.isascii())
    code_page = _guess_code_page(b"".join(islice(samples, 100)))
    decoded = (
        line.decode(code_page if old else "utf-8", errors="replace")
        for line, old in zip(lines, legacy, strict=True)
    )
    return "".join(decoded), code_page


def _wide_encoding(content: bytes) -> str | None:
    for mark, encoding in _WIDE_MARKS:
        if content.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows in the zero half of most characters.
    even, odd = content[0:512:2], content[1:512:2]
    for zeros, letters, encoding in ((odd, even, "utf-16-le"), (even, odd, "utf-16-be")):
        if zeros.count(0) * 2 > len(zeros) and letters.count(0) * 16 < len(letters):
            return encoding
    return None


def _decodes(content: bytes, encoding: str) -> bool:
    try:
        content.decode(encoding)
    except UnicodeDecodeError:
        return False
    return True


def _guess_code_page(sample: bytes) -> str:
    """By each script's commonest bytes: statistical detectors fail on a few short class names."""
    high = [byte for byte in sample if byte >= 0x80]
    if len(high) < 2 or sum(map(len, _ACCENTS_IN_A_WORD.findall(sample))) * 2 >= len(high):
        return "cp1252"
    if sum(byte >= 0xE0 for byte in high) > 0.75 * len(high):
        return "cp1251"
    pairs = re.findall(rb"[\x80-\xff][\x40-\xfe]", sample)
    if sum(first < 0xA0 for first, _ in pairs) * 2 > len(pairs):
        guess = "cp932"
    elif sum(second < 0x80 for _, second in pairs) * 5 > len(pairs):
        guess = "cp950"
    else:  # Hangul takes the lower two thirds of the rows that common Chinese characters take.
        guess = "cp949" if len(pairs) > 4 and max(pairs)[0] <= 0xC8 else "gbk"
    return guess if _decodes(sample, guess) else "cp1252"
