"""The reference of csrc/cpu/match.h."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from darknetpy.ops.runtime.native import HostKernel


@HostKernel
def match_truths(
    detections: NDArray[np.float32], truths: NDArray[np.float32], limit: float
) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
    """Each detection's best truth of its class above `limit`: index and IoU, else -1 and 0.

    Both arguments have rows of x, y, w, h, class.
    """
    import torch

    from darknetpy.ops.heads.boxes import BoxPair

    found, wanted = torch.tensor(detections)[:, None], torch.tensor(truths)
    overlaps = BoxPair(found[..., :4], wanted[:, :4]).iou
    overlaps = torch.where((found[..., 4] == wanted[:, 4]) & (overlaps > limit), overlaps, 0)
    best, column = torch.nn.functional.pad(overlaps, (1, 0)).max(1)  # column 0 stands for none
    return (column - 1).int().numpy(), best.numpy()
