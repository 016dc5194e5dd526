"""Notices when the labels that `init` converted have changed since, so that no stale copy is used.

A file beside a project's lists has the size, time and hash of each file that they were made from.
"""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterable
from pathlib import Path

from darknetpy.errors import DarknetError
from darknetpy.formats.files import StrPath, open_input
from darknetpy.formats.limits import MAX_LIST_BYTES
from darknetpy.formats.printable import counted, printable
from darknetpy.system import command_line

ORIGINS_FILE = ".darknetpy-origins.json"

_VERSION = 1
_NAMED = 5

Stamp = tuple[int, int, str]  # A file's size, its time of change in nanoseconds, and its SHA-256.


def origins_json(project: Path, lists: Iterable[str], origins: Iterable[Path]) -> bytes:
    """Return the content of ORIGINS_FILE. An origin that does not exist must go on not existing."""
    return _to_json(project, lists, {str(path): _stamp(path) for path in sorted(set(origins))})


def earlier_origins_json(
    project: Path, lists: Iterable[str], origins: Iterable[Path], outdated: Iterable[Path]
) -> bytes:
    """Likewise for lists that an update puts aside. The `outdated` files have changed already."""
    files = {str(path): _stamp(path) for path in sorted(origins)}
    return _to_json(project, lists, files | dict.fromkeys(map(str, sorted(outdated))), earlier=True)


def _to_json(
    project: Path, lists: Iterable[str], files: dict[str, Stamp | None], **marks: bool
) -> bytes:
    record = {"version": _VERSION, "project": str(project), "lists": list(lists), "files": files}
    return json.dumps(record | marks).encode()


def refuse_stale(list_path: StrPath) -> None:
    """Raise if `init` wrote this list, and the files that it converted have changed since."""
    folder = Path(list_path).parent
    if not os.path.isfile(path := folder / ORIGINS_FILE):
        return
    with open_input(path, "record of `init`", MAX_LIST_BYTES) as (file, _):
        content = file.read()
    try:
        record = json.loads(content)
        if record["version"] > _VERSION:
            raise DarknetError("a later darknetpy wrote this project. Upgrade to use it.", path)
        if Path(list_path).name not in record["lists"]:
            return
        changed = [name for name, stamp in record["files"].items() if _differs(name, stamp)]
        command = command_line(["darknetpy", "init", record["project"]])
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise DarknetError("this file is damaged. Run `darknetpy init` again.", path) from None
    if changed:
        remedy = f"Update the project with `{printable(command)}`."
        if record.get("earlier"):
            remedy = (
                f"Earlier lists are never updated. Use those in {printable(record['project'])}, "
                "where old images keep their side and old classes their numbers."
            )
        summary = (
            f"its labels are stale: {counted(len(changed), 'file')} that `init` made them from "
            f"changed since. {remedy}"
        )
        raise DarknetError("\n  ".join([summary, *map(printable, changed[:_NAMED])]), list_path)


def _differs(path: str, stamp: Stamp | None) -> bool:
    """A file that is gone counts as unchanged: projects are copied without their originals."""
    try:
        status = os.stat(path)
    except OSError:
        return False
    if stamp is None:
        return True
    size, time, digest = stamp
    return status.st_size != size or (status.st_mtime_ns != time and _sha256(path) != digest)


def _stamp(path: Path) -> Stamp | None:
    if not os.path.isfile(path):
        return None
    status = path.stat()
    return status.st_size, status.st_mtime_ns, _sha256(path)


def _sha256(path: StrPath) -> str:
    digest = hashlib.sha256()
    with open_input(path, "label file", 1 << 50) as (file, _):
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()
