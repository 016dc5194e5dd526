"""`-jsonl`: standard output for other programs to read."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout


@contextmanager
def json_lines() -> Iterator[Callable[[str], None]]:
    """Give the only way to standard output. All else that the block prints goes to stderr."""
    stdout = sys.stdout
    with redirect_stdout(sys.stderr):
        yield lambda line: print(f"{line}\n", end="", file=stdout, flush=True)
