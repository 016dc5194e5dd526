"""A run ends, says why, and leaves no process behind."""

import os
import re
import signal
import sys
import time
from subprocess import DEVNULL, PIPE

import psutil
import pytest
from training.live import with_patch

from darknetpy.formats.weights import read_weights
from project import COMMAND, ENVIRONMENT, TRAIN, run, step_lines, tiny_project, wait_until

TWO = "-gpus", "cpu,cpu"


@pytest.fixture
def endless(tmp_path):
    return tiny_project(
        tmp_path, data="savelast=100000000\n", max_batches=10**7, learning_rate=0.0001
    )


def test_killing_the_launcher_leaves_no_worker_holding_memory(endless, start):
    live = start(endless, *TWO)
    ranks = live.wait_for_iteration(4)
    assert len(ranks) == 2
    ranks[1].suspend()  # not even one that cannot run
    live.process.kill()
    wait_until(lambda: not live.survivors(), seconds=5)


def test_a_dead_rank_ends_the_run_with_its_cause_said_once(endless, start):
    live = start(endless, *TWO)
    live.wait_for_iteration(4)[1].kill()
    assert live.finish(seconds=30) == 1
    (error,) = [line for line in live.output.splitlines() if line.startswith("error")]
    assert "replica 1" in error and "SIGKILL" in error
    rescued = read_weights(endless / "backup/net_rescue.weights")
    assert rescued.seen >= step_lines(live.output)[-1].images
    assert not live.survivors()


def test_a_frozen_rank_does_not_stop_the_run_silently(endless, start):
    live = start(endless, *TWO, "-stall_timeout", 8)
    live.wait_for_iteration(4)[1].suspend()
    assert live.finish() == 1
    assert "no progress for 8 s" in live.output
    assert "replica 1 (device cpu) does not answer" in live.output
    assert "Stacks of replica 0" in live.output and re.search("in all_(reduce|gather)", live.output)
    assert not live.survivors()


def test_a_stalled_read_is_reported_with_the_stacks_and_the_file(endless, start):
    live = start(endless, "-stall_timeout", 8, "-cache", "off", "-seed", 1)
    live.wait_for_iteration(20)  # when every image has passed its checks
    os.mkfifo(endless / "pipe")  # whose opening blocks, as on a dead network disk
    os.replace(endless / "pipe", endless / "images/train3.jpg")
    assert live.finish() == 1
    assert "is reading images/train3.jpg" in live.output and "in _next_batch" in live.output
    assert (
        read_weights(endless / "backup/net_last.weights").seen == step_lines(live.output)[-1].images
    )


SLOW_DISK = """
import os, sys, time
def hook(event, arguments):
    if event == "open" and str(arguments[0]).endswith("{name}") and os.path.exists("slow"):
        time.sleep({seconds})
sys.addaudithook(hook)
"""


def test_a_slow_data_check_is_no_stall(tmp_path):
    tiny_project(tmp_path)
    env = with_patch(tmp_path, SLOW_DISK.format(name="train3.txt", seconds=10))
    (tmp_path / "slow").touch()
    assert step_lines(run(tmp_path, *TRAIN, "-stall_timeout", 8, env=env).stdout)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_ranks_have_equal_work_and_memory_and_use_no_fork_shm_or_open_port(endless, start):
    env = {key: value for key, value in ENVIRONMENT.items() if key != "OMP_NUM_THREADS"}
    live = start(endless, *TWO, "-map_every", 20, env=env)
    ranks = live.wait_for_iteration(60)
    assert len(ranks) == 2  # the loaders are threads
    for process in (live.process, *ranks):
        listening = [c for c in process.net_connections("inet") if c.status == psutil.CONN_LISTEN]
        assert all(connection.laddr.ip in ("127.0.0.1", "::1") for connection in listening)
        assert not [m.path for m in process.memory_maps() if m.path.startswith("/dev/shm")]
    assert not [m.path for m in live.process.memory_maps() if "libtorch" in m.path]
    first, second = (rank.memory_info().rss for rank in ranks)
    assert first == pytest.approx(second, rel=0.05)
    threads = int(live.output.split(" kernels, ")[1].split()[0])
    assert threads <= max(os.cpu_count() // 2, 1)


def test_a_closed_pipe_saves_and_ends_the_run(endless):
    with psutil.Popen(
        [*COMMAND, *TRAIN], cwd=endless, env=ENVIRONMENT, stdout=PIPE, stderr=DEVNULL
    ) as process:
        next(line for line in process.stdout if b"hours left" in line)
        process.stdout.close()
        assert process.wait(300) == 128 + signal.SIGPIPE
    assert (endless / "backup/net_last.weights").exists()


def test_a_second_signal_exits_at_once(endless, start):
    live = start(endless, *TWO)
    live.wait_for_iteration(4)[1].suspend()  # so that the round can never end
    live.process.send_signal(signal.SIGINT)
    live.wait_for(lambda text: "Signal again" in text)
    time.sleep(0.2)  # or it would count as an echo of the first
    live.process.send_signal(signal.SIGINT)
    assert live.finish() == 130
    assert not live.survivors()


def test_a_missing_gpu_is_an_error_and_no_cpu_run(tmp_path):
    output = run(tiny_project(tmp_path), *TRAIN, "-gpus", "cpu,77", status=1).stdout
    assert output.count("GPU 77 was asked for") == 1 and not step_lines(output)
