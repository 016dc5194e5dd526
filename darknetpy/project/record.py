"""What `init` remembers of a project, so that a later run can update it."""

from __future__ import annotations

import hashlib
import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darknetpy.errors import DarknetError
from darknetpy.formats.files import open_input
from darknetpy.formats.limits import MAX_LIST_BYTES

RECORD_FILE = ".darknetpy-project.json"
SIDES = ("train", "valid", "test")

_VERSION = 2  # A project of version 1 has no record, only the comment in its .data file.


class Source(NamedTuple):
    """A folder of labelled images, with the options that it is read with."""

    folder: str
    names: str | None = None
    columns: str | None = None
    exif: str | None = None


class KnownImage(NamedTuple):
    path: str
    listed: str  # What its list says, which may be a link; empty once it has left the project.
    sha256: str
    side: str
    classes: list[int]
    boxes: str  # Their digest.
    guessed: bool = False


@dataclass
class ProjectRecord:
    folder: str  # Where the project was; if it has moved, so may its sources have.
    files: dict[str, str]  # The name of `data`, `cfg`, `names` and each side's list.
    sources: list[Source] = field(default_factory=list)
    class_ids: dict[str, int] = field(default_factory=dict)  # By the names in the sources.
    images: list[KnownImage] = field(default_factory=list)
    weights: str | None = None  # Those that training was to start from,
    flags: list[str] = field(default_factory=list)  # and its switches.
    max_batches: int | None = None  # As `init` chose it; None if the user did.
    keep_split: bool = False
    # The times of the weights that were there when it began afresh, and so are not its own.
    outdated_weights: list[int] = field(default_factory=list)

    def to_json(self) -> bytes:
        return json.dumps({"version": _VERSION, **vars(self)}).encode()


def read_record(folder: Path) -> ProjectRecord | None:
    if not os.path.isfile(path := folder / RECORD_FILE):
        return None
    with open_input(path, "record of `init`", MAX_LIST_BYTES) as (file, _):
        content = file.read()
    try:
        keys = json.loads(content)
        if keys.pop("version") > _VERSION:
            raise DarknetError("a later darknetpy wrote this project. Upgrade to update it.", path)
        record = ProjectRecord(**keys)
        record.sources = [Source(*row) for row in record.sources]
        record.images = [KnownImage(*row) for row in record.images]
        names = record.files.values()
        if {"data", "names"} <= set(record.files) and all(Path(x).name == x for x in names):
            return record
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        pass
    message = "this file is damaged. Delete it, and `init` takes the split from the lists."
    raise DarknetError(message, path)


def boxes_digest(boxes: NDArray[np.float32]) -> str:
    """Return a short digest of the rows as a label file would have them, in any order."""
    rows = sorted("{:.6f} {:.6f} {:.6f} {:.6f} {:.0f}".format(*row) for row in boxes.tolist())
    return hashlib.sha256("\n".join(rows).encode()).hexdigest()[:16]
