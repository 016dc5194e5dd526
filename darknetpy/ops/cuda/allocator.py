"""Sets how torch's allocator reuses large blocks in training, unless the user has set it up.

By default a small tensor may take part of a large cached block, which then can be neither freed
nor reused whole. So a second pass needs up to a quarter more memory than the first.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_WHOLE_BLOCKS = "max_split_size_mb:128"
_USERS_SETTINGS = "PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_HIP_ALLOC_CONF"

_in_force = False


def keep_large_blocks_whole() -> None:
    """From now on, in this process, a large block serves only a tensor of about its size."""
    global _in_force
    if not any(map(os.environ.get, _USERS_SETTINGS)):
        torch._C._accelerator_setAllocatorSettings(_WHOLE_BLOCKS)
        _in_force = True


@contextmanager
def splitting_large_blocks() -> Iterator[None]:
    """Let the block's tensors take parts of larger ones' memory, as torch's default does.

    A capture needs that. Smaller graphs then share a larger one's blocks, and when memory is short
    the allocator does not free whole blocks, which the graph may already use.
    """
    if not _in_force:
        yield
        return
    torch._C._accelerator_setAllocatorSettings("")
    try:
        yield
    finally:
        torch._C._accelerator_setAllocatorSettings(_WHOLE_BLOCKS)
