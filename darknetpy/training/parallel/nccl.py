"""Opens the NCCL group, and uses it only once it has added up a known tensor in time.

Under an IOMMU, peer-to-peer copies between cards hang or deliver zeros, and NCCL says nothing.
"""

from __future__ import annotations

import logging
import os
import shutil
import threading
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import cast

import torch
import torch.distributed as dist

from darknetpy.errors import DarknetError

logger = logging.getLogger(__name__)

PROOF_SECONDS = 30.0  # NCCL's start takes a few, and more with many cards
_PROOF_VALUES = 1 << 20  # enough for the protocol that the weights travel by
_REMEDY = "set NCCL_P2P_DISABLE=1, or turn the IOMMU off; NCCL_DEBUG=INFO shows more"


def open_group(
    device: torch.device, timeout: timedelta, all_gather: Callable[[str], list[str]]
) -> dist.ProcessGroup | None:
    """Return the group, or None with a warning if it fails on any replica. All must call this."""
    with suppress(OSError):  # containers often have too little shared memory for NCCL
        if shutil.disk_usage("/dev/shm").free < 1 << 30:
            os.environ.setdefault("NCCL_SHM_DISABLE", "1")
    group = cast(dist.ProcessGroup, dist.new_group(backend="nccl", timeout=timeout))
    faults = all_gather(_within_deadline(lambda: _add_known_values(group, device)))
    if not any(faults):
        return group
    fault = next(filter(None, faults))
    _within_deadline(group.abort)  # which ends the kernels that still wait for a peer
    if any(all_gather(_within_deadline(lambda: torch.cuda.synchronize(device)))):
        raise DarknetError(f"NCCL failed its check ({fault}) and still holds a GPU: {_REMEDY}")
    logger.warning(
        "NCCL failed its check (%s), so the replicas talk over Gloo, which is slower. To use "
        "NCCL, %s.",
        *(fault, _REMEDY),
    )
    return None


def _add_known_values(group: dist.ProcessGroup, device: torch.device) -> None:
    values = (torch.arange(_PROOF_VALUES) % 251 + 1).float()  # whose sums are exact
    with torch.cuda.device(device):
        sums = values.to(device)
        dist.all_reduce(sums, group=group)
        if not torch.equal(sums.cpu(), values * group.size()):
            raise RuntimeError("an all-reduce gave wrong sums")


def _within_deadline(work: Callable[[], object]) -> str:
    """Run the work on a thread that may be left behind. Return what went wrong, or ""."""
    faults = [f"no answer in {PROOF_SECONDS:g} s"]

    def run() -> None:
        try:
            work()
            faults.append("")
        except RuntimeError as error:
            faults.append((str(error) or repr(error)).partition("\n")[0])

    thread = threading.Thread(target=run, name="nccl check", daemon=True)
    thread.start()
    thread.join(PROOF_SECONDS)
    return faults[-1]
