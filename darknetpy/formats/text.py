"""Text files in whatever encoding and line ends an editor saved them with."""

from __future__ import annotations

import codecs
import re
from dataclasses import dataclass

from darknetpy.errors import DarknetError
from darknetpy.formats.files import StrPath, open_input, refuse_foreign
from darknetpy.formats.limits import MAX_LINES, MAX_TEXT_BYTES

# Windows' Western, Chinese, Cyrillic, Japanese, Korean and Taiwanese code pages. With more to
# choose from, a few short class names in these are misread more often.
_CODE_PAGES = ("cp1252", "gb18030", "cp1251", "cp932", "cp949", "big5hkscs")
_UNICODE = ("utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32")

_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_HEAD_BYTES = 4096
_END_OF_FILE = b"\x1a"  # Windows' `copy` appends it.
_BINARY = re.compile(r"[\x00-\x06\x0e-\x19]")
# Byte-order marks (also in mid-file, after `cat`), zero-width spaces, and DOS's end-of-file mark.
_INVISIBLE = re.compile("[\ufeff\u200b\u2060\u202a\u202c\x1a]")
_CONFLICT = re.compile(r"^(<{7}|>{7}) ", re.MULTILINE)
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
    with open_input(path, what, limit) as (file, size):
        content = file.read(_HEAD_BYTES)
        refuse_foreign(content, path, what)
        if size > MAX_TEXT_BYTES and not content.startswith(_UTF16_MARKS):
            # A large file of the wrong kind is not read to its end.
            _refuse_binary(content.replace(b"\0", b"").decode("latin-1"), path, what)
        content += file.read()
    text, code_page = decode_text(content)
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


def decode_text(content: bytes) -> tuple[str, str | None]:
    """Return the text, and the code page that was guessed if it is not Unicode."""
    content = content.removeprefix(codecs.BOM_UTF8)
    # ASCII needs no guess, which would triple the cost of a label file and add 30 ms of import.
    # With zero bytes between its letters, it is UTF-16 or UTF-32.
    if content.isascii() and b"\0" not in content[:4]:
        return content.decode("ascii"), None
    import chardet

    guess = chardet.detect(
        content.removesuffix(_END_OF_FILE),
        max_bytes=len(content),
        include_encodings=_UNICODE + _CODE_PAGES,
        compat_names=False,
    )
    encoding = guess["encoding"] or "utf-8"
    return content.decode(encoding, "replace"), encoding if encoding in _CODE_PAGES else None
