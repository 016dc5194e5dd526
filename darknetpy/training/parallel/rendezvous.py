"""How the ranks of a run find each other before their first collective."""

from __future__ import annotations

import os
import secrets
import socket
import time
from contextlib import suppress
from datetime import timedelta

import psutil
import torch.distributed as dist

from darknetpy.errors import DarknetError
from darknetpy.training.parallel.ranks import RankInfo

JOIN_TIMEOUT = timedelta(minutes=10)
_COUNT, _OTHER_COUNT = "darknetpy/count", "darknetpy/other count"


def meet(info: RankInfo) -> dist.Store:
    """Return a store that only this attempt's ranks use, and choose the network interface."""
    if info.store:
        _listen_on_loopback()
        return dist.FileStore(info.store, info.count)
    # As a world of one, so that the store's host does not wait for ranks that will never come.
    shared, _, _ = next(dist.rendezvous("env://", info.rank, 1, timeout=JOIN_TIMEOUT))
    shared.set_timeout(JOIN_TIMEOUT)
    if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True":  # torchrun counts rightly itself
        _compare_counts(shared, info)
    store = dist.PrefixStore(_agree_on_attempt(shared, info), shared)
    _choose_interface(store, info)
    return store


def _compare_counts(store: dist.Store, info: RankInfo) -> None:
    if info.rank == 0:
        store.set(_COUNT, str(info.count))
    elif (leaders := int(store.get(_COUNT))) != info.count:
        store.set(_OTHER_COUNT, str(info.count))
        raise _counts_differ(leaders, info.count)


def _counts_differ(leaders: int, other: int) -> DarknetError:
    return DarknetError(
        f"the first machine expects {leaders} replicas and another {other}: give every machine "
        "the same WORLD_SIZE, and as many devices in -gpus"
    )


def _agree_on_attempt(store: dist.Store, info: RankInfo) -> str:
    """Return a new name that all ranks share.

    torchrun's store outlives a restart, and Gloo would dial the ports of the earlier attempt that
    it finds there. Machines count their restarts apart, so each rank asks with a name of its own.
    """
    own = f"darknetpy/{secrets.token_hex(8)}"
    if info.rank:
        store.set(f"darknetpy/asks/{info.rank}", own)
        attempt = store.get(own).decode()
        store.set(f"{attempt}/knows/{info.rank}", "")
        return attempt
    deadline = time.monotonic() + JOIN_TIMEOUT.total_seconds()
    for rank in range(1, info.count):
        while not store.check([f"{own}/knows/{rank}"]):
            if time.monotonic() > deadline:
                raise RuntimeError(f"replica {rank} did not join")
            if store.check([_OTHER_COUNT]):
                raise _counts_differ(info.count, int(store.get(_OTHER_COUNT)))
            if store.check([asks := f"darknetpy/asks/{rank}"]):
                store.set(store.get(asks).decode(), own)
            time.sleep(0.02)
    return own


def _choose_interface(store: dist.Store, info: RankInfo) -> None:
    """Left alone, Gloo listens on whatever the host's name resolves to."""
    own = _address_towards(os.environ["MASTER_ADDR"])
    store.set(f"address/{info.rank}", own)
    addresses = [store.get(f"address/{rank}").decode() for rank in range(info.count)]
    if own and set(addresses) == {own}:
        _listen_on_loopback()
        return
    # Debian resolves a machine's own name to 127.0.1.1, so the master goes by the others.
    if own.startswith("127."):
        remote = [other for other in addresses if other and not other.startswith("127.")]
        own = _address_towards(remote[0]) if remote else own
    if interface := _interface_of(own):
        os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)


def _interface_of(address: str) -> str | None:
    for name, assigned in psutil.net_if_addrs().items():
        if any(entry.address == address for entry in assigned):
            return name
    return None


def _address_towards(host: str) -> str:
    """Return this machine's IPv4 address on the route to a host, or nothing if there is none."""
    with suppress(OSError), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect((host, 9))  # sends nothing; only picks the route
        return str(probe.getsockname()[0])
    return ""


def _listen_on_loopback() -> None:
    loopback = _interface_of("127.0.0.1") or "lo"  # macOS and Windows have other names for it
    os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
