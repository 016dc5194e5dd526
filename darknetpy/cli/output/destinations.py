"""Guards every file that a command line names as an output, before the command runs."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress

from darknetpy.cli.parsing.arguments import Arguments
from darknetpy.errors import DarknetError
from darknetpy.formats.datafile import read_data
from darknetpy.formats.files import StrPath
from darknetpy.formats.outputs import refuse_overwriting
from darknetpy.formats.section import without_warnings

_INPUT_FLAGS = ("names", "weights")
_DATA_KEYS = ("train", "valid", "test", "difficult", "names", "labels")


def guard_outputs(arguments: Arguments) -> None:
    for output, kind in _outputs(arguments):
        if output and os.path.isfile(output):
            refuse_overwriting(output, *_inputs(arguments), kind=kind)


def _outputs(arguments: Arguments) -> Iterator[tuple[str | None, str]]:
    """Yield each output with the kind of file that it may replace."""
    command = arguments.command.name
    if command != "detector valid":  # whose -out is the stem of names in a folder
        yield arguments.get("out"), ""
    yield arguments.get("json_file_output"), ""
    yield arguments.get("out_filename"), "video"
    if output := arguments.get("output"):
        by_suffix = {".zip": "zip", ".onnx": "onnx"}.get(os.path.splitext(output)[1].lower())
        yield output, by_suffix or ("" if command in ("export", "label") else "weights")


def _inputs(arguments: Arguments) -> Iterator[StrPath]:
    for name in {*arguments.command.slots, *_INPUT_FLAGS} - {"output"}:
        given = arguments.get(name, [])
        yield from given if isinstance(given, list) else [given]
    if "data" in arguments.values:
        with without_warnings():
            data = read_data(arguments["data"])
        for key in _DATA_KEYS:
            with suppress(DarknetError):
                yield data.file(key)
