"""Reruns, pipes, restarts and outages, with real processes."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest
from training.live import with_patch

import darknetpy
from darknetpy.formats.training_state import read_state
from darknetpy.formats.weights import read_weights
from project import COMMAND, ENVIRONMENT, TRAIN, run, step_lines, tiny_project, wait_until

LAST, BEST, FINAL = (f"backup/net_{kind}.weights" for kind in ("last", "best", "final"))
TWO = "-gpus", "cpu,cpu", "-seed", 1, "-recipe", "fast", "-cache", "off"


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    folder = tiny_project(tmp_path_factory.mktemp("whole"), data="savelast=8\n", max_batches=80)
    # What some platforms set in every container.
    preset = {"RANK": "0", "WORLD_SIZE": "1", "MASTER_ADDR": "localhost", "MASTER_PORT": "29500"}
    assert "2 replicas" in run(folder, *TRAIN, *TWO, "-map", env=ENVIRONMENT | preset).stdout
    return folder


@pytest.fixture
def project(undisturbed, tmp_path):
    return shutil.copytree(undisturbed, tmp_path / "copy", ignore=shutil.ignore_patterns("backup"))


def test_up_arrow_and_enter_loses_nothing_and_resume_has_nothing_to_do(undisturbed, tmp_path):
    folder = shutil.copytree(undisturbed, tmp_path / "copy")
    before = {path.name: path.read_bytes() for path in folder.glob("backup/net_*")}
    command = *TRAIN, "-map", "-set", "max_batches=2"
    assert run(folder, *command).stdout.count("were moved to backup/net_2") == 1
    (subfolder,) = (path for path in folder.glob("backup/*") if path.is_dir())
    assert {path.name: path.read_bytes() for path in subfolder.glob("net_*")} == before
    output = run(folder, *command, "-resume").stdout
    assert "already reached iteration 2" in output and "moved" not in output


DIES_ONCE = """
import os, sys
def hook(event, arguments):
    if event == "open" and str(arguments[0]).endswith(".jpg") and os.environ.get("RANK") == "1":
        if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0" and os.path.exists("{last}"):
            os.kill(os.getpid(), 9)
sys.addaudithook(hook)
"""


def test_a_restart_under_torchrun_resumes(undisturbed, project, start):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--max-restarts=1"]
    torchrun += ["--local-addr=127.0.0.1", "--nproc-per-node=2", "-m", "darknetpy", *TRAIN]
    env = with_patch(project, DIES_ONCE.format(last=LAST))
    live = start(project, *TWO, command=torchrun, env=env)
    assert live.process.wait(300) == 0, live.output[-3000:]
    assert live.output.count("Starting from random") == live.output.count("Resuming at") == 1
    assert (project / FINAL).read_bytes() == (undisturbed / FINAL).read_bytes()


# One replica gets no more images after so many steps.
OUTAGE = """
import itertools
from darknetpy.errors import DarknetError
from darknetpy.training.loop import Loop
run = Loop.run
def failing(batches):
    yield from itertools.islice(batches, {steps})
    raise DarknetError("the disk is gone")
def patched(self, clock):
    if self.sync.replicas.rank == {rank}:
        self.batches = failing(self.batches)
    return run(self, clock)
Loop.run = patched
"""


@pytest.mark.parametrize(("rank", "steps"), [(1, 5), (0, 6)], ids=["inside", "at its start"])
def test_a_lost_disk_stops_a_round_with_a_save_from_which_the_run_ends_unchanged(
    undisturbed, project, rank, steps
):
    outage = OUTAGE.format(rank=rank, steps=steps)
    env = with_patch(
        project, f"import sys\nif 'launcher.rank' in str(sys.orig_argv): exec({outage!r})"
    )
    output = run(project, *TRAIN, *TWO, "-resume", status=1, env=env).stdout
    assert output.count("the disk is gone") == 1 and step_lines(output)[-1].iteration == 2 * steps
    record, _ = read_state(project / LAST)
    assert read_weights(project / LAST).seen == 8 * steps and record.into_round == steps % 2
    assert record.steps_ahead[rank] == 0 and record.steps_ahead[1 - rank] == 2 - steps % 2
    run(project, *TRAIN, *TWO, "-resume")
    assert (project / FINAL).read_bytes() == (undisturbed / FINAL).read_bytes()


# Between the scores, the validation images vanish, are emptied and return, and `backup` is deleted.
MISHAPS = """
import glob, itertools, os, shutil, sys
saves, kept = itertools.count(1), {}
def hook(event, arguments):
    if event == "os.rename" and str(arguments[1]).endswith("net_last.weights.state"):
        save = next(saves)
        for path in glob.glob("images/valid*.jpg") if save == 2 else ():
            kept[path] = open(path, "rb").read()
            os.unlink(path)
        for path, content in kept.items() if save in (3, 4) else ():
            with open(path, "wb") as file:
                file.write(content if save == 4 else b"")
        if save == 4:  # in the middle of a save
            shutil.rmtree("backup")
sys.addaudithook(hook)
"""


def test_an_outage_costs_its_own_scores_only_and_a_deleted_backup_returns(tmp_path):
    env = with_patch(tiny_project(tmp_path, max_batches=20), MISHAPS)
    output = run(tmp_path, *TRAIN, "-map_every", 4, env=env).stdout
    for iteration in 8, 12:
        assert f"mAP of iteration {iteration} failed (7 of 7 validation images" in output
    scores = read_state(tmp_path / FINAL)[0].scores
    assert [row[0] for row in scores] == [4, 16, 20] and all(row[2] > 0 for row in scores)
    assert "made again" in output and read_state(tmp_path / BEST)
    last_line = (tmp_path / "backup/net_log.jsonl").read_text().splitlines()[-1]
    assert json.loads(last_line)["finished"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGUSR1], ids=lambda number: number.name)
def test_a_signal_that_also_ends_tee_still_saves(tmp_path, number):
    tiny_project(tmp_path, data="savelast=100000000\n", max_batches=10**7, learning_rate=0.0001)
    env = {key: value for key, value in ENVIRONMENT.items() if key != "PYTHONUNBUFFERED"}
    common = {"cwd": tmp_path, "env": env, "stderr": subprocess.STDOUT}
    with subprocess.Popen(
        [*COMMAND, *TRAIN], stdout=subprocess.PIPE, start_new_session=True, **common
    ) as train:
        try:
            tee = subprocess.Popen(
                ["tee", "log"], stdin=train.stdout, stdout=subprocess.DEVNULL, **common
            )
            train.stdout.close()
            log = tmp_path / "log"
            wait_until(lambda: log.exists() and "hours left" in log.read_text())
            os.killpg(train.pid, number)
            tee.kill()
            tee.wait()
            assert train.wait(300) == 128 + number
        finally:
            train.kill()
    assert read_weights(tmp_path / LAST).seen >= step_lines(log.read_text())[-1].images


def test_an_exception_from_the_callback_saves_and_is_raised(tmp_path, monkeypatch):
    monkeypatch.chdir(tiny_project(tmp_path, max_batches=10**7, learning_rate=0.0001))
    heard = []

    def callback(record):
        heard.append(record["event"])
        if record["event"] == "step":
            raise OSError("the tracker is away")

    with pytest.raises(OSError, match="the tracker is away"):
        darknetpy.train("obj.data", "net.cfg", gpus="cpu", quiet=True, callback=callback)
    assert heard == ["start", "step"] and read_state(tmp_path / LAST)
