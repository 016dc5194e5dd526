"""Everything that only a GPU can show. It needs no network and no data, and runs unattended.

    python -m benchmarks.gpu [PART ...] [--precision tf32] [--cpu]

Each part runs in a process of its own and is stopped after 8 minutes. The status is 1 if a part
fails or misses a target. `--cpu` runs the same code at tiny sizes without a GPU: that tries this
script, and its figures mean nothing.
"""

from __future__ import annotations

import argparse
import functools
import multiprocessing
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil
import torch

from benchmarks.gpu_parts import checks, speed
from benchmarks.gpu_parts.setting import Setting
from darknetpy.ops.runtime.precision import PRECISIONS

LIMIT_SECONDS = 8 * 60

# Each prints its findings and returns whether all is well. The first also builds the kernels.
PARTS: dict[str, Callable[[Setting], bool]] = {
    "selftest": checks.selftest,
    "tests": checks.tests,
    "sanitizer": checks.sanitizer,
    "demo": checks.demo,
    "nccl": checks.one_rank_nccl,
    "cards": checks.two_cards,
    "map-memory": checks.map_memory,
    "batch-norm": speed.batch_norm,
    "detect-tiny": functools.partial(speed.detection, "yolov4-tiny"),
    "detect-v4": functools.partial(speed.detection, "yolov4"),
    "train-tiny": functools.partial(speed.training, "yolov4-tiny", 32),
    "train-v4": functools.partial(speed.training, "yolov4", 16),
}
_MISSED = 3  # a part's exit code


def _part_process(name: str, setting: Setting) -> None:
    sys.exit(0 if PARTS[name](setting) else _MISSED)


def run_part(name: str, device: str, precision: str | None) -> str:
    with tempfile.TemporaryDirectory() as folder:
        setting = Setting(device, precision, Path(folder))
        process = multiprocessing.get_context("spawn").Process(
            target=_part_process, args=(name, setting)
        )
        process.start()
        process.join(LIMIT_SECONDS)
        if process.exitcode is not None:
            return {0: "ok", _MISSED: "MISSED"}.get(process.exitcode, "FAILED")
        part = psutil.Process(process.pid)
        for member in (*part.children(recursive=True), part):
            with suppress(psutil.NoSuchProcess):
                member.kill()
        process.join()
        return "TIMED OUT"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), metavar="|".join(PARTS))
    parser.add_argument("--precision", choices=PRECISIONS, help="of the table (default tf32)")
    parser.add_argument("--cpu", action="store_true")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    if not options.cpu and not torch.cuda.is_available():
        parser.error("there is no GPU; --cpu tries this script without one")
    device = "cpu" if options.cpu else "cuda:0"
    print(
        f"torch {torch.__version__} on", "the CPU" if options.cpu else torch.cuda.get_device_name()
    )
    outcomes = {}
    for name in options.parts:
        print(f"\n== {name}", flush=True)
        began = time.monotonic()
        outcomes[name] = run_part(name, device, options.precision), time.monotonic() - began
    print()
    for name, (outcome, seconds) in outcomes.items():
        print(f"{name:12s} {outcome:10s} {seconds:4.0f} s")
    return int(any(outcome != "ok" for outcome, _ in outcomes.values()))


if __name__ == "__main__":
    raise SystemExit(main())
