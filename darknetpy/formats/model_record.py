"""NAME.weights.json: how a weights file was trained, tied to that file by its hash."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, NamedTuple

from darknetpy import system
from darknetpy.errors import DarknetError
from darknetpy.formats.atomic import atomic_write
from darknetpy.formats.files import StrPath
from darknetpy.formats.text import read_lines

VERSION = 1
_SMALLEST_TILE_SCALE, _LARGEST_TILE_SCALE = 1 / 1024, 16


class Override(NamedTuple):
    """A key that `-set` replaced."""

    value: str
    in_cfg: str | None  # what the cfg file had, if it had the key


@dataclass(frozen=True)
class ModelRecord:
    cfg: str  # the cfg's text, with the overrides in it
    overrides: Mapping[str, Override] = field(default_factory=dict)
    names: tuple[str, ...] | None = None
    best_thresh: float | None = None  # the threshold of the highest F1, once scored
    tile_scales: tuple[float, ...] = ()  # network pixels per picture pixel, if trained on tiles


def record_path(weights: StrPath) -> Path:
    return Path(f"{os.fspath(weights)}.json")


def _pending_path(weights: StrPath) -> Path:
    return Path(f"{record_path(weights)}.new")


def sha256_of(chunks: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()


def chunks_of(file: IO[bytes]) -> Iterator[bytes]:
    while chunk := file.read(1 << 20):
        yield chunk


def file_sha256(path: StrPath) -> str:
    try:
        with open(path, "rb") as file:
            return sha256_of(chunks_of(file))
    except OSError as error:
        raise DarknetError(f"cannot read the file: {error.strerror}.", path) from error


def record_bytes(record: ModelRecord, weights_sha256: str) -> bytes:
    content = {
        "version": VERSION,
        "weights_sha256": weights_sha256,
        "names": record.names,
        "best_thresh": record.best_thresh,
        "tile_scales": record.tile_scales,
        "overrides": {key: override._asdict() for key, override in record.overrides.items()},
        "cfg": record.cfg,
    }
    return f"{json.dumps(content, indent=1, allow_nan=False)}\n".encode()


def write_record(weights: StrPath, record: ModelRecord) -> None:
    """Write the record of a weights file that is on disk."""
    with atomic_write(record_path(weights)) as file:
        file.write(record_bytes(record, file_sha256(weights)))


@contextmanager
def recording(weights: StrPath, chunks: Iterable[bytes], record: ModelRecord) -> Iterator[None]:
    """Write the record of the weights that the block writes, whose bytes are `chunks`.

    It waits under another name meanwhile, so a kill leaves old or new weights with their own.
    """
    pending, digest = _pending_path(weights), sha256_of(chunks)
    with atomic_write(pending) as file:
        file.write(record_bytes(record, digest))
    try:
        yield
    except DarknetError:
        with suppress(DarknetError, OSError):
            if not os.path.isfile(weights) or file_sha256(weights) != digest:
                pending.unlink()
        raise
    try:
        system.replace(pending, record_path(weights))
    except OSError as error:
        raise DarknetError(f"cannot write the file: {error.strerror}.", pending) from error


def read_record(weights: StrPath) -> ModelRecord | None:
    """Return the record whose hash is this file's, or None.

    The folder's other records are tried too, since users copy `_best.weights` to a better name.
    """
    if not os.path.isfile(weights):
        return None
    own = [path for path in (record_path(weights), _pending_path(weights)) if path.is_file()]
    others = sorted(set(Path(weights).parent.glob("*.weights.json")) - set(own))
    digest = file_sha256(weights) if own or others else None
    for path in own + others:
        with suppress(*([] if path in own else [DarknetError])):
            record, its_digest = parse_record("\n".join(read_lines(path, "model record")), path)
            if its_digest == digest:
                return record
    return None


def parse_record(text: str, path: StrPath) -> tuple[ModelRecord, str]:
    """Return a record and the hash of its weights."""
    try:
        content = json.loads(text)
        if (version := content["version"]) > VERSION:
            raise DarknetError(
                f"this record has version {version}, and this darknetpy reads up to {VERSION}. "
                "Upgrade it.",
                path,
            )
        names, thresh = content["names"], content["best_thresh"]
        record = ModelRecord(
            content["cfg"],
            {key: Override(**override) for key, override in content["overrides"].items()},
            None if names is None else tuple(names),
            None if thresh is None else float(thresh),
            tuple(map(float, content["tile_scales"])),
        )
        _check(record)
        return record, content["weights_sha256"]
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RuntimeError) as why:
        raise DarknetError(
            "the weights' record is damaged. Copy it again, or delete it and name the cfg.",
            path,
            getattr(why, "lineno", None),
        ) from None


def _check(record: ModelRecord) -> None:
    texts = [record.cfg, *(record.names or ())]
    for override in record.overrides.values():
        texts += override.value, override.in_cfg or ""
    if not (
        all(isinstance(text, str) for text in texts)
        and 0 <= (record.best_thresh or 0) <= 1
        and all(_SMALLEST_TILE_SCALE <= s <= _LARGEST_TILE_SCALE for s in record.tile_scales)
    ):
        raise ValueError
