"""Images that decode despite a flaw, of which libjpeg or libpng complains.

Inside OpenCV they print to standard error, at every decode and without a file name. That stream
belongs to the program that hosts us, so their words are heard only from processes of our own.
"""

from __future__ import annotations

import os
import re
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import IO

from darknetpy.errors import DarknetError
from darknetpy.formats.printable import excerpt
from darknetpy.machine import usable_cores

_LEAST_SHARE = 500  # images for a process, so that its start is worth it
_LISTENER = Path(__file__).with_name("flaw_listener.py")
# The warnings in libjpeg's jerror.h, and libpng's.
_COMPLAINT = re.compile(
    rb"^(Corrupt JPEG data|Invalid SOS parameters|Premature end of JPEG|Inconsistent progression"
    rb"|Unknown Adobe color|Warning: unknown JFIF|libpng warning)[^\r\n]*(\r?\n)?|^\r?\n\Z",
    re.MULTILINE,
)
_ADVICE = b"warning: an image is flawed, but used as decoded (%s). `darknetpy check` names JPEGs.\n"


def decoder_complaints(
    paths: Sequence[Path], advance: Callable[[int], object] = lambda count: None
) -> dict[Path, str]:
    """Return libjpeg's words for each JPEG that it complains of. `advance` is told the progress."""
    count = min(usable_cores(), 8, -(-len(paths) // _LEAST_SHARE))
    with ThreadPoolExecutor(max(count, 1)) as pool:
        shares = pool.map(lambda first: _listen(paths[first::count], advance), range(count))
        heard = {path: words for share in shares for path, words in share.items()}
    return {path: heard[path] for path in paths if path in heard}


def _listen(paths: Sequence[Path], advance: Callable[[int], object]) -> dict[Path, str]:
    complaints = {}
    pipes = subprocess.PIPE, subprocess.PIPE, subprocess.STDOUT
    with subprocess.Popen([sys.executable, _LISTENER], -1, None, *pipes) as child:
        assert child.stdin and child.stdout
        for path in None, *paths:  # the first answer is what the imports printed
            if path:
                child.stdin.write(os.fsencode(path).hex().encode() + b"\n")
                child.stdin.flush()
            lines: list[str] = []
            while (line := child.stdout.readline()) != b"\0\n":
                if not line:
                    last = lines[-1] if lines else f"status {child.wait()}"
                    raise DarknetError(f"the process that tries the JPEGs has ended: {last}", path)
                lines += line.decode(errors="replace").strip().splitlines()
            if path and lines:
                complaints[path] = excerpt(lines[0], 120)
            advance(bool(path))
    return complaints


class Relay:
    """Copies child processes' standard error to ours, with only the first decoder's complaint."""

    def __init__(self) -> None:
        self._threads: list[threading.Thread] = []
        self._complained = threading.Lock()

    def follow(self, pipe: IO[bytes] | None) -> None:
        """Copy until the pipe ends, and then close it."""
        assert pipe
        self._threads.append(threading.Thread(target=self._copy, args=[pipe], daemon=True))
        self._threads[-1].start()

    def close(self) -> None:
        """Wait for the last words of the children, which must have ended."""
        for thread in self._threads:
            thread.join(2)  # a grandchild may hold the pipe open

    def _copy(self, pipe: IO[bytes]) -> None:
        with pipe:
            while chunk := os.read(pipe.fileno(), 1 << 20):
                with suppress(OSError):  # the child must not block because our stream is gone
                    os.write(2, _COMPLAINT.sub(self._once, chunk))

    def _once(self, complaint: re.Match[bytes]) -> bytes:
        """libpng writes its line's end by itself, so that may come alone."""
        words = complaint[0].strip()
        return _ADVICE % words if words and self._complained.acquire(blocking=False) else b""
