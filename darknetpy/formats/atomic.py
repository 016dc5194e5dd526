"""Writing results: making their folder, and replacing a file so that a crash leaves it whole."""

from __future__ import annotations

import itertools
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from darknetpy import system
from darknetpy.errors import DarknetError
from darknetpy.formats.files import IMAGE_START, StrPath

_TEMPORARY = re.compile(r"\.(.*)\.tmp([0-9]{1,9})-[0-9a-f]{8}", re.DOTALL)


def numbering(separator: str = "") -> Iterator[str]:
    """Yield the endings to try in turn while a name is taken: none, and then the numbers from 2."""
    yield ""
    yield from (f"{separator}{number}" for number in itertools.count(2))


def make_folder(path: StrPath, remedy: str = "Name another folder.") -> Path:
    """Create an output folder and try writing in it, so that a fault shows before the work."""
    folder = Path(path)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        cause = "a file has its name" if isinstance(error, FileExistsError) else error.strerror
        raise DarknetError(f"cannot write in this folder: {cause}. {remedy}", path) from error
    return folder


@contextmanager
def atomic_write(path: StrPath) -> Iterator[BinaryIO]:
    """Give a binary file that takes the place of `path` only if the block ends well.

    Only a picture may take the place of a picture.
    """
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            # Such as /dev/stdout, which a rename would destroy.
            with open(path, "wb") as stream:
                yield stream
        else:
            with _replacing(Path(os.path.realpath(path))) as file:
                yield file
                file.flush()
                if not _is_image(file.name):
                    refuse_overwriting_image(path)
    except OSError as error:
        missing = isinstance(error, FileNotFoundError)
        cause = "its folder does not exist" if missing else error.strerror or error
        raise DarknetError(f"cannot write the file: {cause}.", path) from error


def refuse_overwriting_image(path: StrPath) -> None:
    """Raise if the path holds an image. Commands call this before long work."""
    if _is_image(path):
        raise DarknetError("this is an image, and is not overwritten. Name another output.", path)


def _is_image(path: StrPath) -> bool:
    if not os.path.isfile(path):
        return False
    with suppress(OSError), open(path, "rb") as file:
        return IMAGE_START.match(file.read(32)) is not None
    return False


@contextmanager
def _replacing(target: Path) -> Iterator[BinaryIO]:
    name = os.fsdecode(os.fsencode(target.name)[:220])  # The whole must fit in 255 bytes.
    temporary = target.with_name(f".{name}.tmp{os.getpid()}-{os.urandom(4).hex()}")
    try:
        with open(temporary, "xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        with suppress(OSError):
            shutil.copymode(target, temporary)
        system.replace(temporary, target)
    finally:
        with suppress(OSError):
            temporary.unlink()


def remove_leftovers(folder: StrPath, prefix: str) -> None:
    """Remove what killed writers left of files whose names begin with `prefix`."""
    with suppress(OSError):
        for name in os.listdir(folder):
            match = _TEMPORARY.fullmatch(name)
            if match and match[1].startswith(prefix) and not _is_running(int(match[2])):
                with suppress(OSError):
                    os.unlink(os.path.join(folder, name))


def _is_running(pid: int) -> bool:
    if os.name != "posix":
        return False  # There, a file that is still open cannot be removed anyway.
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass
    return True
