"""The processes of a run, and all that passes between them. Nothing is pickled."""

from __future__ import annotations

import io
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar, cast

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import NDArray
from torch import Tensor

from darknetpy.training.parallel import nccl
from darknetpy.training.parallel.ranks import RankInfo
from darknetpy.training.parallel.rendezvous import JOIN_TIMEOUT, meet

Arrays = Mapping[str, NDArray[Any]]
Message = TypeVar("Message")

# Builds and data checks may take any time; hangs are the launcher's watchdog's to end.
_NO_TIMEOUT = timedelta(days=20)
_FRAME_BYTES, _LENGTH_BYTES = 1024, 8


class PeerLost(Exception):
    """Another replica went away. Its own failure is the cause to report."""


class Replicas:
    def __init__(self, rank_info: RankInfo) -> None:
        self.rank, self.count = rank_info.rank, rank_info.count
        self.local_count = rank_info.local_count
        self.leads = rank_info.rank == 0
        self.backend = "Gloo"
        self.on_this_card = 1  # how many replicas share this one's GPU
        self._gpu_group: dist.ProcessGroup | None = None
        if self.count == 1:
            return
        with _talking():
            store = meet(rank_info)
            dist.init_process_group(
                "gloo",
                store=store,
                rank=rank_info.rank,
                world_size=rank_info.count,
                timeout=JOIN_TIMEOUT,
            )
            group = dist.new_group(backend="gloo", timeout=_NO_TIMEOUT)
        self._group = cast(dist.ProcessGroup, group)  # every rank is a member

    def connect_devices(self, device: torch.device) -> None:
        """Let tensors on GPUs travel by NCCL, if each replica has its own card and NCCL works."""
        card = str(torch.cuda.get_device_properties(device).uuid) if device.type == "cuda" else ""
        cards = self.all_gather(card)
        self.on_this_card = cards.count(card) if card else 1
        if self.count == 1 or not all(cards) or len(set(cards)) < self.count:
            return
        if not self.any(not dist.is_nccl_available()):
            with _talking():
                self._gpu_group = nccl.open_group(device, _NO_TIMEOUT, self.all_gather)
            self.backend = "Gloo" if self._gpu_group is None else "NCCL"

    def all_reduce(self, tensor: Tensor) -> Tensor:
        """Replace a contiguous tensor by its sum over the replicas."""
        if self.count > 1:
            self._collective(dist.all_reduce, tensor)
        return tensor

    def average(self, tensor: Tensor) -> None:
        if self.count > 1:
            self.all_reduce(tensor).div_(self.count)

    def broadcast(self, tensor: Tensor) -> None:
        if self.count > 1:
            self._collective(dist.broadcast, tensor, src=0)

    def any(self, flag: bool) -> bool:
        """Return, on every replica, whether the flag is set on any."""
        return bool(self.all_reduce(torch.tensor([int(flag)])))

    def barrier(self) -> None:
        """Wait until every replica has come here."""
        self.any(False)

    def all_gather(self, message: Message) -> list[Message]:
        """Return every replica's message on every replica, as JSON gives it back.

        That takes one collective, or two if any message is longer than a frame of 1 KiB.
        """
        text = json.dumps(message).encode()
        framed = len(text).to_bytes(_LENGTH_BYTES, "little") + text
        frames = self._all_gather_bytes(framed, _FRAME_BYTES)
        ends = [_LENGTH_BYTES + int.from_bytes(frame[:_LENGTH_BYTES], "little") for frame in frames]
        if max(ends) > _FRAME_BYTES:
            frames = self._all_gather_bytes(framed, max(ends))
        pairs = zip(frames, ends, strict=True)
        return [json.loads(frame[_LENGTH_BYTES:end]) for frame, end in pairs]

    def gather(self, arrays: Arrays) -> list[Arrays]:
        """Return every replica's arrays on rank 0, and an empty list elsewhere."""
        if not self.leads:
            self._send(arrays, 0)
            return []
        return [arrays, *map(self._receive, range(1, self.count))]

    def scatter(self, shares: Sequence[Arrays]) -> Arrays:
        """This replica's entry of the leader's `shares`."""
        if not self.leads:
            return self._receive(0)
        for rank in range(1, self.count):
            self._send(shares[rank], rank)
        return shares[0]

    def share_of(self, count: int) -> range:
        """This replica's run of `count` items. The runs differ by one item at most."""
        return range(count * self.rank // self.count, count * (self.rank + 1) // self.count)

    def _all_gather_bytes(self, content: bytes, size: int) -> list[bytes]:
        """Return every replica's content, cut or padded to `size`."""
        if self.count == 1:
            return [content]
        own = torch.frombuffer(bytearray(content[:size].ljust(size)), dtype=torch.uint8)
        frames = [torch.empty_like(own) for _ in range(self.count)]
        with _talking():
            dist.all_gather(frames, own, self._group)
        return [frame.numpy().tobytes() for frame in frames]

    def _collective(
        self, operation: Callable[..., object], tensor: Tensor, **arguments: int
    ) -> None:
        if tensor.is_cuda and self._gpu_group is not None:
            operation(tensor, group=self._gpu_group, **arguments)
            return
        staged = tensor.cpu()
        with _talking():
            operation(staged, group=self._group, **arguments)
        if staged is not tensor:
            tensor.copy_(staged)

    def _send(self, arrays: Arrays, rank: int) -> None:
        packed = io.BytesIO()
        np.savez(packed, **arrays)  # type: ignore[arg-type]
        payload = torch.frombuffer(packed.getbuffer(), dtype=torch.uint8)
        with _talking():
            dist.send(torch.tensor([len(payload)]), rank, self._group)
            dist.send(payload, rank, self._group)

    def _receive(self, rank: int) -> Arrays:
        length = torch.tensor([0])
        with _talking():
            dist.recv(length, rank, self._group)
        payload = torch.empty(int(length), dtype=torch.uint8)
        with _talking():
            dist.recv(payload, rank, self._group)
        return dict(np.load(io.BytesIO(payload.numpy().data), allow_pickle=False))


@contextmanager
def _talking() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise PeerLost(str(error).partition("\n")[0]) from error
