"""What a layer may know about the pass that it is part of."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple, Protocol

if TYPE_CHECKING:
    from torch import Tensor

    from darknetpy.ops.batch_norm import SharedBatch

    class Share(SharedBatch, Protocol):
        @property
        def first(self) -> int:
            """The position in the mini-batch of this process's first image."""


class Context(NamedTuple):
    input_size: tuple[int, int] = (0, 0)  # the network's width and height in this pass
    iteration: int = 0  # the iterations completed
    seen: int = 0  # the images consumed, this mini-batch included
    shared: Share | None = None  # set when replicas split the mini-batch
    hier_thresh: float = 0.5  # how sure a class in a tree must be to stand for its ancestors

    def uniform(self, x: Tensor, shape: tuple[int, ...]) -> Tensor:
        """Random numbers of `shape` for each image of `x`, however the mini-batch is split."""
        import torch

        images, first = (self.shared.images, self.shared.first) if self.shared else (len(x), 0)
        return torch.rand((images, *shape), device=x.device)[first : first + len(x)]
