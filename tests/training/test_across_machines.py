"""The same command under torchrun, on two network namespaces that share no folder."""

import os
import shutil
import subprocess
import sys

import pytest
from training.simulation import write_start

from project import TRAIN, run, step_lines, tiny_project

ADDRESSES = "10.231.0.1", "10.231.0.2"


@pytest.fixture
def machines():
    names = [f"darknetpy-{os.getpid()}-{number}" for number in range(2)]

    def ip(*words):
        return subprocess.run(["ip", *words], capture_output=True).returncode == 0

    if not shutil.which("ip") or not ip("netns", "add", names[0]):
        pytest.skip("network namespaces need root and iproute2")
    try:
        assert ip("netns", "add", names[1])
        assert ip(
            "-n", names[0], "link", "add", "wire", "type", "veth", "peer", "wire", "netns", names[1]
        )
        for name, address in zip(names, ADDRESSES, strict=True):
            assert ip("-n", name, "address", "add", f"{address}/30", "dev", "wire")
            assert ip("-n", name, "link", "set", "wire", "up") and ip(
                "-n", name, "link", "set", "lo", "up"
            )
        yield names
    finally:
        for name in names:
            ip("netns", "delete", name)


def start_on_both(start, machines, folders, *words):
    masters = "127.0.1.1", ADDRESSES[0]  # as Debian resolves the master's name, there and elsewhere

    def command(number):
        return [
            "ip", "netns", "exec", machines[number], sys.executable, "-m", "torch.distributed.run",
            "--nnodes=2", "--nproc-per-node=1", f"--node-rank={number}",
            f"--master-addr={masters[number]}", "--master-port=29500", "-m", "darknetpy", *TRAIN,
        ]  # fmt: skip

    return [start(folders[n], *words, "-gpus", "cpu", command=command(n)) for n in range(2)]


def test_two_machines_resume_from_one_disk_and_equal_two_local_replicas(machines, start, tmp_path):
    folders = [tiny_project(tmp_path / name, data="savelast=8\n") for name in ("first", "second")]
    first, second = folders
    run(first, *TRAIN, write_start(first), "-gpus", "cpu,cpu", "-seed", 1)
    wanted = (first / "backup/net_final.weights").read_bytes()
    (first / "backup/net_final.weights").unlink()

    leader, follower = start_on_both(start, machines, folders, "backup/net_last.weights", "-map")

    assert leader.finish() == follower.finish() == 0
    assert (first / "backup/net_final.weights").read_bytes() == wanted
    assert [line.iteration for line in step_lines(leader.output)] == [10, 12]
    assert "mean_average_precision" in leader.output
    assert "avg loss" not in follower.output and not list(second.glob("backup/*"))


def test_a_dead_rank_on_another_machine_ends_the_run(machines, start, tmp_path):
    folders = [
        tiny_project(tmp_path / name, max_batches=10**7, learning_rate=0.0001) for name in "ab"
    ]
    leader, follower = start_on_both(start, machines, folders)
    leader.wait_for_iteration(4)
    follower.wait_for(lambda _: True)
    follower.process.kill()  # torchrun itself, which leaves its workers to notice

    assert leader.process.wait(30) != 0
    assert leader.output.count("lost touch with another replica") == 1
    assert not leader.survivors() and not follower.survivors()
