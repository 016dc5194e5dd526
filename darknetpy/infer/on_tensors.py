"""The work around a forward pass on tensors: for a GPU, and for heads with no NumPy kernel.

on_arrays.py describes the methods.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from darknetpy.infer.backends.plain_torch import block_of
from darknetpy.infer.graph import opaque
from darknetpy.layers.context import Context
from darknetpy.layers.head import Head
from darknetpy.machine import compute_threads
from darknetpy.model.model import Model
from darknetpy.ops import host
from darknetpy.ops.cuda.graph import CudaGraphRunner
from darknetpy.ops.heads.dispatch import head_decode
from darknetpy.ops.host import Floats
from darknetpy.ops.nms import nms
from darknetpy.ops.resize import resize_image

_PACKED_BOXES = 256  # for each image; more than that take a second trip to the GPU


class TensorOps:
    def __init__(self, model: Model) -> None:
        self.device, self._heads = torch.device(str(model.device)), model.spec.heads
        self._blocks = {
            head.index: block_of(opaque(model, head), self.device) for head in self._heads
        }
        self.graph_runner = CudaGraphRunner("Detection", self.device)

    def to_device(self, array: NDArray[Any]) -> Any:
        return torch.from_numpy(np.require(array, requirements=["C", "W"])).to(self.device)

    def to_host(self, values: Any) -> NDArray[Any]:
        return values.cpu().numpy()

    def resize(self, image: NDArray[np.uint8], height: int, width: int, place: list[int]) -> Any:
        return resize_image(self.to_device(image), height, width, place)

    def batch(self, pixels: Sequence[Any]) -> Any:
        stacked = pixels[0][None] if len(pixels) == 1 else torch.stack(list(pixels))
        return stacked.permute(0, 3, 1, 2)

    def decode(self, context: Context, outputs: list[Any], frames: Any, threshold: float) -> Any:
        rows = [
            head.decode(self._blocks[head.index], context, x, frames, threshold)
            for head, x in zip(self._heads, outputs, strict=True)
        ]
        return rows[0] if len(rows) == 1 else torch.cat(rows, 1)

    def statistics(self, context: Context, outputs: list[Any], truths: Floats) -> Floats:
        wanted = self.to_device(truths)
        sums = [
            head.loss(self._blocks[head.index], context, x, wanted)[1]
            for head, x in zip(self._heads, outputs, strict=True)
        ]
        return self.to_host(torch.stack(sums))

    def head_output(self, context: Context, head: Head, x: Any) -> Floats:
        return self.to_host(self._blocks[head.index](x, context=context).float())

    def nms(self, rows: Any, limit: float, exponent: float) -> Any:
        if rows.is_cuda and not nms.is_native(self.device):
            # The reference would wait for the GPU several times for each class of each image.
            kept = host.nms(self.to_host(rows), limit, exponent, compute_threads())
            return self.to_device(kept)
        return nms(rows.contiguous(), limit, exponent)

    def survivors(
        self, rows: Any, kept: Any, packed: Any = None
    ) -> tuple[NDArray[np.intp], Floats, Floats]:
        """Bring the rows that kept a score to the host.

        `packed` is the table of them that `replay` made. If they overflowed it, it is made again.
        """
        table = None if packed is None else self._download(packed)
        if table is None or table[0, 0] > len(table):
            count = int((kept.amax(-1) > 0).sum())
            table = self.to_host(_pack(rows, kept, max(count, 1)))
        else:
            count = int(table[0, 0])
        _, images, before, after = np.split(table[:count], [1, 2, 2 + rows.shape[2]], 1)
        return images[:, 0].astype(np.intp), before, after

    def replay(self, key: Hashable, work: Callable[..., list[Any]], *inputs: Any) -> list[Any]:
        """`work` gives the rows and their kept scores. The survivors are added, packed."""

        def packing(*inputs: Any) -> list[Any]:
            rows, kept = work(*inputs)
            return [rows, kept, _pack(rows, kept, _PACKED_BOXES * len(rows))]

        if not all(op.is_native(self.device) for op in (nms, head_decode)):
            return packing(*inputs)  # the references cannot be replayed
        return self.graph_runner(key, packing, *inputs)

    def _download(self, packed: Any) -> Floats:
        """Copy a table to the host, through pinned memory that the GPU writes to directly."""
        table = torch.empty(packed.shape, dtype=packed.dtype, pin_memory=packed.is_cuda)
        return table.copy_(packed).numpy()


def _pack(rows: Any, kept: Any, capacity: int) -> Any:
    """A table of the first `capacity` rows that kept a score, made with no help from the host.

    Its columns are the count of all such rows, the image's number, the row and the scores kept.
    Past that count it holds filler.
    """
    ranks = (kept.amax(-1) > 0).flatten().cumsum(0)
    wanted = torch.arange(1, capacity + 1, device=rows.device)
    places = torch.searchsorted(ranks, wanted).clamp_(max=len(ranks) - 1)
    header = torch.stack([ranks[-1].expand(capacity), places // rows.shape[1]], 1)
    return torch.cat([header.to(rows.dtype), *(x.flatten(0, 1)[places] for x in (rows, kept))], 1)
