"""A model in one file: a zip of its cfg, weights and names, with its record and calibration."""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from darknetpy.errors import DarknetError
from darknetpy.formats.atomic import atomic_write
from darknetpy.formats.files import StrPath, open_input
from darknetpy.formats.limits import MAX_TEXT_BYTES
from darknetpy.formats.model_record import ModelRecord, chunks_of, parse_record, sha256_of
from darknetpy.formats.printable import counted
from darknetpy.formats.text import decode_text
from darknetpy.formats.weights import MAX_WEIGHTS_BYTES, Weights, parse_weights

if TYPE_CHECKING:  # Every command asks `is_zip`, and few need more.
    import zipfile

_CONTENTS = "A model's zip has one .cfg and one .weights file; `darknetpy export` writes one."
_LARGEST_ZIP = MAX_WEIGHTS_BYTES + 5 * MAX_TEXT_BYTES


def is_zip(path: StrPath) -> bool:
    return os.fspath(path).lower().endswith(".zip")


class ModelZip:
    """Reads members into memory, so nothing is ever unpacked."""

    def __init__(self, archive: zipfile.ZipFile, path: StrPath) -> None:
        self._archive, self.path = archive, Path(path)

    def weights(self) -> Weights:
        member = self._required(".weights", MAX_WEIGHTS_BYTES)
        with self._archive.open(member) as file:
            return parse_weights(file, member.file_size, self.path)

    def record(self) -> ModelRecord:
        """Return the weights' record, or else one made of the cfg and the names."""
        weights = self._required(".weights", MAX_WEIGHTS_BYTES)
        if member := self._member(".weights.json"):
            record, digest = parse_record(self._text(member), self.path / member.filename)
            with self._archive.open(weights) as file:
                if sha256_of(chunks_of(file)) == digest:
                    return record
        cfg, member = self._text(self._required(".cfg")), self._member(".names")
        lines = self._text(member).splitlines() if member else []
        names = [name for name in map(str.strip, lines) if name and not name.startswith("# ")]
        return ModelRecord(cfg, names=tuple(names) or None)

    def calibration(self) -> bytes | None:
        member = self._member(".int8.json")
        return self._archive.read(member) if member else None

    def _text(self, member: zipfile.ZipInfo) -> str:
        return decode_text(self._archive.read(member))[0]

    def _required(self, ending: str, limit: int = MAX_TEXT_BYTES) -> zipfile.ZipInfo:
        if not (member := self._member(ending, limit)):
            raise DarknetError(f"this zip has no {ending} file. {_CONTENTS}", self.path)
        return member

    def _member(self, ending: str, limit: int = MAX_TEXT_BYTES) -> zipfile.ZipInfo | None:
        members = [
            member
            for member in self._archive.infolist()
            if member.filename.lower().endswith(ending)
            and not os.path.basename(member.filename).startswith("._")  # macOS adds these
        ]
        if len(members) > 1:
            found = counted(len(members), f"{ending} file")
            raise DarknetError(f"this zip has {found}. {_CONTENTS}", self.path)
        if members and members[0].file_size > limit:
            raise DarknetError(
                f"its {ending} file has {members[0].file_size:,} bytes, and the limit is "
                f"{limit:,}. Check that it is the right zip.",
                self.path,
            )
        if members and members[0].flag_bits & 1:
            raise DarknetError("this zip has a password. Unpack it first.", self.path)
        return members[0] if members else None


@contextmanager
def open_zip(path: StrPath) -> Iterator[ModelZip]:
    import zipfile

    with open_input(path, "model's zip", _LARGEST_ZIP) as (file, _):
        try:
            with zipfile.ZipFile(file) as archive:
                yield ModelZip(archive, path)
        except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError) as error:
            raise DarknetError(
                f"the zip cannot be read ({error or 'it ends early'}). Download or copy it again.",
                path,
            ) from None


def write_zip(path: StrPath, members: Mapping[str, Sequence[bytes]]) -> None:
    """Write each member from its chunks. Trained weights hardly compress, so all are stored."""
    import zipfile

    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, chunks in members.items():
            member = zipfile.ZipInfo(name)
            member.file_size, member.external_attr = sum(map(len, chunks)), 0o100644 << 16
            with archive.open(member, "w") as stream:
                for chunk in chunks:
                    stream.write(chunk)
