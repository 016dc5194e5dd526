"""Which images of a step each replica takes. Each loads its own, so no target is ever split."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from darknetpy.layers.net import Net


class Part(NamedTuple):
    """A replica's images of one mini-batch."""

    mini_batch: int  # its number among those of all replicas in the step
    first: int
    images: int


@dataclass(frozen=True)
class BatchSplit:
    net: Net
    rank: int = 0
    replicas: int = 1
    batches_per_step: int = 1  # the cfg batches that the replicas share in a step

    @property
    def mini_batches(self) -> int:
        return self.batches_per_step * self.net.subdivisions

    @property
    def splits_mini_batches(self) -> bool:
        """Whether replicas share each mini-batch. Whole ones need no exchange, and come first."""
        return self.mini_batches % self.replicas != 0 and self.net.mini_batch >= self.replicas

    def parts(self) -> list[Part]:
        size, replicas = self.net.mini_batch, self.replicas
        if not self.splits_mini_batches:
            start, stop = (self.mini_batches * r // replicas for r in (self.rank, self.rank + 1))
            return [Part(number, 0, size) for number in range(start, stop)]
        parts = []
        for number in range(self.mini_batches):
            # The images left over go round the replicas, to keep their work even.
            each, extra = divmod(size, replicas)
            counts = [each + ((r - number * extra) % replicas < extra) for r in range(replicas)]
            parts.append(Part(number, sum(counts[: self.rank]), counts[self.rank]))
        return parts

    def indices(self, seen: int) -> list[int]:
        """This replica's samples in the step that starts at `seen`."""
        return [
            seen + part.mini_batch * self.net.mini_batch + part.first + offset
            for part in self.parts()
            for offset in range(part.images)
        ]
