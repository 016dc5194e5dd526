"""Loads the CUDA library, and trusts each of its ops on a card only once it has passed there.

The check runs in a process of its own, because a kernel that faults ruins its process's CUDA
context, and one that hangs can only be killed. Verdicts are kept per card, build and torch.
"""

from __future__ import annotations

import hashlib
import importlib
import json
import logging
import tempfile
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from darknetpy.children import ChildProcess
from darknetpy.locks import file_lock
from darknetpy.ops.runtime.build import BuildError, load_ops
from darknetpy.ops.runtime.cuda_toolkit import find_toolkit
from darknetpy.paths import cache_folder

logger = logging.getLogger(__name__)

# The program that tries every op. It is built on the ops, so they know it by name only.
CHECKER = "darknetpy.selftest.checks"
CACHE_VERSION = 1
CHECK_SECONDS = 240  # far more than a cold start and all the samples take

# For each op, what went wrong, or "" if it passed.
Verdicts = dict[str, str]


class DeviceCache:
    """What has been found out about one card with one build. Losing it only costs time."""

    def __init__(self, topic: str, library: Path, device: torch.device) -> None:
        card = torch.cuda.get_device_properties(device)
        cudnn = torch.backends.cudnn.version()
        identity = (CACHE_VERSION, library.name, torch.__version__, cudnn, str(card.uuid))
        digest = hashlib.sha256(repr(identity).encode()).hexdigest()[:16]
        self.path = cache_folder() / f"{topic}-{digest}.json"

    def read(self) -> dict[str, Any]:
        with suppress(OSError, ValueError):
            if isinstance(found := json.loads(self.path.read_bytes()), dict):
                return found
        return {}

    def add(self, findings: dict[str, Any]) -> None:
        with suppress(OSError):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with file_lock(self.path.with_suffix(".lock")):
                staged = self.path.with_suffix(".new")
                staged.write_text(json.dumps(self.read() | findings), encoding="utf-8")
                staged.replace(self.path)


class CudaLibrary:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._trusted: dict[int, frozenset[str]] = {}
        self._checking = threading.Lock()

    def trusted(self, device: torch.device) -> frozenset[str]:
        """The ops that passed on this card."""
        index = torch.cuda.current_device() if device.index is None else device.index
        if index not in self._trusted:
            with self._checking:
                if index not in self._trusted:
                    self._trusted[index] = self._judge(torch.device("cuda", index))
        return self._trusted[index]

    def remember(self, device: torch.device, verdicts: Verdicts) -> None:
        # Failures are tried again by the next run: the cause may have been a full card.
        passed = not any(verdicts.values())
        DeviceCache("selftest", self.path, device).add({"passed": list(verdicts) if passed else []})

    def _judge(self, device: torch.device) -> frozenset[str]:
        if passed := DeviceCache("selftest", self.path, device).read().get("passed"):
            return frozenset(passed)
        logger.info("Checking the CUDA kernels on GPU %d, once.", device.index)
        try:
            verdicts = check_apart(device, self.path)
        except NotChecked as error:
            # A card in exclusive mode, for one, admits no second process.
            logger.info("Checking in this process, as another could not (%s).", error)
            verdicts = importlib.import_module(CHECKER).check_all(device)
        self.remember(device, verdicts)
        for op, failure in verdicts.items():
            if failure:
                logger.warning(
                    "The CUDA kernel %s failed its check on GPU %d (%s), so its slower reference "
                    "runs. Please report the output of `darknetpy selftest`.",
                    *(op, device.index, failure),
                )
        return frozenset(op for op, failure in verdicts.items() if not failure)


def load() -> CudaLibrary:
    if not torch.version.cuda:
        raise BuildError("this torch was not built for CUDA")
    cards = map(torch.cuda.get_device_capability, range(torch.cuda.device_count()))
    architectures = [10 * major + minor for major, minor in cards]
    if not architectures:
        raise BuildError("no GPU is visible")
    return load_for(architectures)


def load_for(architectures: Sequence[int]) -> CudaLibrary:
    toolkit = find_toolkit(int(str(torch.version.cuda).split(".")[0]))
    return CudaLibrary(load_ops(toolkit.recipe(architectures)))


class NotChecked(Exception):
    """The checking process ended before it came to any op."""


def check_apart(device: torch.device, library: Path | None, thorough: bool = False) -> Verdicts:
    """Run the checker in a new process, and again for the ops after any that ended its process."""
    verdicts: Verdicts = {}
    while True:
        job = {"device": str(device), "library": library and str(library), "thorough": thorough}
        reports, ending = _run_checks(job | {"skip": list(verdicts)})
        for report in reports:
            if "op" in report:
                verdicts[report["op"]] = report.get("failure", ending)
        if not reports:
            raise NotChecked(ending)
        if "done" in reports[-1]:
            return verdicts


def _run_checks(job: dict[str, Any]) -> tuple[list[dict[str, str]], str]:
    """The reports of one checking process, and how it ended."""
    reports = []
    try:
        with (
            tempfile.TemporaryFile() as output,
            ChildProcess(CHECKER, job, stdout=output, stderr=output) as child,
        ):
            for report in child.reports(CHECK_SECONDS):
                reports.append(report)
            output.seek(0)
            last_words = output.read().decode(errors="replace").strip().rpartition("\n")[2]
            return reports, f"exit code {child.process.returncode} {last_words}".strip()
    except OSError as error:  # a timeout too
        return reports, str(error)
