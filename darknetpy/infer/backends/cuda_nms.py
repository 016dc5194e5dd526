"""NMS on a GPU, whose survivors reach the host in one copy of a size that is known beforehand."""

from __future__ import annotations

from functools import partial

import torch
from torch import Tensor

from darknetpy.infer.backends.stages import Call, Stage
from darknetpy.infer.graph import BOXES, Nms
from darknetpy.ops.nms import nms

PACKED_BOXES = 256  # for each image; more than that take a second trip to the GPU

_KEPT, _PACKED = BOXES - 1, BOXES - 2  # values that pass between the two stages


def nms_stages(node: Nms) -> list[Stage]:
    """A stage that a CUDA graph can hold, and one that brings its result to the host."""
    return [
        Stage(node.sources, (_KEPT, _PACKED), partial(_nms_and_pack, node.layer.nms_exponent)),
        Stage((*node.sources, _KEPT, _PACKED), (node.result,), _download, replayable=False),
    ]


def _nms_and_pack(exponent: float, call: Call, rows: Tensor) -> list[Tensor]:
    kept = nms(rows.contiguous(), call.nms, exponent) if call.nms else rows[..., 5:]
    return [kept, _pack(rows, kept, PACKED_BOXES * len(rows))]


def _download(call: Call, rows: Tensor, kept: Tensor, packed: Tensor) -> list[Tensor]:
    # The GPU writes to pinned memory directly.
    table = torch.empty(packed.shape, dtype=packed.dtype, pin_memory=packed.is_cuda).copy_(packed)
    if (count := int(table[0, 0])) > len(table):
        count = int((kept.amax(-1) > 0).sum())  # which a float in the table may have rounded
        table = _pack(rows, kept, max(count, 1)).cpu()
    return [table[:count, 1:]]


def _pack(rows: Tensor, kept: Tensor, capacity: int) -> Tensor:
    """A table of the first `capacity` rows that kept a score, made with no help from the host.

    Its first column is the count of all such rows, and the others are those of BOXES. Past that
    count it holds filler.
    """
    ranks = (kept.amax(-1) > 0).flatten().cumsum(0)
    wanted = torch.arange(1, capacity + 1, device=rows.device)
    places = torch.searchsorted(ranks, wanted).clamp_(max=len(ranks) - 1)
    header = torch.stack([ranks[-1].expand(capacity), places // rows.shape[1]], 1)
    return torch.cat([header.to(rows.dtype), *(x.flatten(0, 1)[places] for x in (rows, kept))], 1)
