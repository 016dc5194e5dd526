"""The processes of a run, and all that passes between them. Nothing is pickled."""

from __future__ import annotations

import io
import json
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import NDArray
from torch import Tensor

from darknetpy.training.parallel.ranks import RankInfo
from darknetpy.training.parallel.rendezvous import JOIN_TIMEOUT, meet

Arrays = Mapping[str, NDArray[Any]]

# Builds and data checks may take any time; hangs are the launcher's watchdog's to end.
_NO_TIMEOUT = timedelta(days=20)


class PeerLost(Exception):
    """Another replica went away. Its own failure is the cause to report."""


class Replicas:
    def __init__(self, rank_info: RankInfo) -> None:
        self.rank, self.count, self.local_count = (
            rank_info.rank,
            rank_info.count,
            rank_info.local_count,
        )
        self.leads = rank_info.rank == 0
        self.backend = "Gloo"
        self._gpu_group: Any = None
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
            self._group: Any = dist.new_group(backend="gloo", timeout=_NO_TIMEOUT)

    def connect_devices(self, device: torch.device) -> None:
        """Let tensors on GPUs travel by NCCL, if each replica has a card of its own."""
        usable = self.count > 1 and device.type == "cuda" and dist.is_nccl_available()
        cards = self.all_gather(
            str(torch.cuda.get_device_properties(device).uuid) if usable else ""
        )
        if all(cards) and len(set(cards)) == self.count:
            with suppress(OSError):  # containers often have too little shared memory for NCCL
                if shutil.disk_usage("/dev/shm").free < 1 << 30:
                    os.environ.setdefault("NCCL_SHM_DISABLE", "1")
            with _talking():
                self._gpu_group = dist.new_group(backend="nccl", timeout=_NO_TIMEOUT)
            self.backend = "NCCL"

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

    def all_gather(self, value: Any) -> list[Any]:
        """Return every replica's value on every replica. The values must suit JSON."""
        values = [_from_json(one) for one in self.gather(_to_json(value))]
        return _from_json(self.scatter([_to_json(values)] * self.count))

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

    def _collective(self, operation: Any, tensor: Tensor, **arguments: Any) -> None:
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


def _to_json(value: Any) -> Arrays:
    return {"json": np.frombuffer(json.dumps(value).encode(), np.uint8)}


def _from_json(arrays: Arrays) -> Any:
    return json.loads(arrays["json"].tobytes())
