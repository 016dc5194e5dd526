"""The file beside a checkpoint, with what a .weights file has no room for.

It is a NumPy .npz archive without pickles: `record` holds JSON, and `<replica>.<name>` the
optimiser's buffers, each laid out like the body of the .weights file.
"""

from __future__ import annotations

import json
import logging
import os
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darknetpy import system
from darknetpy.errors import DarknetError
from darknetpy.formats.atomic import atomic_write
from darknetpy.formats.model_record import file_sha256, sha256_of

logger = logging.getLogger(__name__)

VERSION = 3
_HEADER_BYTES = 20  # of the .weights files that we write
_DAMAGE = OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile

Buffers = Mapping[str, NDArray[np.float32]]


@dataclass
class Record:
    """A run's settings and history, which a resumed run takes over."""

    seed: int
    devices: int = 1
    subdivisions: int = 1
    average_loss: float | None = None
    best_score: float | None = None
    scored_up_to: int = 0  # the iteration
    losses: list[list[float]] = field(default_factory=list)  # iteration, average loss, rate
    scores: list[list[Any]] = field(default_factory=list)  # iteration, score, loss or None
    # Since version 2:
    batch: int | None = None
    recipe: str = "darknet"
    trained_layers: int = 0  # how many the run's start weights filled
    into_round: int = 0  # steps since the last average; if any, each replica has `weights`
    job: str | None = None  # a scheduler's name for the job that saved this
    # Since version 3:
    loss: str = "darknet"  # or "aligned", the fast recipe's
    tile_scales: list[float] = field(default_factory=list)
    steps_ahead: list[int] = field(default_factory=list)  # of `into_round`, for each replica
    cfg_max_batches: int | None = None  # to notice an edit, which overrules the next two
    epochs: float | None = None
    time_limit: float | None = None  # in seconds
    seconds_spent: float = 0.0  # of that limit
    max_batches: int = 0  # the end that `epochs` or `time_limit` gave
    data_sha256: dict[str, str] = field(default_factory=dict)  # of each list, with its labels


def state_path(weights: Path) -> Path:
    return weights.with_name(f"{weights.name}.state")


def _pending_path(weights: Path) -> Path:
    return weights.with_name(f"{weights.name}.state.new")


def write_checkpoint(
    path: Path, chunks: Sequence[bytes], record: Record, buffers: Sequence[Buffers]
) -> None:
    """Write a .weights file and its state. However this is cut short, a matching pair remains.

    The new state waits under another name until the new weights are in place.
    """
    header = {"version": VERSION, "weights_sha256": sha256_of(chunks), **asdict(record)}
    arrays: dict[str, Any] = {"record": np.frombuffer(json.dumps(header).encode(), np.uint8)}
    for replica, own in enumerate(buffers):
        arrays.update({f"{replica}.{name}": values for name, values in own.items()})

    pending = _pending_path(path)
    with atomic_write(pending) as file:
        np.savez(file, **arrays)
    try:
        with atomic_write(path) as file:
            file.writelines(chunks)
    except DarknetError:
        pending.unlink(missing_ok=True)
        raise
    try:
        system.replace(pending, state_path(path))
    except OSError as error:
        raise DarknetError(f"cannot be written: {error.strerror}", state_path(path)) from error


def read_state(weights: Path) -> tuple[Record, list[Buffers]] | None:
    """The state that was saved with exactly these weights, if there is one."""
    candidates = [path for path in (_pending_path(weights), state_path(weights)) if path.is_file()]
    if not candidates or not weights.is_file():
        return None
    digest, mismatched = file_sha256(weights), False
    for path in candidates:
        try:
            state = _read_if_tied(path, digest, weights.stat().st_size)
        except _DAMAGE:
            logger.warning("%s is damaged, and is ignored.", path)
            continue
        if state:
            with suppress(OSError):  # finish the save that was cut short, if we may
                os.replace(path, state_path(weights))
            return state
        mismatched = True
    if mismatched:
        logger.warning(
            "%s is not the file that its state was saved with: its hash differs. Unless you "
            "replaced it, it may be damaged; then use an earlier checkpoint.",
            weights,
        )
    return None


def read_record(weights: Path) -> Record | None:
    """Return the record beside these weights, without checking that it was saved with them."""
    with suppress(*_DAMAGE), np.load(state_path(weights), allow_pickle=False) as archive:
        header = json.loads(archive["record"].tobytes())
        return Record(
            **{one.name: header[one.name] for one in fields(Record) if one.name in header}
        )
    return None


def _read_if_tied(path: Path, digest: str, size: int) -> tuple[Record, list[Buffers]] | None:
    with np.load(path, allow_pickle=False) as archive:
        header = json.loads(archive["record"].tobytes())
        if (version := header.pop("version")) > VERSION:
            raise DarknetError(
                f"this state has version {version}, and this darknetpy reads up to {VERSION}: "
                "upgrade it, or move the file away to resume from the weights alone",
                path,
            )
        if header.pop("weights_sha256") != digest:
            return None
        buffers: dict[int, dict[str, NDArray[np.float32]]] = {}
        for key in set(archive.files) - {"record"}:
            replica, name = key.split(".")
            values = archive[key]
            if values.dtype != np.float32 or values.shape != ((size - _HEADER_BYTES) // 4,):
                raise ValueError(key)
            buffers.setdefault(int(replica), {})[name] = values
    return Record(**header), [buffers[replica] for replica in range(len(buffers))]
