"""Copies each pinned batch to the GPU on a side stream, while the batch before it trains."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import closing

import torch

from darknetpy.data.stream import Batch


def upload_ahead(
    batches: Generator[Batch, None, None], device: torch.device
) -> Generator[Batch, None, None]:
    main, side = torch.cuda.current_stream(device), torch.cuda.Stream(device)

    def start(batch: Batch) -> Batch:
        # The memory is the main stream's, so its earlier users there must finish first.
        copies = Batch(*(torch.empty_like(tensor, device=device) for tensor in batch))
        side.wait_stream(main)
        with torch.cuda.stream(side):
            for copy, tensor in zip(copies, batch, strict=True):
                copy.copy_(tensor, non_blocking=True)
        return copies

    with closing(batches):
        try:
            uploads = map(start, batches)
            ahead = next(uploads, None)
            while ahead is not None:
                main.wait_stream(side)
                ready, ahead = ahead, next(uploads, None)
                yield ready
        finally:
            main.wait_stream(side)
