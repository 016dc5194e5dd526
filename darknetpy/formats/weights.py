"""The .weights file: a header, then every layer's float32 values with no names or shapes."""

from __future__ import annotations

import io
import os
import re
import struct
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import IO, cast

import numpy as np
from numpy.typing import NDArray

from darknetpy.errors import DarknetError
from darknetpy.formats.atomic import atomic_write
from darknetpy.formats.files import StrPath, open_input, refuse_foreign, refuse_other_text
from darknetpy.formats.limits import MAX_PARAMETERS

_VERSION = (0, 2, 5)
_SHORT_HEADER = struct.Struct("<3iI")
_LONG_HEADER = struct.Struct("<3iQ")
_SCAN_BLOCK = 1 << 20
MAX_WEIGHTS_BYTES = _LONG_HEADER.size + 4 * MAX_PARAMETERS


@dataclass(frozen=True)
class Weights:
    version: tuple[int, int, int]
    seen: int
    values: NDArray[np.float32]
    path: Path

    @property
    def transposed(self) -> bool:
        """Whether connected layers are stored [in][out], as in the oldest files."""
        return max(self.version[:2]) > 1000


def looks_like_weights(path: StrPath) -> bool:
    """Return whether the name or the first bytes are those of a weights file."""
    if re.search(r"\.(weights|conv\.[0-9]+)$", os.fspath(path), re.IGNORECASE):
        return True
    if os.path.isfile(path):
        with suppress(OSError), open(path, "rb") as file:
            return re.match(rb"\0{4}[\0-\2]\0{3}", file.read(8)) is not None
    return False


def read_weights(path: StrPath) -> Weights:
    with open_input(path, "weights file", MAX_WEIGHTS_BYTES) as (file, size):
        return parse_weights(file, size, path)


def parse_weights(file: IO[bytes], size: int, path: StrPath) -> Weights:
    """Read an open file of `size` bytes."""
    head = file.read(1024)
    header = _header_of(head, path)
    major, minor, revision, seen = header.unpack_from(head)
    count, odd_bytes = divmod(size - header.size, 4)
    file.seek(header.size)
    try:
        values = np.empty(count, "<f4")
        is_whole = cast(io.BufferedIOBase, file).readinto(values.data) == values.nbytes
    except MemoryError:
        raise DarknetError(f"its {size:,} bytes do not fit in memory.", path) from None
    if odd_bytes or not is_whole:
        raise DarknetError(
            f"the file is truncated or damaged: its {size:,} bytes end in the middle of a "
            "value. Download or copy it again, in binary mode.",
            path,
        )
    if bad := _count_not_finite(values):
        raise DarknetError(
            f"{bad:,} of its {count:,} values are not finite (NaN or infinity): the training had "
            "diverged, or the file is damaged. Use an earlier checkpoint.",
            path,
        )
    return Weights((major, minor, revision), seen, values, Path(path))


def read_seen(path: StrPath) -> int:
    """Return the image count in the header, or 0 if the file has none."""
    with suppress(OSError, DarknetError), open(path, "rb") as file:
        head = file.read(1024)
        return int(_header_of(head, path).unpack_from(head)[3])
    return 0


def _header_of(head: bytes, path: StrPath) -> struct.Struct:
    refuse_foreign(head, path, "weights file")
    if not head:
        raise DarknetError("the weights file is empty. Download or copy it again.", path)
    if re.fullmatch(rb"[^\0-\x08\x0e-\x1f]+", head):
        refuse_other_text(head.decode(errors="replace").splitlines(), path, "weights file")
        raise DarknetError(
            "this is text, not a weights file. Check the order of the arguments, or download it "
            "again.",
            path,
        )
    version = struct.unpack_from("<3i", head.ljust(12, b"\0"))
    numbered = all(0 <= part <= 2000 for part in version)
    # Before there were versions, the header held the rate, the momentum and the decay.
    ancient = all(
        x == 0 or 1e-9 < x < 1 for x in struct.unpack("<3f", struct.pack("<3i", *version))
    )
    if not numbered and not ancient:
        raise DarknetError(
            "this is not a Darknet weights file: its header holds no version number. Files of "
            "other frameworks (.pt, .onnx, .h5) must be converted first.",
            path,
        )
    header = _LONG_HEADER if numbered and version[0] * 10 + version[1] >= 2 else _SHORT_HEADER
    if len(head) < header.size:
        raise DarknetError("the file is truncated within its header. Download it again.", path)
    return header


def _count_not_finite(values: NDArray[np.float32]) -> int:
    blocks = (values[start : start + _SCAN_BLOCK] for start in range(0, values.size, _SCAN_BLOCK))
    return sum(block.size - int(np.count_nonzero(np.isfinite(block))) for block in blocks)


def count_layers(
    weights: Weights,
    layer_sizes: Sequence[int],
    cfg_path: StrPath,
    partial: bool,
    advice: Callable[[], str | None] = lambda: None,
) -> int:
    """How many layers the file fills, given each layer's count of stored values.

    With `partial` the file may be a backbone, which ends where a layer ends. `advice` may know
    what a file of another length fits.
    """
    ends = list(accumulate(layer_sizes))
    have, need = weights.values.size, ends[-1] if ends else 0
    if have == need:
        return len(ends)
    sizes = f"it has {have:,} values, and {cfg_path} needs {need:,}"
    other_cfg = "Use the cfg that it was trained with (same layers, classes and channels)."
    last = bisect_left(ends, have)
    if have > need:
        message = f"the file is too long for this cfg: {sizes}. {advice() or other_cfg}"
    elif have == 0:
        message = f"the file is truncated after its header: {sizes}. Download it again."
    elif ends[last] != have:
        guess = f"It ends inside layer {last}, so it is truncated or of another network."
        message = f"the file is too short for this cfg: {sizes}. "
        message += advice() or f"{guess} {other_cfg}"
    elif partial:
        return last + 1
    else:
        message = (
            f"the file ends after layer {last} of {len(ends)}: {sizes}. Such a backbone can only "
            "start a training; use fully trained weights here."
        )
    raise DarknetError(message, weights.path)


def weights_chunks(seen: int, arrays: Iterable[np.ndarray]) -> Iterator[bytes]:
    """The bytes of a version 0.2.5 file, piece by piece."""
    yield _LONG_HEADER.pack(*_VERSION, seen)
    for array in arrays:
        yield np.asarray(array, "<f4").tobytes()


def write_weights(path: StrPath, seen: int, arrays: Iterable[np.ndarray]) -> None:
    """Write a version 0.2.5 file atomically. Values that are not finite never replace a file."""

    def finite(array: np.ndarray) -> np.ndarray:
        if not np.isfinite(array).all():
            raise DarknetError("not written, because some weights are NaN or infinite.", path)
        return array

    with atomic_write(path) as file:
        file.writelines(weights_chunks(seen, map(finite, arrays)))
