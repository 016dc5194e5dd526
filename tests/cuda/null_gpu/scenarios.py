"""Tests that run in one process on the null GPU. tests/cuda/test_null_gpu.py starts it.

It has two cards of sm_75, and a third that is too old for torch.
"""

import gc
import logging
import os
import threading
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed as dist

from benchmarks.gpu_parts.null_run import BlankRun
from benchmarks.shapes import HEAD, convolution
from darknetpy.data.stream import Batch
from darknetpy.errors import DarknetError
from darknetpy.infer.predict import Predictor
from darknetpy.model.devices import find_device
from darknetpy.ops.cuda import graph as cuda_graph
from darknetpy.ops.cuda import layout, search_progress
from darknetpy.ops.cuda.allocator import keep_large_blocks_whole
from darknetpy.ops.runtime import cards, native
from darknetpy.training.memory.budget import Budget
from darknetpy.training.parallel import nccl
from darknetpy.training.parallel.replicas import RankInfo, Replicas
from darknetpy.training.step.uploads import Uploader
from null_gpu import Trace, trust_kernels
from small_networks import GAUSSIAN, REGION, SIMPLE, VARIED, Trainer, make_batch, make_network

GPU, MIB = torch.device("cuda", 0), 2**20


@pytest.fixture(scope="module", autouse=True)
def _every_binding_takes_its_samples():
    trust_kernels()


@pytest.fixture(autouse=True)
def _leaves_the_card_empty():
    yield
    gc.collect()
    torch.cuda.set_per_process_memory_fraction(1.0)
    torch.cuda.empty_cache()


@contextmanager
def traced():
    """Yield a trace that has the block's events once the block has ended."""
    path, trace = Path(os.environ["NULL_TRACE"], str(os.getpid())), Trace()
    start = path.stat().st_size
    yield trace
    trace.extend(Trace.read(path, start))


def on_card(side=16):
    return Batch(*(tensor.to(GPU) for tensor in make_batch(0, side)))


def steady_step(trainer):
    batch = on_card()
    with traced() as start:
        trainer.train(*[batch] * 6)
    assert start.counts["breach"] == start.counts["stray"] == 0
    with traced() as trace:
        trainer.step(batch, trainer.clock, 1e-3)
    return trace


@pytest.mark.parametrize(("fast", "launches"), [(False, 10), (True, 9)])
def test_a_steady_step_is_a_few_launches_and_no_wait(fast, launches, tmp_path, caplog):
    network = make_network(tmp_path, VARIED, GPU)
    network.aligned_loss = fast
    trace = steady_step(Trainer(network, fast=fast))
    assert set(trace.counts) <= {"launch", "replay", "wait-behind"} and not caplog.messages
    assert trace.counts["replay"] == 2 + fast and trace.launches <= launches


HEADS = {
    "yolo": HEAD + "truth_thresh=.5\niou_thresh=.2\niou_loss=ciou\nobjectness_smooth=1\n",
    "region": REGION + "classfix=2\nfocal_loss=1\n",
    "gaussian": GAUSSIAN + "truth_thresh=.5\n",
    "aligned": HEAD,
    "classifier": "[avgpool]\n[softmax]\n",
}


@pytest.mark.parametrize("head", HEADS)
def test_without_our_kernels_a_step_is_a_graph_too(head, tmp_path, caplog):
    trainer = Trainer(make_network(tmp_path, convolution(3, stride=4) + HEADS[head], GPU))
    batch = on_card()
    trainer.step.network.aligned_loss = head == "aligned"
    if head == "classifier":
        batch = batch._replace(truths=torch.zeros(4, 3, device=GPU))
    with native.references_only():
        trainer.train(*[batch] * 3)
    assert trainer.graph_runner.replays == 3 and not caplog.messages


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_steady_detection_is_one_graph_and_searches_nothing(precision, tmp_path, caplog):
    network = make_network(tmp_path, VARIED, GPU).eval()
    network.inference_precision = precision
    predictor, image = Predictor(network.to_model()), np.zeros((20, 30, 3), np.uint8)
    for _ in range(3):
        predictor([image], 0.25)
    with traced() as trace:
        predictor([image], 0.25)
    assert (trace.counts["replay"], trace.counts["download"]) == (1, 1)
    assert trace.counts["search"] == trace.counts["malloc"] == 0 and not caplog.messages


def test_layouts_are_timed_at_one_size_and_once_for_a_card(tmp_path, monkeypatch):
    def train(*sides):
        network = make_network(tmp_path, convolution(5) + convolution(7) + HEAD, GPU)
        Trainer(network).train(*map(on_card, sides))

    races = []
    monkeypatch.setenv("DARKNETPY_CACHE", str(tmp_path))
    monkeypatch.setattr(layout, "device_seconds", lambda work: races.append(work) or len(races))
    train(32, 24, 16)
    assert len(races) == 3 * 2
    monkeypatch.setattr(layout, "_planar", {})  # as in the next run
    train(32, 24)
    assert len(races) == 3 * 2


def test_under_rocm_nothing_is_timed(tmp_path, monkeypatch):
    trainer = Trainer(make_network(tmp_path, convolution(11) + HEAD, GPU))
    monkeypatch.setattr(torch.version, "hip", "7.2")
    with traced() as under_rocm:
        trainer.train(on_card(40))
    monkeypatch.undo()
    with traced() as under_cuda:
        trainer.train(on_card(48))
    assert under_rocm.counts["timing"] == 0 < under_cuda.counts["timing"]


def test_a_search_feeds_the_watchdog_and_says_so(tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    monkeypatch.setattr(search_progress, "LINE_SECONDS", 1e-6)
    trainer, beats = Trainer(make_network(tmp_path, SIMPLE, GPU)), []
    trainer.step.learner.beat = lambda: beats.append(threading.current_thread())
    trainer.train(on_card(56))
    assert len(set(beats)) == 2  # the backward pass has a thread of its own
    assert "cuDNN is timing its algorithms for 56x56" in caplog.text
    beats.clear()
    trainer.train(on_card(56))
    assert not beats


def test_a_spoilt_capture_is_followed_by_a_good_one(capfd):
    captures = iter(range(9))

    def work(x):
        if torch.cuda.is_current_stream_capturing() and next(captures) == 0:
            torch.cuda.synchronize()
        return [torch.rand_like(x)]

    runner, x = cuda_graph.CudaGraphRunner("This", GPU), torch.zeros(3, device=GPU)
    for _ in range(6):
        runner(None, work, x)
    assert "during a capture" in capfd.readouterr().err and runner.replays == 2


def test_torch_is_capped_below_the_free_memory_though_the_driver_would_spill(monkeypatch):
    monkeypatch.setenv("NULL_TAKEN_MB", "13900")
    monkeypatch.setenv("NULL_SPILL_MB", "8000")
    torch.empty(1200 * MIB, dtype=torch.uint8, device=GPU)
    Budget(GPU, None, Replicas(RankInfo())).enforce(threads=0)
    torch.empty(700 * MIB, dtype=torch.uint8, device=GPU)
    with pytest.raises(torch.OutOfMemoryError):
        torch.empty(1000 * MIB, dtype=torch.uint8, device=GPU)


@pytest.mark.parametrize(("free", "workspace"), [(2900, 0), (3287, 200)])
def test_a_run_that_passes_its_trial_on_a_small_card_goes_on(free, workspace, monkeypatch):
    monkeypatch.setenv("NULL_WORKSPACE_MB", str(workspace))
    monkeypatch.setenv("NULL_TAKEN_MB", "0")  # so that the run's own setting is undone
    # cuDNN keeps each shape's workspace, so each case has shapes of its own.
    run = BlankRun("yolov3-tiny", {"batch": "60" if workspace else "64"})
    step = run.fit(free, fewest=1)
    torch.cuda.reset_peak_memory_stats()
    with traced() as trace:
        run.train(step)
    assert not trace.counts["breach"]
    assert step.split.net.subdivisions > 1 and torch.cuda.max_memory_reserved() > free * MIB / 2


def test_the_graphs_of_smaller_sizes_share_the_largest_ones_memory(tmp_path):
    keep_large_blocks_whole()
    trainer = Trainer(make_network(tmp_path, convolution(256) + SIMPLE, GPU))
    batches = [on_card(side) for side in (512, 448, 384, 320)]
    trainer.train(*batches, *batches, batches[0])
    largest_alone = torch.cuda.memory_reserved()
    trainer.train(*batches)
    assert trainer.graph_runner.graphs == 4 and largest_alone > 1000 * MIB
    assert torch.cuda.memory_reserved() < 1.1 * largest_alone


def test_uploads_keep_the_order_run_one_batch_ahead_and_allocate_nothing():
    batches, taken = [make_batch(seed, side) for seed, side in enumerate([16, 32, 8, 24])], []
    uploader = Uploader(GPU)
    uploader.reserve(batches[1])
    held, places = torch.cuda.memory_allocated(), []
    for number, batch in enumerate(uploader.ahead(taken.append(b) or b for b in batches)):
        assert len(taken) == min(number + 2, 4) and torch.cuda.memory_allocated() == held
        assert [x.shape for x in batch] == [x.shape for x in batches[number]]
        places.append(batch.images.data_ptr())
    assert places[0] == places[2] != places[1] == places[3]


def test_an_old_card_is_refused_and_costs_the_others_nothing():
    with pytest.raises(DarknetError, match=r"no code for GPU 2 .* sm_61: .* CUDA 12\.6"):
        find_device(2)
    assert find_device(None)[0].number == 0 and cards.cudnn_version() > 90000
    assert native.runs("head_loss", torch.device("cuda", 1))


@pytest.fixture
def open_nccl(tmp_path, monkeypatch):
    monkeypatch.setattr(nccl, "PROOF_SECONDS", 3)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    store = dist.FileStore(str(tmp_path / "store"), 1)
    dist.init_process_group("gloo", store=store, rank=0, world_size=1)
    yield lambda: nccl.open_group(GPU, timedelta(days=1), lambda fault: [fault])
    dist.distributed_c10d._abort_process_group()


@pytest.mark.parametrize(
    ("fault", "said"), [("", None), ("zeros", "wrong sums"), ("hangs", "no answer in 3 s")]
)
def test_nccl_is_used_only_if_it_adds_up(fault, said, open_nccl, monkeypatch, caplog):
    monkeypatch.setenv("NULL_NCCL", fault)
    assert (open_nccl() is None) == bool(fault) == bool(caplog.messages)
    assert not fault or all(words in caplog.text for words in (said, "Gloo", "NCCL_P2P_DISABLE=1"))


@pytest.mark.parametrize("racing", [False, True])
def test_torchs_stream_sanitizer_finds_only_a_planted_race(racing, tmp_path, monkeypatch):
    """Last, since the sanitizer cannot be taken off again."""
    from torch.cuda._sanitizer import CUDASanitizerErrors, cuda_sanitizer

    if not cuda_sanitizer.enabled:
        cuda_sanitizer.enable()
    if racing:
        monkeypatch.setattr(torch.cuda.Stream, "wait_stream", lambda *_: None)
    trainer = Trainer(make_network(tmp_path, SIMPLE, GPU), fast=True)
    pinned = (Batch(*(x.pin_memory() for x in make_batch(seed))) for seed in range(6))
    with pytest.raises(CUDASanitizerErrors) if racing else nullcontext():
        for batch in Uploader(GPU).ahead(pinned):
            trainer.train(batch)
    assert racing or trainer.graph_runner.replays > 9
