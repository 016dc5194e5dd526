"""What a run does with the files that it finds in `backup`, and what it says of them."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from training.in_process import prepared, train

from darknetpy import system
from darknetpy.errors import DarknetError
from darknetpy.formats.training_state import read_state, write_checkpoint
from darknetpy.formats.weights import read_weights
from darknetpy.training.backup import Backup
from darknetpy.training.progress import Diverged
from project import tiny_project

BACKUP = Path("backup")
LAST, BEST, FINAL = (BACKUP / f"net_{kind}.weights" for kind in ("last", "best", "final"))
RELEASED = Path(__file__).with_name("released")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("net_*.weights*")}


def subfolders():
    return sorted(path for path in BACKUP.iterdir() if path.is_dir())


def iterations(run):
    return [event["iteration"] for event in run.events("Stepped")]


@pytest.fixture
def empty(tmp_path, monkeypatch):
    monkeypatch.chdir(tiny_project(tmp_path, data="savelast=5\nsaveweights=4\n"))


@pytest.fixture
def earlier(empty):
    """The files of a finished run, whose `_last` is at iteration 10 of 12."""
    train(map=True)
    return contents(BACKUP)


@pytest.mark.parametrize("start", [{}, {"weights": BEST, "clear": True}], ids=["fresh", "cleared"])
def test_a_new_run_moves_the_earlier_one_aside_and_nothing_else(earlier, start, caplog):
    others = [BACKUP / name for name in ("net_2_last.weights", "net_notes.txt", "a_best.weights")]
    for path in others:
        path.touch()
    train(seed=2, **start)
    (subfolder,) = subfolders()
    assert contents(subfolder) == earlier and all(path.exists() for path in others)
    assert not BEST.exists() and caplog.text.count(str(subfolder)) == 1
    train(seed=3)
    assert len(subfolders()) == 2 and contents(subfolder) == earlier


def test_another_runs_checkpoint_does_not_continue_this_one(earlier):
    shutil.move(BACKUP, "elsewhere")
    train(seed=2, map=True)
    own = contents(BACKUP)
    train("elsewhere/net_last.weights")
    assert [contents(one) for one in subfolders()] == [own]


def test_a_run_that_cannot_start_moves_nothing(earlier):
    Path("train.txt").write_text("gone.jpg\n")
    with pytest.raises(DarknetError):
        train()
    assert contents(BACKUP) == earlier and not subfolders()


def test_going_back_to_an_earlier_checkpoint_keeps_the_later_ones(earlier):
    with prepared(BACKUP / "net_4.weights"):
        assert set(contents(BACKUP)) == {
            "net_4.weights",
            "net_4.weights.json",
            BEST.name,
            f"{BEST.name}.json",
            f"{BEST.name}.state",
        }
    assert [contents(one) for one in subfolders()] == [earlier]


def test_a_move_that_was_cut_short_is_finished(earlier):
    (BACKUP / ".net.moving").mkdir()
    BEST.rename(BACKUP / ".net.moving" / BEST.name)
    backup = Backup(BACKUP, "net")
    backup.claim()
    assert [contents(one) for one in subfolders()] == [earlier] and not backup.resume_point()


def test_resume_starts_goes_on_and_finishes(empty):
    flags = {"resume": True, "clear": True, "map": True}
    assert iterations(train(**flags)) == [*range(1, 13)]
    whole = FINAL.read_bytes()
    written = FINAL.stat().st_ino
    assert iterations(train(**flags)) == [] and FINAL.stat().st_ino == written
    FINAL.unlink()
    assert iterations(train(**flags)) == [11, 12] and FINAL.read_bytes() == whole
    assert iterations(train(overrides={"max_batches": 13}, **flags)) == [13]
    assert not subfolders()


def test_resume_makes_up_for_a_stop_after_the_last_step(empty):
    train(overrides={"max_batches": 10})
    FINAL.unlink()
    run = train(overrides={"max_batches": 10}, resume=True, map=True)
    assert not iterations(run) and FINAL.read_bytes() == LAST.read_bytes() == BEST.read_bytes()


@pytest.mark.parametrize(("job", "first"), [("7", 11), ("8", 1)])
def test_a_requeued_job_resumes_its_own_run_only(empty, monkeypatch, job, first):
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    train()
    FINAL.unlink()
    monkeypatch.setenv("SLURM_JOB_ID", job)
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    assert iterations(train())[0] == first


def test_a_requeued_job_takes_no_finished_run_for_its_own(earlier, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    assert iterations(train())[0] == 1 and [contents(one) for one in subfolders()] == [earlier]


def test_a_run_that_goes_on_without_its_best_makes_a_new_one(earlier):
    BEST.unlink()
    record, buffers = read_state(FINAL)
    record.best_score = 0.99
    write_checkpoint(FINAL, [FINAL.read_bytes()], record, buffers)
    train(resume=True, map=True, overrides={"max_batches": 13})
    assert BEST.read_bytes() == FINAL.read_bytes()


def test_another_batch_keeps_darknets_count_and_says_so(earlier, caplog):
    run = train(FINAL, overrides={"batch": 8, "max_batches": 8}, map=True)
    assert "batch=4 and now has 8" in caplog.text and "iteration 12 becomes 6" in caplog.text
    assert [contents(one) for one in subfolders()] == [earlier]  # with the first _8
    assert iterations(run) == [7, 8] and [row[0] for row in run.record.scores] == [6, 8]


@pytest.mark.parametrize("folder", sorted(RELEASED.iterdir()), ids=lambda folder: folder.name)
def test_a_released_checkpoint_resumes_with_nothing_reset(empty, folder, caplog):
    shutil.copytree(folder, BACKUP, dirs_exist_ok=True)
    _, (buffers,) = read_state(LAST)
    with prepared(resume=True, seed=None) as run:
        assert run.optimiser.state().keys() == buffers.keys()
        assert all((run.optimiser.state()[name] == buffers[name]).all() for name in buffers)
        run.train()
    assert iterations(run) == [9, 10, 11, 12] and run.record.seed == 1 and not caplog.text
    assert run.record.loss == "darknet" and not run.network.aligned_loss
    train(folder / LAST.name, overrides={"batch": 8})
    assert "iteration 8 becomes 4" in caplog.text


def test_a_released_log_keeps_its_records_and_their_keys(empty):
    import darknetpy

    def records():
        return list(map(json.loads, (BACKUP / "net_log.jsonl").read_text().splitlines()))

    shutil.copytree(RELEASED / "version-1", BACKUP, dirs_exist_ok=True)
    old = records()
    darknetpy.train("obj.data", "net.cfg", resume=True, map=True, gpus="cpu", quiet=True)
    assert records()[: len(old)] == old
    new = {record["event"]: record for record in records()[len(old) :]}
    assert all(record.keys() <= new[record["event"]].keys() for record in old)


def test_a_checkpoint_that_cannot_be_replaced_is_saved_beside_it_and_resumed(empty, monkeypatch):
    train()
    whole, replace = FINAL.read_bytes(), system.replace

    def as_when_held_open(source, target):
        if Path(target).name == LAST.name and LAST.exists():
            raise PermissionError(13, "in use")
        replace(source, target)

    monkeypatch.setattr(system, "replace", as_when_held_open)
    Path("obj.data").write_text(Path("obj.data").read_text().replace("savelast=5", "savelast=3"))
    with prepared() as run:
        update = run.optimiser.update
        run.optimiser.update = lambda rate, at, *rest: (
            update(rate, at, *rest),
            at == 10 and run.link.request_stop(),
        )
        run.train()
    assert sorted(path.name for path in BACKUP.glob("net_last*.weights")) == [
        LAST.name, "net_last_10.weights",
    ]  # fmt: skip
    assert run.events("Ended")[0]["weights"].endswith("net_last_10.weights")
    assert iterations(train(resume=True)) == [11, 12] and FINAL.read_bytes() == whole


def test_a_fault_inside_a_step_saves_the_step_before(empty):
    train()
    whole = FINAL.read_bytes()
    with prepared() as run:
        losses, calls = run.network.head_losses, iter(range(99))
        # From the second mini-batch of iteration 8, when the rolling statistics have already moved.
        run.network.head_losses = lambda *given: (
            losses(*given) if next(calls) < 15 else bytes(2**62)
        )
        with pytest.raises(DarknetError, match="no longer fits"):
            run.train()
    assert iterations(train(resume=True))[0] == 8 and FINAL.read_bytes() == whole


def test_statistics_that_are_read_late_change_nothing_and_save_no_divergence(empty):
    prompt = train(map_every=6)
    whole = contents(BACKUP)
    with prepared(map_every=6) as late:
        late.progress.late = True
        step, reported = late.optimiser.update, []
        late.optimiser.update = lambda *given: reported.append(iterations(late)) or step(*given)
        late.train()
    assert reported[1:5] == [[], [1], [1, 2], [1, 2, 3, 4]]  # iteration 4 is saved
    assert contents(BACKUP).keys() == whole.keys() and FINAL.read_bytes() == whole[FINAL.name]
    assert late.record.losses == prompt.record.losses

    with prepared() as run:
        run.progress.late = True
        run.optimiser.update = lambda _, at, *__: at == 10 and run.weights.values.fill_(torch.nan)
        with pytest.raises(Diverged, match="iteration 10"):
            run.train()
    assert read_weights(LAST).seen == 5 * 4
