"""The guard that keeps a result from replacing a file of the user's."""

from __future__ import annotations

import os
import re
from contextlib import suppress

from darknetpy.errors import DarknetError
from darknetpy.formats.files import IMAGE_START, StrPath, kind_of, with_article

# The kinds of result that may replace an earlier file of their own kind.
_OWN_KINDS = {
    "weights": "binary weights file",
    "image": "image",
    "video": "video",
    "zip": "zip archive",
    "onnx": "ONNX model",
}
_KINDS_BY_NAME = [
    (re.compile(pattern, re.IGNORECASE), kind)
    for pattern, kind in [
        (r"\.(weights|conv\.[0-9]+)$", "binary weights file"),
        (r"\.weights\.state$", "run's state"),
        (r"\.weights\.json$", "model record"),
        (r"\.int8\.json$", "calibration"),
        (r"(\.names|[/\\]classes\.txt|_darknet\.labels)$", "names file"),
        (r"\.cfg$", "cfg file"),
        (r"\.data$", ".data file"),
    ]
]

# How the results in JSON and CSV start, ours and Darknet's, without their blanks.
_RESULT_START = re.compile(
    rb"""(\[,?\]?|\])$
    | \[?\{"frame_id":
    | \[\{"image_id":[^,]*,"category_id":[0-9]+,"bbox":[^]]*\],"score":
    | \[\{"name":"(\\.|[^"])*","category":"(\\.|[^"])*","bbox":[^]]*\],"score":
    | \{("version":[0-9]+,)?"map":
    | filename,class_id,name,score,
    | class_id,name,ap,""",
    re.VERBOSE,
)
_TABLE_SUFFIXES = (".csv", ".tsv")
_BYTE_ORDER_MARKS = b"\xef\xbb\xbf\xfe\xff"


def same_file(first: StrPath, second: StrPath) -> bool:
    with suppress(OSError, ValueError):
        return os.path.samefile(first, second)
    return False


def refuse_overwriting(output: StrPath | None, *inputs: StrPath | None, kind: str = "") -> None:
    """Raise if the output is one of the inputs, or holds a file that is no earlier result.

    `kind` is "weights", "image", "video", "zip" or "onnx" if the result is such a file.
    """
    if not output or not os.path.isfile(output):
        return
    if any(same_file(output, path) for path in inputs if path):
        raise DarknetError(
            "this is an input too, which would be lost: name another file for the result", output
        )
    if (held := _kind_held(output)) and held != _OWN_KINDS.get(kind):
        raise DarknetError(
            f"this is {with_article(held)}, and is not overwritten. Name another output.", output
        )


def _kind_held(path: StrPath) -> str | None:
    with suppress(OSError), open(path, "rb") as file:
        head = file.read(16384)
        if IMAGE_START.match(head):
            return "image"
        named = (kind for name, kind in _KINDS_BY_NAME if name.search(os.path.realpath(path)))
        return (next(named, None) or _kind_by_content(head, path)) if head else None
    return None


def _kind_by_content(head: bytes, path: StrPath) -> str | None:
    """Return nothing for an earlier result. Any other JSON or table may be someone's labels."""
    start = b"".join(head.replace(b"\0", b"").lstrip(_BYTE_ORDER_MARKS).split())
    if _RESULT_START.match(start):
        return None
    if (kind := kind_of(head)) and kind != "JSON file":
        return kind
    if re.match(rb'\{["}]|\[[{["]', start):
        return "JSON file that holds no results"
    is_table = start and os.path.realpath(path).lower().endswith(_TABLE_SUFFIXES)
    return "table that holds no results" if is_table else None
