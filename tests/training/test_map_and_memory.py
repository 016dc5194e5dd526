"""`-map` never costs the run, and a shortage of memory shows before the first step."""

import re
import resource
import sys

import psutil
import pytest
import torch
from training.live import with_patch

from benchmarks.shapes import HEAD, convolution
from darknetpy import system
from darknetpy.formats.training_state import read_state
from darknetpy.ops.runtime.shortage import is_out_of_memory
from darknetpy.paths import shipped
from darknetpy.training.memory import cache
from darknetpy.training.memory.budget import Budget
from darknetpy.training.parallel.replicas import RankInfo, Replicas
from project import TRAIN, run, step_lines, tiny_project

GIB = 2**30
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="the CPU's cap is Linux's")


def scores(output):
    return re.findall(r" detections_count.*?mean_average_precision[^\n]*", output, re.S)


def test_yolov4_tiny_3l_at_batch_64_survives_the_start_of_map(tmp_path):
    cfg = (shipped("cfg") / "yolov4-tiny-3l.cfg").read_text()
    tiny_project(tmp_path)
    (tmp_path / "net.cfg").write_text(cfg.replace("classes=80", "classes=3").replace("=255", "=24"))
    keys = "batch=64", "subdivisions=2", "width=64", "height=64", "max_batches=4"
    flags = [word for key in keys for word in ("-set", key)]
    output = run(
        tmp_path, *TRAIN, *flags, "-gpus", "cpu,cpu", "-sync_every", 1, "-map_every", 2
    ).stdout
    assert len(scores(output)) == 2 and "failed" not in output
    assert [line.iteration for line in step_lines(output)] == [2, 4]


def test_map_falls_where_darknets_does(tmp_path):
    tiny_project(tmp_path, max_batches=230, burn_in=120, learning_rate=0.0005)
    run(tmp_path, *TRAIN, "-map")
    best, _ = read_state(tmp_path / "backup/net_best.weights")
    record, _ = read_state(tmp_path / "backup/net_final.weights")
    assert [score[0] for score in record.scores] == [120, 220, 230]
    assert best.best_score == max(score[1] for score in record.scores)


def test_map_device_scores_a_snapshot_with_the_same_results(tmp_path):
    tiny_project(tmp_path)
    train = *TRAIN, "-gpus", "cpu,cpu", "-seed", 4, "-map_every", 4
    results = []
    for flags in ((), ("-map_device", "cpu")):
        output = run(tmp_path, *train, *flags).stdout
        files = [
            (tmp_path / f"backup/net_{kind}.weights").read_bytes() for kind in ("best", "final")
        ]
        results.append((scores(output), files))
    assert len(results[0][0]) == 3 and results[0] == results[1]


BROKEN_DISK = """
import os, sys
def hook(event, arguments):
    if event == "open" and str(arguments[0]).endswith("valid5.jpg"):
        saved = os.listdir("backup") if os.path.isdir("backup") else []
        if "net_last.weights" in saved and "net_final.weights" not in saved:
            raise RuntimeError("an illegal memory access")
sys.addaudithook(hook)
"""


def test_a_failed_map_on_one_rank_is_said_and_training_goes_on(tmp_path):
    env = with_patch(tiny_project(tmp_path), BROKEN_DISK)
    output = run(tmp_path, *TRAIN, "-gpus", "cpu,cpu", "-map_every", 8, env=env).stdout
    assert output.count("mAP of iteration 8 failed (RuntimeError: an illegal memory access)") == 1
    assert step_lines(output)[-1].iteration == 12 and len(scores(output)) == 1


@linux_only
def test_a_budget_names_the_subdivisions_that_fit_and_auto_picks_them(tmp_path, start):
    # About 45 MB an image at the largest size that `random` picks, and half that at the cfg's.
    layers = convolution(128, 1) + "[maxpool]\nsize=16\nstride=16\n" + HEAD + "random=1\n"
    tiny_project(tmp_path, layers, batch=32, subdivisions=1, width=96, height=96, max_batches=10**6)
    idle = start(
        tmp_path, "-gpus", "cpu", "-set", "batch=2", "-set", "width=32", "-set", "height=32"
    )
    (rank,) = idle.wait_for_iteration(1)
    budget = rank.memory_info().rss // 2**20 + 400
    idle.process.kill()
    flags = "-gpus", "cpu", "-memory_budget", f"{budget}M", "-map"

    refusal = run(tmp_path, *TRAIN, *flags, status=1).stdout
    assert "net.cfg:3: training at 160x160" in refusal and not step_lines(refusal)
    advised = int(re.search(r"set subdivisions=(\d+)", refusal)[1])
    assert 2 <= advised <= 16

    live = start(tmp_path, *flags, "-auto_subdivisions")
    (rank,) = live.wait_for_iteration(2)
    assert f"subdivisions={advised})" in live.output
    assert peak_memory(rank) <= budget * 2**20
    live.process.kill()

    assert "even subdivisions=32" in run(tmp_path, *TRAIN, *flags[:3], "100M", status=1).stdout


def peak_memory(process: psutil.Process):
    with open(f"/proc/{process.pid}/status") as status:
        return 1024 * int(re.search(r"VmHWM:\s+(\d+)", status.read())[1])


@pytest.fixture
def cache_gibibytes(monkeypatch):
    """What each of two replicas may cache, with 14 GiB free and steps that take 1 GiB each."""
    held = psutil.Process().memory_info().rss
    monkeypatch.setattr(cache, "free_memory", lambda: 14 * GIB)
    monkeypatch.setattr(system, "peak_memory", lambda: held + GIB)

    def gibibytes(asked, device="cpu", room=None):
        limit = None if room is None else held + room
        budget = Budget(torch.device(device), limit, Replicas(RankInfo(local_count=2)))
        return round(cache.cache_bytes(asked, budget) / GIB, 1)

    return gibibytes


def test_the_cache_stays_inside_free_memory_and_the_budget(cache_gibibytes, caplog):
    assert [cache_gibibytes(asked) for asked in ("off", "auto", 6 * GIB)] == [0, 2, 3]
    assert [cache_gibibytes("auto", room=room) for room in (4 * GIB, 0)] == [1, 0]
    assert cache_gibibytes("auto", "cuda", room=0) == 2 and not caplog.text
    assert cache_gibibytes(100 * GIB) == 4.8 and "-cache is cut to" in caplog.text


@linux_only
def test_the_cache_stays_inside_ulimit_v(cache_gibibytes, monkeypatch):
    monkeypatch.setattr(cache, "usable_cores", lambda: 2)
    usual = resource.getrlimit(resource.RLIMIT_AS)
    mapped = psutil.Process().memory_info().vms
    resource.setrlimit(resource.RLIMIT_AS, (mapped + 4 * GIB, usual[1]))
    try:
        assert cache_gibibytes("auto") == 0.9  # a third of what the step and the threads leave
    finally:
        resource.setrlimit(resource.RLIMIT_AS, usual)


@pytest.mark.parametrize(
    ("text", "short"),
    [
        ("GET was unable to find an engine to execute this computation", True),
        ("could not create a primitive", True),
        ("could not create a primitive descriptor for a convolution forward primitive", False),
    ],
)
def test_which_of_the_libraries_errors_are_shortages(text, short):
    assert is_out_of_memory(RuntimeError(text)) == short
