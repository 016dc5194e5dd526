"""`host.resize_image` as a torch op, for a GPU."""

from __future__ import annotations

import torch
from torch import Tensor

from darknetpy.ops.host import resize_reference
from darknetpy.ops.runtime.registry import Op


def _reference(image: Tensor, height: int, width: int, place: list[int]) -> Tensor:
    resized = resize_reference(image.cpu().numpy(), height, width, place)
    return torch.from_numpy(resized).to(image.device)


resize_image = Op(
    "resize_image(Tensor image, int height, int width, int[] place) -> Tensor",
    lambda image, height, width, _: image.new_empty(
        (height, width, image.shape[2]), dtype=torch.float32
    ),
    _reference,
)
