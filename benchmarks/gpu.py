"""Everything that only a GPU can show. It runs from a checkout, with no network and no data.

    python -m benchmarks gpu --first     the most valuable parts first, in under 9 minutes
    python -m benchmarks gpu [PART ...]  these parts, or all; each is stopped after 8 minutes

Each part runs in a process of its own, and each finding goes into the JSON file as it comes. The
status is 1 if a part fails or misses a target. `--cpu` runs the same code at tiny sizes without a
GPU: that tries this script, and its figures mean nothing.
"""

from __future__ import annotations

import argparse
import multiprocessing
import tempfile
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
import torch

from benchmarks.gpu_parts import checks, detection, jobs, speed
from benchmarks.gpu_parts.report import Report
from benchmarks.gpu_parts.setting import Setting, Skipped
from darknetpy.machine import compute_threads
from darknetpy.ops.runtime.precision import PRECISIONS

LIMIT_SECONDS = 8 * 60  # for a part
FIRST_SECONDS = 510  # for all of --first, which leaves time to start and to end
_LEAST_SECONDS = 15  # with less left, a part is not begun

PARTS: dict[str, Callable[[Setting], None]] = {
    "selftest": checks.selftest,  # which also builds the kernels
    "job": jobs.main_job,
    "train-tiny": partial(speed.training, "yolov4-tiny", 64),
    "detect-tiny": partial(detection.detection, "yolov4-tiny"),
    "profile": speed.profile,
    "bf16-accuracy": jobs.bf16_accuracy,
    "train-bf16": partial(speed.training, "yolov4-tiny", 64, precision="bf16"),
    "random": speed.random_sizes,
    "job-fast": partial(jobs.main_job, recipe="fast"),
    "train-v4": partial(speed.training, "yolov4", 16),
    "detect-v4": partial(detection.detection, "yolov4"),
    "batch-norm": speed.batch_norm,
    "demo": jobs.demo,
    "map-memory": checks.map_memory,
    "nccl": checks.one_rank_nccl,
    "cards": checks.two_cards,
    "tests": checks.tests,
    "sanitizer": checks.sanitizer,
}
# With the most seconds that each may take, so that one that hangs leaves time for the next.
FIRST = {
    "selftest": 300, "job": 120, "train-tiny": 75, "detect-tiny": 60, "profile": 45,
    "bf16-accuracy": 90, "train-bf16": 60, "random": 60, "job-fast": 90,
}  # fmt: skip


def _part_process(setting: Setting) -> None:
    try:
        PARTS[setting.part](setting)
    except Skipped as reason:
        _end(setting.report, setting.part, "SKIPPED", str(reason))
    except (Exception, SystemExit):
        _end(setting.report, setting.part, "FAILED", traceback.format_exc()[-4000:])
    else:
        findings = setting.report.read()["parts"][setting.part]["findings"]
        missed = any(finding["met"] is False for finding in findings)
        _end(setting.report, setting.part, "MISSED" if missed else setting.pick("ok", "tried"))


def _end(report: Report, part: str, outcome: str, reason: str = "") -> None:
    if reason:
        print(f"{outcome}: {reason}", flush=True)
    with report.part(part) as entry:
        entry.update(outcome=outcome, reason=reason)


def run_part(setting: Setting, limit: float) -> None:
    report, began = setting.report, time.monotonic()
    with report.part(setting.part):
        process = multiprocessing.get_context("spawn").Process(target=_part_process, args=[setting])
    process.start()
    try:
        process.join(limit)
        ending = process.exitcode
    finally:
        if process.is_alive():
            part = psutil.Process(process.pid)
            for member in (*part.children(recursive=True), part):
                with suppress(psutil.NoSuchProcess):
                    member.kill()
            process.join()
    with report.part(setting.part) as entry:
        entry["seconds"] = round(time.monotonic() - began, 1)
    if entry["outcome"] == "RUNNING" and ending is None:
        _end(report, setting.part, "TIMED OUT", f"it was stopped after {limit:.0f} s")
    elif entry["outcome"] == "RUNNING":
        _end(report, setting.part, "FAILED", f"its process ended with code {ending}")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--first", action="store_true")
    parser.add_argument("--json", type=Path, default=Path("gpu-results.json"), metavar="FILE")
    parser.add_argument("--precision", choices=PRECISIONS, help="in place of the defaults")
    parser.add_argument("--cpu", action="store_true")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    if not options.cpu and not torch.cuda.is_available():
        parser.error("there is no GPU; --cpu tries this script without one")
    return options


def main() -> int:
    began, options = time.monotonic(), parse_options()
    device, report = "cpu" if options.cpu else "cuda:0", Report(options.json.absolute())
    card = "the CPU" if options.cpu else torch.cuda.get_device_name()
    report.begin(device=card, torch=torch.__version__, cores=compute_threads())
    print(f"torch {torch.__version__} on {card}")
    for name in dict.fromkeys(options.parts or (FIRST if options.first else PARTS)):
        print(f"\n== {name}", flush=True)
        limit: float = LIMIT_SECONDS
        if options.first:
            limit = min(FIRST.get(name, limit), began + FIRST_SECONDS - time.monotonic())
        if limit < _LEAST_SECONDS:
            _end(report, name, "SKIPPED", "the time is up")
            continue
        with tempfile.TemporaryDirectory() as folder:
            setting = Setting(name, device, options.precision, Path(folder), report, options.first)
            run_part(setting, limit)
    parts = report.read()["parts"]
    print()
    for name, entry in parts.items():
        print(f"{name:14s} {entry['outcome']:10s} {entry.get('seconds', 0):4.0f} s")
    print(f"The findings are in {options.json}")
    return int(any(entry["outcome"] not in ("ok", "tried", "SKIPPED") for entry in parts.values()))
