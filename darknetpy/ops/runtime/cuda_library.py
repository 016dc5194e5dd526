"""Loads the CUDA library, and trusts each of its ops on a card only once it has passed there.

The check runs in a process of its own, because a kernel that faults ruins its process's CUDA
context, and one that hangs can only be killed. Verdicts are kept per card, build and torch.
"""

from __future__ import annotations

import importlib
import logging
import tempfile
import threading
from collections.abc import Collection, Mapping
from pathlib import Path

import torch

from darknetpy.children import ChildProcess
from darknetpy.ops.runtime import cards
from darknetpy.ops.runtime.build import BuildError, load_ops
from darknetpy.ops.runtime.cuda_toolkit import find_toolkit
from darknetpy.ops.runtime.device_cache import DeviceCache

logger = logging.getLogger(__name__)

# The program that tries every op. It is built on the ops, so they know it by name only.
CHECKER = "darknetpy.selftest.checks"
CHECK_SECONDS = 240  # far more than a cold start and all the samples take

# For each op, what went wrong, or "" if it passed.
Verdicts = dict[str, str]


class CudaLibrary:
    """The loaded library, with code for `architectures` (75 for sm_75)."""

    def __init__(self, path: Path, architectures: Collection[int]) -> None:
        self.path, self.architectures = path, architectures
        self._trusted: dict[int, frozenset[str]] = {}
        self._checking = threading.Lock()

    def devices(self) -> list[torch.device]:
        """The visible cards that it has code for."""
        indices = range(torch.cuda.device_count())
        built = (index for index in indices if cards.architecture(index) in self.architectures)
        return [torch.device("cuda", index) for index in built]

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
        if device not in self.devices():
            logger.warning(
                "This nvcc cannot compile for GPU %d, so the kernels' slower references run there.",
                device.index,
            )
            return frozenset()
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
    """Find or build the library for the visible cards, but for any that torch or nvcc lacks."""
    if torch.version.hip:
        raise BuildError("they are written for NVIDIA's cards, and this torch is for ROCm")
    if not torch.version.cuda:
        raise BuildError("this torch was not built for CUDA")
    usable = (index for index in range(torch.cuda.device_count()) if not cards.why_unusable(index))
    if not (architectures := set(map(cards.architecture, usable))):
        raise BuildError("torch can use no GPU")
    toolkit = find_toolkit(int(torch.version.cuda.split(".")[0]))
    # If nvcc lacks them all, the recipe says so.
    architectures = set(filter(toolkit.compiles_for, architectures)) or architectures
    return CudaLibrary(load_ops(toolkit.recipe(architectures)), architectures)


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


def _run_checks(job: Mapping[str, object]) -> tuple[list[dict[str, str]], str]:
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
