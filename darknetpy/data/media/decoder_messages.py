"""Naming the image that made libjpeg or libpng complain.

Inside OpenCV they print to C's `stderr`, at every decode and without a file name. While any thread
decodes, that stream is replaced by one that hands each write to the thread which made it. This
needs glibc; elsewhere the decoders print as they do in Darknet.
"""

from __future__ import annotations

import ctypes
import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from darknetpy.errors import located
from darknetpy.formats.files import StrPath
from darknetpy.formats.printable import excerpt

logger = logging.getLogger(__name__)

MOST_NAMED = 20
_UNBUFFERED = 2

_Writer = ctypes.CFUNCTYPE(ctypes.c_ssize_t, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)
_heard: dict[int, bytearray] = {}  # for each thread that is decoding
_named: set[str] = set()


class _StreamFunctions(ctypes.Structure):
    _fields_ = (
        ("read", ctypes.c_void_p),
        ("write", _Writer),
        ("seek", ctypes.c_void_p),
        ("close", ctypes.c_void_p),
    )


@_Writer
def _write(_cookie: int, address: int, size: int) -> int:
    text = ctypes.string_at(address, size)
    if (heard := _heard.get(threading.get_ident())) is not None:
        heard += text
    else:  # another library's message
        with suppress(OSError):
            os.write(2, text)
    return size


def _open_streams() -> tuple[ctypes.c_void_p, int | None, int | None]:
    """Return C's `stderr` variable, its value and our stream; without glibc, an unused variable."""
    try:
        libc = ctypes.CDLL(None)
        libc.gnu_get_libc_version()  # musl's `stderr` is a constant
    except (AttributeError, OSError, TypeError):
        return ctypes.c_void_p(), None, None
    libc.fopencookie.restype = ctypes.c_void_p
    ours = libc.fopencookie(None, b"w", _StreamFunctions(write=_write))
    libc.setvbuf(ctypes.c_void_p(ours), None, _UNBUFFERED, ctypes.c_size_t(0))
    variable = ctypes.c_void_p.in_dll(libc, "stderr")
    return variable, variable.value, ours


_stderr, _usual, _ours = _open_streams()


@contextmanager
def listening() -> Iterator[bytearray]:
    """Collect what C code in this thread prints to `stderr` during the block."""
    heard = _heard[threading.get_ident()] = bytearray()
    _stderr.value = _ours
    try:
        yield heard
    finally:
        del _heard[threading.get_ident()]
        if not _heard:
            _stderr.value = _usual


def quoted(heard: bytearray) -> str:
    """Return the decoder's first line as a sentence for a message."""
    first = heard.decode(errors="replace").strip().partition("\n")[0]
    return f'The decoder says "{excerpt(first, 120)}".'


def warn_once(heard: bytearray, path: StrPath) -> None:
    """Name an image that was decoded despite a complaint, unless it or enough others were named."""
    name = os.fspath(path)
    if name in _named or len(_named) >= MOST_NAMED:
        return
    _named.add(name)
    message = f"flawed, but used as decoded, as in Darknet. {quoted(heard)} Look at the image."
    if len(_named) == MOST_NAMED:
        message += " Further such images are not named."
    logger.warning("%s", located(message, path))
