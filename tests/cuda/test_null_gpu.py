"""The command line and our real library, through torch's real CUDA layer, on the null GPU."""

import http.client
import re
import subprocess
import sys
from contextlib import closing

import pytest
import torch

import null_gpu
from project import COMMAND, TINY_LAYERS, TRAIN, run, save_lively_weights, step_lines, tiny_project

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(bool(null_gpu.why_unavailable()), reason=null_gpu.why_unavailable()),
]


@pytest.fixture(scope="module")
def _kernels_trusted():
    null_gpu.prepare(gpus=2)


@pytest.fixture
def on_card(_kernels_trusted, tmp_path):
    """`on_card(**settings)` is an environment whose traces go to tmp_path/traces."""
    (tmp_path / "traces").mkdir()
    return lambda **settings: null_gpu.environment(trace=tmp_path / "traces", **settings)


def assert_no_fallback(output, folder):
    assert "native cuda kernels" in output and not re.search("slower|slowly|failed", output)
    traces = null_gpu.traces(folder / "traces")
    assert not any(trace.counts["breach"] or trace.counts["stray"] for trace in traces)
    return traces


def test_the_scenarios(tmp_path):
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
    done = subprocess.run(
        [*command, f"--basetemp={tmp_path / 'temporary'}", null_gpu.HERE / "scenarios.py"],
        cwd=null_gpu.ROOT,
        env=null_gpu.environment(gpus=3, sm2=61, trace=tmp_path),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-2000:]


def test_the_main_job_on_two_cards_talks_only_when_it_averages(on_card, tmp_path):
    tiny_project(tmp_path, TINY_LAYERS + "random=1\n", max_batches=48, width=64, height=64)
    flags = "-gpus", "0,1", "-recipe", "fast", "-map_every", 12, "-seed", 1
    output = run(tmp_path, *TRAIN, *flags, env=on_card(gpus=2)).stdout
    assert output.count("mean_average_precision") == 4 and "NCCL" in output
    assert [line.iteration for line in step_lines(output)] == list(range(2, 49, 2))
    for trace in assert_no_fallback(output, tmp_path):
        launches, waits, messages = null_gpu.steady_round(trace)
        assert launches <= 2 * 20 and waits == messages == 0


@pytest.mark.parametrize("flags", [("-sync", "exact"), ("-precision", "fp16", "-map_device", 1)])
def test_darknets_recipe_on_two_cards(flags, on_card, tmp_path):
    output = run(
        tiny_project(tmp_path), *TRAIN, "-gpus", "0,1", "-map", *flags, env=on_card(gpus=2)
    ).stdout
    assert step_lines(output)[-1].iteration == 12 and "mean_average_precision" in output
    assert all(trace.counts["replay"] for trace in assert_no_fallback(output, tmp_path))


def test_a_run_whose_nccl_hangs_goes_on_over_gloo(on_card, tmp_path):
    environment = on_card(gpus=2, nccl="hangs")
    output = run(tiny_project(tmp_path), *TRAIN, "-gpus", "0,1", env=environment).stdout
    assert output.count("NCCL_P2P_DISABLE=1") == 1 and step_lines(output)[-1].iteration == 12
    assert all(trace.counts["all-reduce"] == 1 for trace in null_gpu.traces(tmp_path / "traces"))


@pytest.fixture
def model(tmp_path):
    save_lively_weights(tiny_project(tmp_path) / "net.cfg", tmp_path / "net.weights")
    return "obj.data", "net.cfg", "net.weights"


@pytest.mark.skipif(not (torch.version.cuda or "").startswith("13"), reason="it has code for sm_61")
def test_an_old_card_leaves_detection_to_the_next_or_to_the_cpu(on_card, model, tmp_path):
    words = "detector", "test", *model, "images/valid1.jpg", "-dont_show"
    output = run(tmp_path, *words, env=on_card(gpus=2, sm0=61)).stdout
    assert re.search(r"GPU 1 .*, because .* no code for GPU 0 .* CUDA 12\.6", output)
    assert "Warning" not in output and "slower" not in output
    assert null_gpu.traces(tmp_path / "traces")
    output = run(tmp_path, *words, env=on_card(sm=61)).stdout
    assert re.search(r"the CPU, because .* no code for GPU 0 .* CUDA 12\.6", output)


def test_a_warm_service_searches_and_records_nothing(on_card, model, tmp_path):
    pytest.importorskip("aiohttp")
    with subprocess.Popen(
        [*COMMAND, "serve", *model, "-port", "0"],
        cwd=tmp_path, env=on_card(), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True,
    ) as service:  # fmt: skip
        try:
            port = next(
                m[1] for line in service.stdout if (m := re.search(r"http://.*:(\d+)", line))
            )
            path = tmp_path / "traces" / str(service.pid)
            start = path.stat().st_size
            with closing(http.client.HTTPConnection("127.0.0.1", int(port), timeout=300)) as client:
                client.request("POST", "/detect", (tmp_path / "images/valid1.jpg").read_bytes())
                assert client.getresponse().status == 200
        finally:
            service.kill()
    counts = null_gpu.Trace.read(path, start).counts
    assert (counts["replay"], counts["search"], counts["timing"], counts["capture"]) == (1, 0, 0, 0)
