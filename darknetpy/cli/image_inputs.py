"""The images that a command is given: one, a folder, or a path on each line of standard input."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from darknetpy import system
from darknetpy.cli.output import messages
from darknetpy.data.media.images import Pixels, read_image
from darknetpy.errors import DarknetError
from darknetpy.formats.files import refuse_list_as_image
from darknetpy.formats.lists import images_in
from darknetpy.formats.paths import typed_path
from darknetpy.formats.printable import printable


class ImageInputs:
    def __init__(self, given: str | None, more: Sequence[str] = ()) -> None:
        """`more` are the further images or folders that a shell's wildcard gives."""
        given = given and typed_path(given)
        if given:
            remedy = (
                f"Give it on standard input instead: < {printable(system.command_line([given]))}"
            )
            refuse_list_as_image(given, remedy)
        self.folder = Path(given) if given and os.path.isdir(given) else None
        self.are_many = bool(self.folder or more)
        # None while they are still to come from standard input.
        self.paths = [path for word in (given, *more) for path in _images(word)] if given else None
        self.status = 0  # for the command's exit

    def read(
        self,
        channels: int,
        before: Callable[[str], None] | None = None,
        on_fault: Callable[[int, str, DarknetError], None] | None = None,
    ) -> Iterator[tuple[int, str, Pixels]]:
        """Yield each image's number from 1, path and pixels. A bad one is named and skipped."""
        for number, path in enumerate(_prompted_paths() if self.paths is None else self.paths, 1):
            if before:
                before(path)
            try:
                image = read_image(path, channels)
            except DarknetError as error:
                messages.say(f"error: {error}")
                self.status = 1
                if on_fault:
                    on_fault(number, path, error)
            else:
                yield number, path, image


def _images(word: str) -> list[str]:
    return list(map(os.fspath, images_in(Path(word)))) if os.path.isdir(word) else [word]


def predicted_line(path: str, began: float) -> str:
    """Return Darknet's line on the time since `began`, which is from `time.perf_counter`."""
    milliseconds = 1000 * (time.perf_counter() - began)
    return f"{printable(path)}: Predicted in {milliseconds:f} milli-seconds."


def _prompted_paths() -> Iterator[str]:
    while True:
        print("Enter Image Path: ", end="", flush=True)
        if not sys.stdin or not (line := sys.stdin.buffer.readline()):
            return
        if path := typed_path(os.fsdecode(line)):
            yield path
