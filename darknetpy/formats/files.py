"""Opening an input file, and naming what it is when it is not what was asked for."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import BinaryIO

from darknetpy.errors import DarknetError
from darknetpy.formats.printable import mistyped, printable

StrPath = str | os.PathLike[str]

IMAGE_START = re.compile(
    rb"\xff\xd8\xff|\x89PNG|BM.{4}\0{4}|RIFF.{4}WEBP|II[*+]\0|MM\0[*+]|GIF8[79]a|P[1-7Ff]\s+[#0-9W]"
    rb"|.{4}ftyp(avi[fs]|hei[cx]|mif1)|.{4}jP  |\xff\x4f\xff\x51|#\?(RADIANCE|RGBE)|v/1\x01"
    rb"|\x59\xa6\x6a\x95",
    re.DOTALL,
)

_ORDER = "Check the order of the arguments"
_INIT = "Run `darknetpy init` on its folder, which makes Darknet's files from it"
_NOT_CONVERTED = "darknetpy runs only Darknet's own cfg and .weights files"

# Each kind of file has a pattern for its start, its name in messages, and a remedy.
_KINDS_BY_BYTES = [
    (re.compile(pattern, re.DOTALL), kind, remedy)
    for pattern, kind, remedy in [
        (
            rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype\s+html|html|head|body|!--)[\s>]",
            "HTML web page",
            "Download it again, from a direct link",
        ),
        (rb"version https://git-lfs", "Git LFS pointer", "Fetch the file with `git lfs pull`"),
        (rb"(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?<annotations?[\s>]", "label file in XML", _INIT),
        (rb"(\xef\xbb\xbf)?\s*<\?xml", "document in XML", "Check the path"),
        (rb"\{\\rtf", "rich text (RTF) document", "Save it as plain text"),
        (rb"%PDF-", "PDF document", "Check the path"),
        (rb"PK\x03\x04.{26,200}?/data\.pkl|\x80\x02\x8a\nl\xfc", "PyTorch model", _NOT_CONVERTED),
        (rb"PK\x03\x04", "zip archive", "Unpack it, or convert it if it is an office document"),
        (rb"\x1f\x8b\x08", "gzip archive", "Unpack it"),
        (rb"\x89HDF", "Keras model (HDF5)", _NOT_CONVERTED),
        (rb"\x08[\x03-\x0f](\x12.[ -~]{4}|:)", "ONNX model", _NOT_CONVERTED),
        (rb".\0{3}TFL3", "TensorFlow Lite model", _NOT_CONVERTED),
        (rb'.{4}\0{4}\{"', "safetensors file", _NOT_CONVERTED),
        (rb"\0{4}[\x01\x02]\0{3}[\0-\x05]\0{3}", "binary weights file", _ORDER),
        (
            rb"\0.{3}ftyp(isom|iso[2-6]|mp4[12]|qt  |avc1)|RIFF.{4}AVI |\x1aE\xdf\xa3",
            "video",
            "`detector demo` takes one after the weights",
        ),
        (rb"\0.{3}ftyphei[cx]", "photo in HEIC", "Convert it to JPEG"),
        (rb"\xff\xd8\xff|\x89PNG", "image", _ORDER),
    ]
]
_KINDS_BY_LINES = [
    (re.compile(pattern, re.MULTILINE | re.IGNORECASE), kind, remedy)
    for pattern, kind, remedy in [
        (r"^\[net(work)?\]", "cfg file", _ORDER),
        (r"^(train|valid|names|backup)\s*=", ".data file", _ORDER),
        (r"^backbone\s*:", "model's YAML file of YOLOv5 or later", _NOT_CONVERTED),
        (r"^(nc\s*:\s*\d|val\s*:|names\s*:\s*([\[{]|$))", "data.yaml", _INIT),
        (r'\A\{\s*"(info|images|annotations|licenses|categories)"', "COCO JSON file", _INIT),
        (r'\A(\{\s*"|\[\s*[{"])', "JSON file", "Check the path"),
        (r"\A\d+( +[0-9.]+){4}$", "label file", _ORDER),
        (
            r"\A.+\.(jpe?g|png|bmp) [0-9.]+(,[0-9.]+){4}",
            "list of images with their boxes, as Keras ports use",
            "Darknet has one path a line, and each image's boxes in a file of its own",
        ),
        (r"\A[^=\n]+\.(jpe?g|png|bmp)$", "image list", _ORDER),
    ]
]
_MOST_LISTED = 4


def refuse_foreign(head: bytes, path: StrPath, what: str) -> None:
    """Refuse a file whose first bytes show it to be of a well-known other kind."""
    for pattern, kind, remedy in _KINDS_BY_BYTES:
        if not kind.endswith(what) and pattern.match(head):
            raise _wrong_kind(kind, what, remedy, path)


def refuse_other_text(lines: Sequence[str], path: StrPath, what: str) -> None:
    """Refuse a text file whose first lines show it to be of a well-known other kind."""
    head = "\n".join(line[:500].strip() for line in lines[:500]).strip()
    for pattern, kind, remedy in _KINDS_BY_LINES:
        if pattern.search(head):
            if kind == what:
                return
            raise _wrong_kind(kind, what, remedy, path)


def kind_of(head: bytes) -> str | None:
    """Return the well-known kind of file that starts with these bytes, if any."""
    text = "\n".join(map(str.strip, head.decode("utf-8-sig", "replace").strip().splitlines()))
    by_bytes = (kind for pattern, kind, _ in _KINDS_BY_BYTES if pattern.match(head))
    by_lines = (kind for pattern, kind, _ in _KINDS_BY_LINES if pattern.search(text))
    return next(by_bytes, None) or next(by_lines, None)


def refuse_list_as_image(path: StrPath, remedy: str) -> None:
    """Refuse a list of images' paths that was given in the place of an image."""
    if os.path.isfile(path):
        with suppress(OSError), open(path, "rb") as file:
            if kind_of(file.read(4096)) == "image list":
                raise DarknetError(f"this is a list of images, not an image. {remedy}", path)


def _wrong_kind(kind: str, what: str, remedy: str, path: StrPath) -> DarknetError:
    message = f"this is {with_article(kind)}, not {with_article(what)}. {remedy}."
    return DarknetError(message, path)


def with_article(noun: str) -> str:
    return f"{'an' if noun[:1] in 'aeiouHO' else 'a'} {noun}"


@contextmanager
def open_input(path: StrPath, what: str, limit: int) -> Iterator[tuple[BinaryIO, int]]:
    """Give a regular file of at most `limit` bytes and its size; `what` is a noun for messages."""
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError, ValueError):
        raise DarknetError(f"the {what} does not exist. {_instead(path, what)}", path) from None
    except OSError as error:
        raise _unreadable(error, path, what) from None
    # A pipe or device could block for ever, or never end.
    if not stat.S_ISREG(status.st_mode):
        kind = "a folder" if stat.S_ISDIR(status.st_mode) else "a pipe or device"
        raise DarknetError(f"this is {kind}, not {with_article(what)}. Name a file.", path)
    if status.st_size > limit:
        raise DarknetError(
            f"too large for {with_article(what)}: {status.st_size:,} bytes, and the limit is "
            f"{limit:,}. Check that it is the right file, and the order of the arguments.",
            path,
        )
    try:
        with open(path, "rb") as file:
            yield file, status.st_size
    except OSError as error:
        raise _unreadable(error, path, what) from None


def _instead(path: StrPath, what: str) -> str:
    """Return advice on a missing file from what its folder holds."""
    folder, name = os.path.split(path)
    if what in ("image", "label file"):  # A list may lack thousands, in a folder as large.
        return "Check the path."
    if not os.path.isdir(folder or "."):
        return "Nor does its folder. Check the path, and the working directory."
    names = []
    with suppress(OSError):
        names = sorted(os.listdir(folder or "."))
    # Notepad adds .txt, and Windows hides it.
    if meant := f"{name}.txt" if f"{name}.txt" in names else mistyped(name, names):
        return f"Did you mean {printable(meant)}?"
    suffix = os.path.splitext(name)[1]
    alike = [other for other in names if suffix and other.endswith(suffix)]
    if not alike:
        return "Check the path."
    more = f" and {len(alike) - _MOST_LISTED} more" if len(alike) > _MOST_LISTED else ""
    return f"Its folder has {printable(', '.join(alike[-_MOST_LISTED:]))}{more}."


def _unreadable(error: OSError, path: StrPath, what: str) -> DarknetError:
    return DarknetError(f"cannot read the {what}: {error.strerror or error}.", path)
