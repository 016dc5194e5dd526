"""The images that a command is given: one, a folder, or a path on each line of standard input."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from darknetpy import system
from darknetpy.cli.output import messages
from darknetpy.data.media.images import Pixels, read_image
from darknetpy.errors import DarknetError
from darknetpy.formats.files import refuse_list_as_image
from darknetpy.formats.lists import images_in
from darknetpy.formats.paths import typed_path
from darknetpy.formats.printable import printable
from darknetpy.infer.side_by_side import map_side_by_side
from darknetpy.model.model import Model

Result = TypeVar("Result")


@dataclass(frozen=True)
class Processed(Generic[Result]):
    number: int  # from 1
    path: str
    image: Pixels
    result: Result
    seconds: float

    def predicted_line(self) -> str:
        """Return Darknet's line on the time taken."""
        return f"{printable(self.path)}: Predicted in {1000 * self.seconds:f} milli-seconds."


class _Fault(NamedTuple):
    number: int
    path: str
    error: DarknetError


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

    def process(
        self,
        work: Callable[[Pixels], Result],
        model: Model,
        before: Callable[[str], None] | None = None,
        on_fault: Callable[[int, str, DarknetError], None] | None = None,
    ) -> Iterator[Processed[Result]]:
        """Read each image and work on it. A bad one is named and skipped.

        `before` is called ahead of reading a path from standard input.
        """

        def read_and_work(numbered: tuple[int, str]) -> Processed[Result] | _Fault:
            number, path = numbered
            if before and self.paths is None:
                before(path)
            try:
                image = read_image(path, model.spec.net.shape.channels)
            except DarknetError as error:
                return _Fault(number, path, error)
            began = time.perf_counter()
            result = work(image)
            return Processed(number, path, image, result, time.perf_counter() - began)

        # A program that writes one path may wait for its answer before it writes the next.
        paths = _prompted_paths() if self.paths is None else self.paths
        most = len(self.paths or ()) if model.device.type == "cpu" else 1
        for outcome in map_side_by_side(read_and_work, enumerate(paths, 1), most):
            if isinstance(outcome, Processed):
                yield outcome
                continue
            messages.say(f"error: {outcome.error}")
            self.status = 1
            if on_fault:
                on_fault(*outcome)


def _images(word: str) -> list[str]:
    return list(map(os.fspath, images_in(Path(word)))) if os.path.isdir(word) else [word]


def _prompted_paths() -> Iterator[str]:
    while True:
        print("Enter Image Path: ", end="", flush=True)
        if not sys.stdin or not (line := sys.stdin.buffer.readline()):
            return
        if path := typed_path(os.fsdecode(line)):
            yield path
