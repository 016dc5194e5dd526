"""The training step on a GPU: graphs and precisions."""

import gc
import io

import pytest
import torch

from benchmarks.shapes import convolution
from darknetpy.errors import DarknetError
from darknetpy.ops.cuda import graph as cuda_graph
from darknetpy.ops.runtime import native
from darknetpy.ops.runtime.precision import cudnn_settings, settle_precision
from darknetpy.training.launcher.link import LauncherLink
from darknetpy.training.options import TrainOptions
from darknetpy.training.parallel.replicas import RankInfo
from darknetpy.training.run import Run
from project import tiny_project
from small_networks import REGION, SIMPLE, VARIED, Trainer, gap, make_batch, make_network

CPU = torch.device("cpu")
BATCHES = [make_batch(seed) for seed in range(6)]


def with_and_without_graphs(folder, layers, device, batches, seen=0, precision="fp32"):
    """Trains twice, asserts that the results agree, and returns the first run's CudaGraphRunner."""
    trainers = []
    for _ in range(2):
        network = make_network(folder, layers, device)
        network.seen = seen
        trainers.append(Trainer(network, precision))
    replayed, plain = trainers
    plain.graph_runner.enabled = False
    found, expected = replayed.train(*batches), plain.train(*batches)
    rounding = 0 if device == CPU else 1e-3 if precision == "fp32" else 0.1
    assert gap(found, expected) <= rounding
    assert gap(replayed.change(), plain.change()) <= rounding
    return replayed.graph_runner


# Layers, batches, images seen at the start, and how many of the 12 mini-batches are replays.
CHANGES = {
    "nothing": (VARIED, BATCHES, 0, 9),
    "size": (
        SIMPLE,
        [make_batch(i, side) for i, side in enumerate([24, 24, 16, 16, 24, 24])],
        0,
        6,
    ),
    "stopbackward": (convolution(8) + "stopbackward=3\n" + SIMPLE, BATCHES, 0, 6),
    "region's warm-up": (convolution(8, stride=4) + REGION, BATCHES, 12800 - 12, 6),
    "dropout": (convolution(8) + "[dropout]\nprobability=.3\n" + SIMPLE, BATCHES, 0, 9),
}


@pytest.mark.parametrize("change", CHANGES)
def test_graphs_train_like_plain_runs_across_a_change_of(change, gpu, tmp_path, caplog):
    layers, batches, seen, replays = CHANGES[change]
    assert with_and_without_graphs(tmp_path, layers, gpu, batches, seen).replays == replays
    assert not caplog.messages


def test_each_size_keeps_its_graph_once_all_have_been_seen(gpu, tmp_path):
    sides = [32, 32, 16, 16, 24, 24, 32, 16, *[24, 32, 16] * 2]
    batches = [make_batch(seed, side) for seed, side in enumerate(sides)]
    graph_runner = with_and_without_graphs(tmp_path, SIMPLE, gpu, batches)
    # One for each proof, and one more for each size once the largest has begun the pool.
    assert (graph_runner.graphs, graph_runner.captures, graph_runner.replays) == (
        3,
        6,
        2 * len(sides) - 9,
    )


def counting(gpu, short_of_memory, **options):
    """A runner and its work, which adds its input's sum to the state unless memory is short."""
    total = torch.zeros(1, device=gpu)
    graph_runner = cuda_graph.CudaGraphRunner("This", gpu, **options)

    def work(x):
        total.add_(x.sum())
        if short_of_memory(graph_runner):
            raise torch.OutOfMemoryError("CUDA out of memory")
        return [x + 1]

    def run(*lengths):
        for length in lengths:
            (found,) = graph_runner(None, work, torch.ones(length, device=gpu), state=[total])
            assert found.tolist() == [2] * length
        return total.item()

    return graph_runner, run


def test_a_graph_that_fits_only_alone_gets_the_pool_to_itself(gpu, caplog):
    graph_runner, run = counting(
        gpu, lambda r: r.graphs and torch.cuda.is_current_stream_capturing()
    )
    assert run(*[3] * 4, *[2] * 5, 3, 2) == 27
    assert (graph_runner.graphs, graph_runner.replays) == (1, 4) and not caplog.messages


def test_a_proof_that_runs_out_of_memory_is_undone_and_run_plainly(gpu, caplog):
    shortages = iter([False, False, True, False, False])
    graph_runner, run = counting(gpu, lambda _: next(shortages))
    assert run(3, 3, 3, 3) == 12 and graph_runner.replays == 0
    assert "does not fit" in caplog.text


@pytest.mark.parametrize(("spare_bytes", "graphs"), [(0, 1), (64, 0)])
def test_only_work_that_may_fill_the_card_drops_graphs_for_a_plain_run(spare_bytes, graphs, gpu):
    graph_runner, run = counting(gpu, lambda _: False, spare_bytes=spare_bytes)
    assert run(3, 3, 3, 2) == 11 and graph_runner.graphs == graphs


def test_a_graph_follows_the_loss_scale(gpu, tmp_path):
    assert with_and_without_graphs(tmp_path, SIMPLE, gpu, BATCHES, precision="fp16").replays == 9


def test_a_graph_that_is_wrong_gives_way_and_leaves_no_trace(gpu, tmp_path, monkeypatch, caplog):
    replay = torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(
        torch.cuda.CUDAGraph, "replay", lambda graph: [replay(graph), replay(graph)]
    )
    assert with_and_without_graphs(tmp_path, SIMPLE, gpu, BATCHES).replays == 0
    (line,) = caplog.messages
    assert "without CUDA graphs" in line and "differs from the eager run" in line


def test_a_graph_that_does_not_fit_gives_way_at_that_size_only(gpu, tmp_path, monkeypatch, caplog):
    stack = torch.stack

    def short_of_memory(tensors, *rest):
        if torch.cuda.is_current_stream_capturing() and not caplog.messages:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return stack(tensors, *rest)

    monkeypatch.setattr(torch, "stack", short_of_memory)
    batches = [make_batch(seed, 24 if seed < 3 else 16) for seed in range(6)]
    assert with_and_without_graphs(tmp_path, SIMPLE, gpu, batches).replays == 3
    (line,) = caplog.messages
    assert "does not fit" in line


def test_references_that_wait_for_the_host_are_never_recorded(gpu, tmp_path, caplog):
    with native.references_only():
        assert with_and_without_graphs(tmp_path, SIMPLE, gpu, BATCHES[:3]).replays == 0
    (line,) = caplog.messages
    assert "wait for the host" in line


@pytest.mark.parametrize(("spoilt", "replays"), [(2, 2), (99, 0)])
def test_a_spoilt_capture_is_tried_again_and_costs_no_other_size(spoilt, replays, gpu, caplog):
    captures = iter(range(99))

    def work(x):
        if torch.cuda.is_current_stream_capturing() and len(x) == 3 and next(captures) < spoilt:
            x.sum().item()
        return [x + 1]

    runner, x = cuda_graph.CudaGraphRunner("This", gpu), torch.zeros(3, device=gpu)
    assert [runner(None, work, x + n)[0][0].item() for n in range(7)] == [1, 2, 3, 4, 5, 6, 7]
    assert (runner.replays, len(caplog.messages)) == (replays, not replays)
    assert [runner(None, work, x[:2])[0][0].item() for _ in range(4)] == [1] * 4
    assert runner.replays == replays + 1 and torch.rand(3, device=gpu).lt(1).all()


def test_muons_graph_follows_the_rate_the_momentum_and_held_layers(gpu, tmp_path, caplog):
    layers = convolution(8) + convolution(8) + "dont_update=7\n" + SIMPLE
    replayed, eager = (Trainer(make_network(tmp_path, layers, gpu), fast=True) for _ in range(2))
    eager.graph_runner.enabled = False
    for trainer in (replayed, eager):
        for number, batch in enumerate(BATCHES * 2):
            trainer.step.optimiser.revise(1000, 300 * (number + 1))
            trainer.train(batch, rate=0.01 / (number + 1))
    assert gap(replayed.change(), eager.change()) <= (0 if gpu == CPU else 1e-2)
    # Of 24 mini-batches; of the updates 2 to 7, which hold a layer; and of the last five.
    assert replayed.graph_runner.replays == 21 + 3 + 2 and not caplog.messages


@pytest.mark.parametrize("shortage", ["CUDA out of memory", "FIND was unable to find an engine"])
def test_a_step_that_runs_short_is_repeated_with_the_same_result(shortage, gpu, tmp_path, caplog):
    layers = convolution(8) + "[dropout]\nprobability=.3\n" + SIMPLE
    short, whole = (Trainer(make_network(tmp_path, layers, gpu)) for _ in range(2))
    passes = iter(range(99))

    def fail_once(_):  # late in the second mini-batch's backward pass
        if next(passes) == 1:
            raise RuntimeError(shortage)

    next(short.step.network.parameters()).register_hook(fail_once)
    assert gap(short.train(*BATCHES), whole.train(*BATCHES)) <= (0 if gpu == CPU else 1e-3)
    assert gap(short.change(), whole.change()) <= (0 if gpu == CPU else 1e-3)
    (line,) = caplog.messages
    assert "Memory ran short" in line and short.graph_runner.replays


def test_a_released_graph_is_recorded_again(gpu, tmp_path):
    trainer = Trainer(make_network(tmp_path, SIMPLE, gpu))
    trainer.train(*BATCHES[:2])
    trainer.graph_runner.release()
    assert trainer.graph_runner.graphs == 0
    trainer.train(*BATCHES[2:4])
    assert trainer.graph_runner.replays == 1 + 4


def test_a_run_that_scores_gives_its_graph_up_meanwhile(gpu, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tiny_project(tmp_path))
    options = TrainOptions("obj.data", "net.cfg", seed=1, map_every=4)
    run = Run(options, RankInfo(device=str(gpu)), LauncherLink(io.StringIO().write))
    graph_runner, measure, held = run.step.learner.graph_runner, run.task.measure, []
    run.task.measure = lambda *given: held.append(graph_runner.graphs) or measure(*given)
    run.train()
    assert held == [0] * 3 and len(run.record.scores) == 3
    assert graph_runner.replays == 5 + 8 + 8 and "graph" not in caplog.text


def test_no_autograd_graph_outlives_its_mini_batch(tmp_path):
    """One that did would tie the next backward pass to its stream, and spoil a capture."""

    def with_history():
        return sum(type(x) is torch.Tensor and x.grad_fn is not None for x in gc.get_objects())

    trainer = Trainer(make_network(tmp_path, VARIED, CPU))
    gc.collect()
    gc.disable()
    try:
        before = with_history()
        trainer.train(BATCHES[0])
        assert with_history() == before
    finally:
        gc.enable()


def test_the_cuda_kernels_train_like_the_cpus(gpu_with_kernels, tmp_path):
    found = Trainer(make_network(tmp_path, VARIED, gpu_with_kernels))
    statistics = found.train(*BATCHES[:2])
    with native.references_only():
        expected = Trainer(make_network(tmp_path, VARIED, CPU))
        expected.graph_runner.enabled = False
        assert gap(statistics, expected.train(*BATCHES[:2])) < 1e-4
    assert gap(found.change(), expected.change()) < 1e-3


@pytest.mark.parametrize(("precision", "rounding"), [("tf32", 0.05), ("bf16", 0.2), ("fp16", 0.05)])
def test_each_precision_follows_float32(precision, rounding, gpu, tmp_path):
    if gpu != CPU and precision != "fp16" and torch.cuda.get_device_capability(gpu) < (8, 0):
        pytest.skip(f"this card has no {precision}")
    low, full = (Trainer(make_network(tmp_path, SIMPLE, gpu), name) for name in (precision, "fp32"))
    low.train(*BATCHES[:2]), full.train(*BATCHES[:2])
    learnt = (trainer.change()[trainer.flat.learning] for trainer in (low, full))
    assert (precision != "tf32") * 1e-5 <= gap(*learnt) < rounding
    assert low.flat.values.dtype == low.flat.gradient.dtype == torch.float32


def test_an_overflow_drops_the_step_and_halves_the_scale(gpu, tmp_path):
    trainer = Trainer(make_network(tmp_path, SIMPLE, gpu, decay=0), "fp16")
    scale = trainer.step.precision.scale.fill_(2**14)
    trainer.train(BATCHES[0])
    assert scale == 2**13 and not trainer.change()[trainer.flat.learning].any()
    trainer.train(*BATCHES * 2)
    assert 1 < scale < 2**13 and trainer.change()[trainer.flat.learning].any()
    assert trainer.flat.values.isfinite().all()


def test_fp32_is_strict_and_the_users_settings_return():
    convolutions = torch.backends.cudnn.conv
    before = convolutions.fp32_precision
    with cudnn_settings("fp32", search=True):
        assert convolutions.fp32_precision == "ieee" and torch.backends.cudnn.benchmark
    assert convolutions.fp32_precision == before and not torch.backends.cudnn.benchmark
    assert torch.backends.cudnn.allow_tf32  # which raises if the settings were left mixed


def test_a_device_without_a_precision_says_so(monkeypatch, caplog):
    card = torch.device("cuda", 0)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (8, 6))
    assert settle_precision(None, card, default="tf32") == "tf32"
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 5))
    assert settle_precision(None, card, default="tf32") == "fp32"
    with pytest.raises(DarknetError, match="too old for bf16: use fp16"):
        settle_precision("bf16", card)
    assert settle_precision("bf16", CPU) == "fp32" and "is for GPUs" in caplog.text
