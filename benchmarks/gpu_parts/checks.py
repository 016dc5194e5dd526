"""The parts of `benchmarks gpu` that ask whether the GPU's path is right."""

from __future__ import annotations

import importlib.util
import io
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable

import psutil
import torch
import torch.distributed as dist

from benchmarks import shapes
from benchmarks.gpu_parts.jobs import TRAIN, as_flags, shapes_project
from benchmarks.gpu_parts.setting import Setting, Skipped
from benchmarks.harness import runs
from benchmarks.harness.turns import contender
from darknetpy.children import ChildProcess
from darknetpy.ops.runtime import native
from darknetpy.ops.runtime.cuda_library import CHECKER
from darknetpy.ops.runtime.cuda_toolkit import find_toolkit
from darknetpy.paths import PACKAGE
from darknetpy.training.launcher.link import LauncherLink
from darknetpy.training.options import TrainOptions
from darknetpy.training.parallel.replicas import RankInfo
from darknetpy.training.run import Run

MAP_MEMORY, BALANCE = 1.05, 1.05
WARM_UP = 10  # steps


def selftest(setting: Setting) -> None:
    done = subprocess.run([*runs.DARKNETPY, "selftest"], capture_output=True, text=True)
    print(output := done.stdout + done.stderr, end="")
    setting.check("every kernel equals its reference", done.returncode == 0, output=output)


def tests(setting: Setting) -> None:
    if not all(map(importlib.util.find_spec, ("pytest", "hypothesis"))):
        raise Skipped("the tests need the `dev` extra")
    chosen = setting.pick("real", "pretended and (uploads or released)")
    command = [sys.executable, "-m", "pytest", "-q", "tests/cuda", "-k", chosen]
    done = subprocess.run(command, cwd=PACKAGE.parent, capture_output=True, text=True)
    print(output := done.stdout[-6000:] + done.stderr[-2000:], end="")
    setting.check("the tests on the card pass", done.returncode == 0, output=output)


def sanitizer(setting: Setting) -> None:
    """Every op's samples under each of NVIDIA's checkers."""
    job = {"device": setting.device_name, "library": None, "thorough": False, "skip": []}
    prefixes: dict[str, list[str]] = {"without a checker": []}
    if setting.real:
        home = find_toolkit(int(str(torch.version.cuda).split(".")[0])).home
        tool = shutil.which("compute-sanitizer") or shutil.which(f"{home}/bin/compute-sanitizer")
        if not tool:
            raise Skipped("compute-sanitizer comes with NVIDIA's full CUDA toolkit")
        ours = "--error-exitcode", "1", "--kernel-name", "kns=darknetpy"
        kinds = "memcheck", "racecheck", "synccheck"
        prefixes = {kind: [tool, "--tool", kind, *ours] for kind in kinds}
    for name, prefix in prefixes.items():
        uncached = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}  # or overruns would hide
        with ChildProcess(CHECKER, job, wrapper=prefix, defaults=uncached) as child:
            reports = list(child.reports())
            passed = child.process.wait() == 0 and {"done": True} in reports
        setting.check(f"{name}: the last report is {reports[-1:]}", passed)


def _run_here(setting: Setting, **options: object) -> Run:
    """One replica in this process, where its memory can be read."""
    os.chdir(setting.folder)
    chosen = TrainOptions("obj.data", "net.cfg", seed=1, **options)  # type: ignore[arg-type]
    return Run(chosen, RankInfo(device=setting.gpus(0)), LauncherLink(io.StringIO().write))


def one_rank_nccl(setting: Setting) -> None:
    """The groups that replicas make, with all-reduces between steps that record and replay."""
    shapes.make_project(setting.folder, 20, 1, shapes.cfg_text(max_batches=12, batch=4))
    os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    run = _run_here(setting)
    store = dist.FileStore(str(setting.folder / "store"), 1)
    dist.init_process_group("gloo", store=store, rank=0, world_size=1)
    group, unchanged = dist.new_group(backend=setting.pick("nccl", "gloo")), []

    def average(weights: torch.Tensor) -> None:
        before = weights.clone()
        dist.all_reduce(weights, group=group)
        unchanged.append(torch.equal(weights, before))

    run.replicas.average = average  # type: ignore[assignment, method-assign]
    run.train()
    dist.destroy_process_group()
    replays = run.step.learner.graph_runner.replays
    setting.check(f"{sum(unchanged)} of 12 all-reduces were right", sum(unchanged) == 12)
    setting.judge(f"there were {replays} replays between them", replays > 0)


def two_cards(setting: Setting) -> None:
    if setting.real and torch.cuda.device_count() < 2:
        raise Skipped("there is one card")
    keys = as_flags(shapes_project(setting, "yolov4-tiny", subdivisions=2))

    def used_mib() -> list[float]:
        if not setting.real:
            return [psutil.virtual_memory().used / 2**20] * 2
        return [(total - free) / 2**20 for free, total in map(torch.cuda.mem_get_info, (0, 1))]

    def measure(*cards: int) -> tuple[float, list[float]]:
        """Iterations a second, and the memory that the run adds to each card."""
        idle, marks = used_mib(), []
        command = *runs.DARKNETPY, *TRAIN, *keys, "-gpus", setting.gpus(*cards)
        with runs.started(setting.folder, *command) as process:
            for step, (iteration, _) in enumerate(runs.steps(process), 1):
                if step in (WARM_UP, WARM_UP + setting.pick(100, 4)):
                    marks.append((time.perf_counter(), iteration))
                if len(marks) == 2:
                    break
            else:
                raise SystemExit(f"the run on {cards} stopped early")
            added = [busy - before for busy, before in zip(used_mib(), idle, strict=True)]
            process.terminate()
            process.communicate()  # so that its memory is back before the next run
        return (marks[1][1] - marks[0][1]) / (marks[1][0] - marks[0][0]), added

    (alone, _), (together, (first, second)) = measure(0), measure(0, 1)
    scaling = together / alone
    setting.note(f"{alone:.1f} iterations/s on one card, {scaling:.2f} times that on two")
    finding = f"the cards hold {first:.0f} and {second:.0f} MiB, target within {BALANCE} times"
    setting.judge(finding, max(first, second) <= BALANCE * min(first, second))


def _peak_of_run(setting: Setting, keys: dict[str, str], scores: bool) -> Callable[[], float]:
    run = _run_here(setting, overrides=keys | {"max_batches": "8"}, map_every=4 if scores else None)
    setting.forget_peak()  # of cuDNN's search, which tries whatever memory is free
    run.train()
    if len(run.record.scores) != 2 * scores:
        raise SystemExit("the run did not score")
    return setting.peak_mib


def map_memory(setting: Setting) -> None:
    native.prepare(setting.device)
    keys, peaks = shapes_project(setting, "yolov4-tiny-3l", subdivisions=2), []
    for scores in (False, True):
        with contender(_peak_of_run, setting, keys, scores) as (peak, _):
            peaks.append(peak)
    finding = "yolov4-tiny-3l peaks at {:.0f} MiB, and at {:.0f} MiB with -map".format(*peaks)
    setting.judge(f"{finding}, target {MAP_MEMORY} times", peaks[1] <= MAP_MEMORY * peaks[0])
