"""Unpacks the zip that a labelling tool gives for download."""

from __future__ import annotations

import hashlib
import lzma
import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from darknetpy.errors import DarknetError
from darknetpy.formats.atomic import make_folder, numbering
from darknetpy.formats.limits import MAX_ARCHIVE_BYTES, MAX_ARCHIVE_FILES, MAX_ARCHIVE_GROWTH
from darknetpy.formats.printable import counted, excerpt
from darknetpy.formats.text import decode_text
from darknetpy.project import notes
from darknetpy.project.reading.contents import UNPACKED_MARK

_VERSION = 1
_ENCRYPTED, _UTF8_NAME = 0x1, 0x800  # Bits of a member's flags.
_ANY_GROWTH_BYTES = 256 << 20  # Up to this size, a zip may be compressed as well as it likes.
_BY_HAND = "If you trust it, unpack it yourself and name the folder."

Members = dict[tuple[str, ...], zipfile.ZipInfo]


def is_archive(path: Path) -> bool:
    return path.is_file() and (path.suffix.lower() == ".zip" or zipfile.is_zipfile(path))


def holds(archive: Path, name: str) -> bool:
    """Return whether a zip has a file of this name. A damaged one has none."""
    with suppress(DarknetError), _opened(archive) as file:
        return any(member.rpartition("/")[2] == name for member in file.namelist())
    return False


def unpack_into(archive: Path, project: Path) -> Path:
    """Unpack a zip into a new folder of `project`, and return that folder.

    A folder that came from the same zip is used again, with whatever the user has mended in it.
    """
    with _opened(archive) as file:
        members = _members(file, archive)
        listing = [(parts, member.file_size, member.CRC) for parts, member in members.items()]
        mark = f"{_VERSION} {hashlib.sha256(ascii(listing).encode()).hexdigest()}\n".encode()
        for number in numbering("-"):
            folder = Path(os.path.abspath(project), f"{archive.stem.strip('. ') or 'zip'}{number}")
            if not os.path.lexists(folder):
                break
            with suppress(OSError):
                if (folder / UNPACKED_MARK).read_bytes() == mark:
                    return folder
        size = sum(member.file_size for member in members.values())
        if size > (free := shutil.disk_usage(make_folder(project)).free):
            message = f"{archive.name} needs {size:,} bytes, and this disk has {free:,} free."
            raise DarknetError(f"{message} Name a folder on another disk.", project)
        with tempfile.TemporaryDirectory(prefix=".unpacking", dir=project) as scratch:
            draft = make_folder(Path(scratch, "files"))
            for parts, member in members.items():
                target = draft.joinpath(*parts)
                target.parent.mkdir(parents=True, exist_ok=True)
                # A link becomes a plain file, so no later member can be written through it.
                with file.open(member) as source, open(target, "xb") as copy:
                    shutil.copyfileobj(source, copy)
            (draft / UNPACKED_MARK).write_bytes(mark)
            os.rename(draft, folder)
    notes.tell(f"Unpacked {counted(len(members), 'file')} of {archive}.")
    return folder


@contextmanager
def _opened(archive: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(archive) as file:
            yield file
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, ValueError) as error:
        message = f"this zip is damaged or incomplete ({excerpt(str(error), 200)})."
        raise DarknetError(f"{message} Download it again.", archive) from None
    except NotImplementedError:
        message = "this zip is compressed by a method that is not read here."
        raise DarknetError(f"{message} Unpack it yourself and name the folder.", archive) from None
    except OSError as error:
        raise DarknetError(f"cannot unpack it: {error.strerror or error}.", archive) from None


def _members(file: zipfile.ZipFile, archive: Path) -> Members:
    """Return the files to unpack by their path's parts. Raise if one is unsafe, or all too large.

    The stated sizes can be trusted, since zipfile reads no further than they say.
    """
    listed = file.infolist()
    size = sum(member.file_size for member in listed)
    most = max(MAX_ARCHIVE_GROWTH * archive.stat().st_size, _ANY_GROWTH_BYTES)
    if size > min(most, MAX_ARCHIVE_BYTES) or len(listed) > MAX_ARCHIVE_FILES:
        raise DarknetError(
            f"too large: it unpacks to {size:,} bytes in {counted(len(listed), 'file')}. The "
            f"limit is {MAX_ARCHIVE_BYTES >> 30} GiB, {MAX_ARCHIVE_GROWTH} times the zip's own "
            f"size and {MAX_ARCHIVE_FILES:,} files. {_BY_HAND}",
            archive,
        )
    members: Members = {}
    for member, name in zip(listed, _names(listed), strict=True):
        parts = tuple(part for part in name.split("/") if part not in ("", "."))
        if ".." in parts or (os.name == "nt" and ":" in name):
            message = f"the file {excerpt(name, 200)} would be written outside the project."
            raise DarknetError(f"{message} {_BY_HAND}", archive)
        if member.flag_bits & _ENCRYPTED:
            message = "this zip needs a password. Unpack it yourself and name the folder."
            raise DarknetError(message, archive)
        hidden = any(part.startswith(".") or part == "__MACOSX" for part in parts)
        if parts and not hidden and not name.endswith("/"):
            members[parts] = member
    return members


def _names(members: list[zipfile.ZipInfo]) -> list[str]:
    """Windows and macOS write names in their own encoding, which zipfile takes for cp437."""
    names = [member.filename for member in members]
    unmarked = [
        place
        for place, member in enumerate(members)
        if not (member.flag_bits & _UTF8_NAME or member.filename.isascii())
    ]
    text, _ = decode_text("\n".join(names[place] for place in unmarked).encode("cp437", "replace"))
    if len(decoded := text.split("\n")) == len(unmarked):
        for place, name in zip(unmarked, decoded, strict=True):
            names[place] = name
    return [name.replace("\\", "/") for name in names]
