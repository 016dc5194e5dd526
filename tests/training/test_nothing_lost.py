"""Checkpoints, interruptions and resuming."""

import resource
import shutil
import signal
import struct

import pytest
from training.live import with_patch

from benchmarks.shapes import HEAD, convolution
from darknetpy.formats.model_record import read_record
from darknetpy.formats.training_state import read_state
from darknetpy.formats.weights import read_weights
from project import TRAIN, run, step_lines, tiny_project

LAST, BEST, FINAL = (f"backup/net_{kind}.weights" for kind in ("last", "best", "final"))
# Everything that is random or has a memory.
LAYERS = convolution(8, stride=2) + "[dropout]\n" + convolution(8, stride=2) + HEAD + "random=1\n"
NET = {"max_batches": 60, "mosaic": 1, "blur": 5, "gaussian_noise": 9, "resize_step": 8}

# Holds the run up at one read, so that a signal surely arrives in mid-run.
GATE = """
import itertools, os, sys, time
reads = itertools.count()
def hook(event, arguments):
    if event == "open" and str(arguments[0]).endswith(".jpg") and next(reads) == 150:
        while not os.path.exists("open"):
            time.sleep(0.01)
sys.addaudithook(hook)
"""


@pytest.mark.parametrize(
    ("flags", "number", "net"),
    [
        (
            ["-gpus", "cpu"],
            signal.SIGINT,
            {"adam": 1, "ema_alpha": 0.9, "max_batches": 50, "policy": "random"},
        ),
        (["-gpus", "cpu,cpu"], signal.SIGTERM, {}),
        (["-gpus", "cpu,cpu", "-sync", "exact"], signal.SIGINT, {}),
    ],
    ids=["one", "weights", "exact"],
)
def test_neither_an_interruption_nor_map_changes_a_bit(tmp_path, start, flags, number, net):
    tiny_project(tmp_path, LAYERS, **{**NET, **net})
    run(tmp_path, *TRAIN, *flags, "-seed", 3)
    straight = (tmp_path / FINAL).read_bytes()
    shutil.rmtree(tmp_path / "backup")

    flags = [*flags, "-map_every", 24]
    live = start(
        tmp_path,
        *flags,
        "-seed",
        3,
        "-cache",
        "off",
        env=with_patch(tmp_path, GATE),
        start_new_session=True,
    )
    processes = live.wait_for_iteration(4)
    for process in (live.process, *processes):  # as a terminal or a scheduler does
        process.send_signal(number)
    live.wait_for(lambda text: "Signal again" in text)
    (tmp_path / "open").touch()
    assert live.finish() == 128 + number
    stopped_at = step_lines(live.output)[-1]
    assert read_weights(tmp_path / LAST).seen == stopped_at.images
    assert not (tmp_path / FINAL).exists()

    output = run(tmp_path, *TRAIN, LAST, *flags).stdout
    assert "reset" not in output and step_lines(output)[0].iteration > stopped_at.iteration
    assert (tmp_path / FINAL).read_bytes() == straight


@pytest.fixture(scope="module")
def halfway(tmp_path_factory):
    folder = tiny_project(tmp_path_factory.mktemp("halfway"), data="savelast=4\n", max_batches=8)
    run(folder, *TRAIN, "-gpus", "cpu,cpu", "-seed", 1, "-map")
    return folder


@pytest.fixture
def project(halfway, tmp_path):
    """A run of two replicas that got to iteration 8."""
    return shutil.copytree(halfway, tmp_path / "copy")


ON = "-set", "max_batches=12", "-gpus", "cpu"


def test_two_replicas_give_an_earlier_best_the_score_that_it_had(project):
    stored = read_state(project / BEST)[0].best_score
    output = run(project, *TRAIN, LAST, *ON[:2], "-gpus", "cpu,cpu", "-map").stdout
    assert "the one to beat" not in output
    record, _ = read_state(project / FINAL)
    assert record.best_score == max(stored, record.scores[-1][1]) and record.scores[-1][0] == 12


def test_another_number_of_devices_resets_momentum_alone(project):
    output = run(project, *TRAIN, LAST, *ON).stdout
    assert "Momentum is reset, because the run had 2 devices and now has 1" in output


def test_without_its_state_a_run_resumes_and_says_what_it_reset(project):
    for path in (project / "backup").glob("*.state"):
        path.unlink()
    best = (project / BEST).read_bytes()
    output = run(project, *TRAIN, LAST, *ON, "-map").stdout
    assert "momentum, the seed, the best mAP and the history are reset" in output
    assert step_lines(output)[0].iteration == 9
    assert best in [path.read_bytes() for path in project.glob("backup/net_best*.weights")]


def test_finished_weights_are_an_error_that_names_clear(project):
    before = (project / FINAL).read_bytes()
    assert "-clear" in run(project, *TRAIN, FINAL, status=1).stdout
    assert (project / FINAL).read_bytes() == before
    assert step_lines(run(project, *TRAIN, FINAL, "-clear").stdout)[0].iteration == 1


def test_a_backbone_with_the_old_header_starts_a_run(project):
    first_layer = read_weights(project / FINAL).values[: 4 * 8 + 8 * 27]
    (project / "net.conv.1").write_bytes(struct.pack("<4i", 0, 1, 0, 0) + first_layer.tobytes())
    (project / "net.cfg").write_text(
        (project / "net.cfg").read_text().replace("stride=2\n", "stride=2\nlearning_rate=0\n", 1)
    )
    assert "holds the first 1 layers" in run(project, *TRAIN, "net.conv.1").stdout
    trained = read_weights(project / FINAL).values
    assert (trained[32 : len(first_layer)] == first_layer[32:]).all()  # learning_rate=0 kept them


def test_a_full_disk_leaves_the_previous_checkpoint_whole(project):
    before = {path: path.read_bytes() for path in (project / "backup").glob("net_*.weights*")}

    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    output = run(project, *TRAIN, LAST, *ON, status=1, preexec_fn=little_room).stdout
    assert "net_last.weights" in output.splitlines()[-1]
    assert {
        path: path.read_bytes() for path in (project / "backup").glob("*net_*.weights*")
    } == before


KILL_AT_RENAME = """
import itertools, os, sys
renames = itertools.count()
def hook(event, arguments):
    if event == "os.rename" and "net_last" in str(arguments[1]) and arguments[0] != arguments[1]:
        if next(renames) == {number}:
            os.kill(os.getpid(), 9)
sys.addaudithook(hook)
"""


@pytest.mark.parametrize(("number", "iteration"), [(1, 8), (2, 8), (3, 12), (4, 12)])
def test_a_kill_at_any_stage_of_a_save_leaves_a_matching_pair(project, number, iteration):
    env = with_patch(project, KILL_AT_RENAME.format(number=number))
    run(project, *TRAIN, LAST, *ON, status=1, env=env)
    assert read_weights(project / LAST).seen == iteration * 4
    assert read_state(project / LAST)[0].devices == {8: 2, 12: 1}[iteration]
    assert bool(read_record(project / LAST).overrides) == (iteration == 12)


def test_a_diverged_run_stops_every_rank_with_advice_and_saves_nothing(project):
    before = (project / LAST).read_bytes()
    flags = "-gpus", "cpu,cpu", "-set", "max_batches=99", "-set", "learning_rate=1e30"
    output = run(project, *TRAIN, LAST, *flags, status=1).stdout
    assert output.count("diverged") == 1 and "-lr_scale 1 or -sync exact" in output
    assert (project / LAST).read_bytes() == before


def test_backup_is_created_and_locked_before_the_first_step(tmp_path, start):
    tiny_project(tmp_path, max_batches=10**7, learning_rate=0.0001)
    data = (tmp_path / "obj.data").read_text()
    (tmp_path / "obj.data").write_text(data.replace("= backup", "= deep/er"))
    start(tmp_path).wait_for_iteration(1)
    second = run(tmp_path, *TRAIN, status=1).stdout
    assert "deep/er: another run has locked" in second and not step_lines(second)


def test_an_unwritable_backup_is_refused_before_the_first_step(tmp_path):
    (tiny_project(tmp_path) / "backup").write_text("a file")
    output = run(tmp_path, *TRAIN, status=1).stdout
    assert "backup: cannot write in this folder" in output and not step_lines(output)
