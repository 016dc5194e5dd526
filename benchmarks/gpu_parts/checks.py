"""The parts of `benchmarks.gpu` that ask whether the GPU's path is right."""

from __future__ import annotations

import io
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable

import psutil
import torch
import torch.distributed as dist

from benchmarks import shapes
from benchmarks.gpu_parts.setting import Setting
from benchmarks.harness import runs
from benchmarks.harness.turns import contender
from darknetpy.children import ChildProcess
from darknetpy.ops.runtime import native
from darknetpy.ops.runtime.cuda_library import CHECKER
from darknetpy.ops.runtime.cuda_toolkit import find_toolkit
from darknetpy.paths import PACKAGE, shipped
from darknetpy.training.launcher.link import LauncherLink
from darknetpy.training.options import TrainOptions
from darknetpy.training.parallel.replicas import RankInfo
from darknetpy.training.run import Run

TRAIN = "detector", "train", "obj.data", "net.cfg", "-seed", "1", "-dont_show"
DEMO_MAP, MAP_MEMORY, BALANCE = 0.8, 1.05, 1.05
WARM_UP = 10  # steps


def selftest(_: Setting) -> bool:
    return subprocess.run([*runs.DARKNETPY, "selftest"]).returncode == 0


def tests(setting: Setting) -> bool:
    chosen = setting.pick("real", "pretended and (uploads or released)")
    command = [sys.executable, "-m", "pytest", "-q", "tests/cuda", "-k", chosen]
    return subprocess.run(command, cwd=PACKAGE.parent).returncode == 0


def sanitizer(setting: Setting) -> bool:
    """Every op's samples under each of NVIDIA's checkers."""
    job = {"device": setting.device_name, "library": None, "thorough": False, "skip": []}
    prefixes: dict[str, list[str]] = {"without a checker": []}
    if setting.real:
        home = find_toolkit(int(str(torch.version.cuda).split(".")[0])).home
        tool = shutil.which("compute-sanitizer") or shutil.which(f"{home}/bin/compute-sanitizer")
        if not tool:
            print("Not run: compute-sanitizer comes with NVIDIA's full CUDA toolkit.")
            return False
        ours = "--error-exitcode", "1", "--kernel-name", "kns=darknetpy"
        kinds = "memcheck", "racecheck", "synccheck"
        prefixes = {kind: [tool, "--tool", kind, *ours] for kind in kinds}
    clean = True
    for name, prefix in prefixes.items():
        uncached = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}  # or overruns would hide
        with ChildProcess(CHECKER, job, wrapper=prefix, defaults=uncached) as child:
            reports = list(child.reports())
            passed = child.process.wait() == 0 and {"done": True} in reports
        print(name, "is clean" if passed else f"FAILED after {reports[-1:]}", flush=True)
        clean &= passed
    return clean


def demo(setting: Setting) -> bool:
    """Two replicas on one card. A fast path that gives way counts as a miss."""
    # Two replicas take half the steps, too few to reach the target on the demo's own schedule.
    doubled = {"max_batches": 1600, "steps": "1200,1440", "burn_in": 100}
    cfg = shapes.cfg_text(**setting.pick(doubled, {"max_batches": 8, "batch": 4}))
    shapes.make_project(setting.folder, *setting.pick((400, 80), (20, 8)), cfg)
    command = [*runs.DARKNETPY, *TRAIN, "-gpus", setting.gpus(0, 0), "-map", "-lr_scale", "1"]
    done = subprocess.run(command, cwd=setting.folder, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"training failed:\n{done.stderr[-3000:]}")
    fallbacks = re.findall(r".*(?:twin|without CUDA graphs|cuDNN runs|failed).*", done.stderr)
    scored = "detector", "map", "obj.data", "net.cfg", "backup/net_final.weights"
    output = runs.output_of(setting.folder, *scored, "-gpus", setting.gpus(0))
    score = float(re.findall(r"\(mAP@0\.50\) = ([\d.]+)", output)[-1])
    learnt = setting.judge(f"mAP {score:.3f}, target {DEMO_MAP}", score >= DEMO_MAP)
    return setting.judge(f"fallbacks: {fallbacks or 'none'}", not fallbacks) and learnt


def _run_here(setting: Setting, **options: object) -> Run:
    """One replica in this process, where its memory can be read."""
    os.chdir(setting.folder)
    chosen = TrainOptions("obj.data", "net.cfg", seed=1, **options)  # type: ignore[arg-type]
    return Run(chosen, RankInfo(device=setting.gpus(0)), LauncherLink(io.StringIO().write))


def one_rank_nccl(setting: Setting) -> bool:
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
    replays = run.step.learner.replayer.replays
    finding = f"{sum(unchanged)} of 12 all-reduces were right, between {replays} replays"
    return setting.judge(finding, sum(unchanged) == 12 and replays > 0)


def _project_for(setting: Setting, model: str) -> dict[str, str]:
    """Writes it, and returns the keys of [net] to set."""
    cfg = (shipped("cfg") / f"{model}.cfg").read_text()
    cfg = cfg.replace("classes=80", "classes=3").replace("filters=255", "filters=24")
    shapes.make_project(setting.folder, *setting.pick((400, 200), (20, 8)), cfg)
    keys = setting.pick({"batch": 64}, {"batch": 4, "width": 64, "height": 64})
    return {key: str(value) for key, value in {**keys, "subdivisions": 2}.items()}


def two_cards(setting: Setting) -> bool:
    if setting.real and torch.cuda.device_count() < 2:
        print("Not run: there is one card.")
        return True
    keys = [f"-set={key}={value}" for key, value in _project_for(setting, "yolov4-tiny").items()]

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
    print(f"{alone:.1f} iterations/s on one card, {together / alone:.2f} times that on two")
    finding = f"the cards hold {first:.0f} and {second:.0f} MiB, target within {BALANCE} times"
    return setting.judge(finding, max(first, second) <= BALANCE * min(first, second))


def _peak_of_run(setting: Setting, keys: dict[str, str], scores: bool) -> Callable[[], float]:
    run = _run_here(setting, overrides=keys | {"max_batches": "8"}, map_every=4 if scores else None)
    setting.forget_peak()  # of cuDNN's search, which tries whatever memory is free
    run.train()
    if len(run.record.scores) != 2 * scores:
        raise SystemExit("the run did not score")
    return setting.peak_mib


def map_memory(setting: Setting) -> bool:
    native.prepare(setting.device)
    keys, peaks = _project_for(setting, "yolov4-tiny-3l"), []
    for scores in (False, True):
        with contender(_peak_of_run, setting, keys, scores) as (peak, _):
            peaks.append(peak)
    finding = "yolov4-tiny-3l peaks at {:.0f} MiB, and at {:.0f} MiB with -map".format(*peaks)
    return setting.judge(f"{finding}, target {MAP_MEMORY} times", peaks[1] <= MAP_MEMORY * peaks[0])
