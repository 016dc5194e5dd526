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
from darknetpy.model.model import Model
from darknetpy.ops.cuda.graph import Replayer
from darknetpy.ops.host import Floats
from darknetpy.ops.resize import resize_image
from darknetpy.ops.runtime import native
from darknetpy.ops.suppress import suppress


class TensorOps:
    def __init__(self, model: Model) -> None:
        self.device, self._heads = torch.device(str(model.device)), model.spec.heads
        self._blocks = {
            head.index: block_of(opaque(model, head), self.device) for head in self._heads
        }
        self.replayer = Replayer("Detection", self.device)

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

    def suppress(self, rows: Any, limit: float, exponent: float) -> Any:
        return suppress(rows.contiguous(), limit, exponent)

    def survivors(self, rows: Any, kept: Any) -> tuple[NDArray[np.intp], Floats, Floats]:
        where = (kept.amax(-1) > 0).nonzero(as_tuple=True)
        return self.to_host(where[0]), self.to_host(rows[where]), self.to_host(kept[where])

    def replay(self, key: Hashable, work: Callable[..., list[Any]], *inputs: Any) -> list[Any]:
        if not native.runs(suppress.name, self.device):  # its twin cannot be replayed
            return work(*inputs)
        return self.replayer(key, work, *inputs)
