"""Checks on where a command is about to write."""

from __future__ import annotations

import os
from contextlib import suppress

from darknetpy.errors import DarknetError
from darknetpy.formats.atomic import refuse_overwriting_image
from darknetpy.formats.files import StrPath


def same_file(first: StrPath, second: StrPath) -> bool:
    with suppress(OSError, ValueError):
        return os.path.samefile(first, second)
    return False


def refuse_overwriting(output: StrPath | None, *inputs: StrPath | None) -> None:
    """Raise if a result that is no picture would replace an image or one of the inputs."""
    if not output:
        return
    refuse_overwriting_image(output)
    if any(same_file(output, path) for path in inputs if path):
        raise DarknetError(
            "this is an input too, which would be lost: name another file for the result", output
        )
