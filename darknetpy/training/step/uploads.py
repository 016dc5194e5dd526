"""Copies each pinned batch to the GPU on a side stream, while the batch before it trains."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import closing

import torch
from torch import Tensor

from darknetpy.data.stream import Batch


class Uploader:
    """Has room for two batches, and takes turns between them. On a CPU it copies nothing.

    The room lasts, since a batch that was allocated afresh would land inside memory that the
    activations have just left, and keep them from using it whole again.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._buffers: list[dict[int, Tensor]] = [{}, {}]  # by the tensor's place in a Batch

    def reserve(self, largest: Batch) -> Batch:
        """Make room for batches up to this size, for the memory trial. Return it on the device."""
        if self.device.type != "cuda":
            return largest
        self._next_places(largest)
        pairs = zip(self._next_places(largest), largest, strict=True)
        return Batch(*(place.copy_(tensor) for place, tensor in pairs))

    def ahead(self, batches: Generator[Batch, None, None]) -> Generator[Batch, None, None]:
        """Yield the batches on the device. Each is overwritten once the next is asked for."""
        return self._upload(batches) if self.device.type == "cuda" else batches

    def _upload(self, batches: Generator[Batch, None, None]) -> Generator[Batch, None, None]:
        main, side = torch.cuda.current_stream(self.device), torch.cuda.Stream(self.device)

        def start(batch: Batch) -> Batch:
            places = self._next_places(batch)
            side.wait_stream(main)  # which may still be reading the batch before the last there
            with torch.cuda.stream(side):
                for place, tensor in zip(places, batch, strict=True):
                    place.copy_(tensor, non_blocking=True)
            return places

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

    def _next_places(self, batch: Batch) -> Batch:
        """Return tensors like the batch's, in the buffers whose turn it is."""
        self._buffers.reverse()
        buffers, places = self._buffers[0], []
        for index, tensor in enumerate(batch):
            if index not in buffers or len(buffers[index]) < tensor.numel():
                buffers.pop(index, None)
                buffers[index] = torch.empty(tensor.numel(), dtype=tensor.dtype, device=self.device)
            places.append(buffers[index][: tensor.numel()].view(tensor.shape))
        return Batch(*places)
