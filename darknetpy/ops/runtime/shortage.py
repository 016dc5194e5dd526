"""Tells a shortage of memory, from which callers may recover, from other faults."""

from __future__ import annotations

import re

from darknetpy.errors import DarknetError

_OUT_OF_MEMORY = re.compile(
    "out of memory|can't allocate memory|not enough memory|bad_alloc|ALLOC_FAILED"
    "|Insufficient memory|can't start new thread"
    "|unable to find an engine"  # cuDNN, when no algorithm's workspace fits
    "|could not create a primitive(?! descriptor)"  # oneDNN; a descriptor fails for its shapes
)


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether memory ran out, which torch, oneDNN, cuDNN and OpenCV say only in words."""
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":  # torch's
        return True
    return not isinstance(error, DarknetError) and bool(_OUT_OF_MEMORY.search(str(error)))
