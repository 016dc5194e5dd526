"""Opening an input file, and naming what it is when it is not what was asked for."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from darknetpy.errors import DarknetError

StrPath = str | os.PathLike[str]

IMAGE_START = re.compile(
    rb"\xff\xd8\xff|\x89PNG|BM.{4}\0{4}|RIFF.{4}WEBP|II[*+]\0|MM\0[*+]|GIF8[79]a|P[1-7Ff]\s+[#0-9W]"
    rb"|.{4}ftyp(avi[fs]|hei[cx]|mif1)|.{4}jP  |\xff\x4f\xff\x51|#\?(RADIANCE|RGBE)|v/1\x01"
    rb"|\x59\xa6\x6a\x95",
    re.DOTALL,
)

_DOWNLOAD_AGAIN = "Download it again, from a direct link"
_FOREIGN_KINDS = [
    (re.compile(pattern, re.IGNORECASE), kind, remedy)
    for pattern, kind, remedy in [
        (
            rb"(\xef\xbb\xbf)?\s*<(!doctype\s+html|html|head|body|!--)[\s>]",
            "an HTML web page",
            _DOWNLOAD_AGAIN,
        ),
        (rb"version https://git-lfs", "a Git LFS pointer", "Fetch the file with `git lfs pull`"),
        (rb"(\xef\xbb\xbf)?\s*<(\?xml|annotation>)", "an XML file", "Export it in YOLO's format"),
        (rb"\{\\rtf", "a rich text (RTF) document", "Save it as plain text"),
        (
            rb"PK\x03\x04",
            "a zip archive (as PyTorch's .pt files and office documents are)",
            "Unpack or convert it",
        ),
        (rb"\x1f\x8b\x08", "a gzip archive", "Unpack it"),
        (rb"\x89HDF", "an HDF5 (Keras) file", "Convert it"),
        (rb"\xff\xd8\xff|\x89PNG", "an image", "Check the order of the arguments"),
    ]
]


def refuse_foreign(head: bytes, path: StrPath, what: str) -> None:
    """Refuse a file whose first bytes show it to be of a well-known other kind."""
    for pattern, kind, remedy in _FOREIGN_KINDS:
        if pattern.match(head):
            raise DarknetError(f"this is {kind}, not {_with_article(what)}. {remedy}.", path)


def _with_article(noun: str) -> str:
    return f"{'an' if noun[:1] in 'aeiou' else 'a'} {noun}"


@contextmanager
def open_input(path: StrPath, what: str, limit: int) -> Iterator[tuple[BinaryIO, int]]:
    """Give a regular file of at most `limit` bytes and its size; `what` is a noun for messages."""
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError, ValueError):
        raise DarknetError(f"the {what} does not exist. Check the path.", path) from None
    except OSError as error:
        raise _unreadable(error, path, what) from None
    # A pipe or device could block for ever, or never end.
    if not stat.S_ISREG(status.st_mode):
        kind = "a folder" if stat.S_ISDIR(status.st_mode) else "a pipe or device"
        raise DarknetError(f"this is {kind}, not {_with_article(what)}. Name a file.", path)
    if status.st_size > limit:
        raise DarknetError(
            f"too large for {_with_article(what)}: {status.st_size:,} bytes, and the limit is "
            f"{limit:,}. Check that it is the right file, and the order of the arguments.",
            path,
        )
    try:
        with open(path, "rb") as file:
            yield file, status.st_size
    except OSError as error:
        raise _unreadable(error, path, what) from None


def _unreadable(error: OSError, path: StrPath, what: str) -> DarknetError:
    return DarknetError(f"cannot read the {what}: {error.strerror or error}.", path)
