"""What the weights remember of their run, and what `-resume` does when the project has changed."""

import shutil
from pathlib import Path

import pytest
from training.in_process import prepared, train

import darknetpy
from darknetpy.errors import DarknetError
from darknetpy.formats.model_record import read_record
from darknetpy.formats.training_state import read_state, write_checkpoint
from darknetpy.model.spec import read_spec
from darknetpy.training.tasks.score import Score
from project import tiny_project

BACKUP = Path("backup")
LAST, BEST, FINAL = (BACKUP / f"net_{kind}.weights" for kind in ("last", "best", "final"))
SMALL = {"width": 24, "height": 16, "letter_box": 1}
LONGER = {"resume": True, "overrides": {"max_batches": 14}}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tiny_project(tmp_path, data="savelast=5\nsaveweights=6\n"))


def plan_of(run):
    return "\n".join(run.events("Planned")[0]["plan"])


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))


def train_with_scores(*scores, **options):
    """Each score comes with a best threshold of half of it."""
    with prepared(**options) as run:
        left = iter(scores)
        run.task.judge = lambda _: Score(
            score := next(left), None, [], {"best_thresh": score / 2, "best_f1": 1}
        )
        run.train()
    return run


def test_every_file_has_its_settings_names_and_own_threshold():
    train_with_scores(0.8, 0.4, map_every=6, overrides=SMALL)
    names = tuple(Path("obj.names").read_text().split())
    thresholds = {}
    for path in BACKUP.glob("*.weights"):
        record = read_record(path)
        assert record.names == names and record.overrides["width"].value == "24"
        thresholds[path.stem.removeprefix("net_")] = record.best_thresh
    assert thresholds == {"6": 0.4, "best": 0.4, "12": 0.2, "final": 0.2, "last": None}
    net = read_spec(BACKUP / "net_trained.cfg").net
    assert net.shape == (3, 16, 24) and net.letter_box
    assert tuple((BACKUP / "net_trained.names").read_text().split()) == names


@pytest.mark.parametrize("way", [{"resume": True}, {"weights": LAST}], ids=["flag", "file"])
def test_a_resumed_run_keeps_its_settings(way):
    train(overrides=SMALL)
    whole = FINAL.read_bytes()
    FINAL.unlink()
    assert "-set width=24 -set height=16 -set letter_box=1" in plan_of(train(**way))
    assert FINAL.read_bytes() == whole


def test_a_key_that_is_edited_or_given_again_wins():
    train(overrides=SMALL)
    edit("net.cfg", "width=32", "width=40")
    run = train(resume=True, overrides={"max_batches": 14, "letter_box": 0})
    assert run.spec.net.shape == (3, 16, 40) and not run.spec.net.letter_box
    assert "Changed since the checkpoint: width in [net], " in plan_of(run)


def test_an_earlier_best_is_scored_again_and_kept_when_it_is_beaten():
    train(map=True)
    true_score, earlier = read_state(BEST)[0].best_score, BEST.read_bytes()
    for path in BEST, FINAL:
        record, buffers = read_state(path)
        record.best_score = 1.0
        write_checkpoint(path, [path.read_bytes()], record, buffers)
    run = train(map=True, resume=True)
    assert f"now has a mAP of {true_score:.4f}, not 1.0000" in plan_of(run)
    assert run.events("Planned")[0]["best"] == true_score and BEST.read_bytes() == earlier

    train_with_scores(0.9, map=True, **LONGER)
    kept = BACKUP / "net_best_before_resume.weights"
    assert BEST.read_bytes() == FINAL.read_bytes() and kept.read_bytes() == earlier
    assert read_record(kept).names


@pytest.mark.parametrize("device", [None, "cpu"])
def test_a_resumed_run_never_replaces_a_better_best(device):
    train(map=True)
    earlier = BEST.read_bytes()
    train_with_scores(-1.0, map=True, map_device=device, **LONGER)
    assert BEST.read_bytes() == earlier and read_state(FINAL)[0].scores[-1][:2] == [14, -1.0]


def test_changed_labels_and_lists_are_named():
    train(map=True)
    assert "labels" not in plan_of(train(map=True, resume=True))
    Path("images/train1.txt").write_text("0 .5 .5 .2 .2\n")
    edit("valid.txt", "images/valid0.jpg\n", "")
    plan = plan_of(train(map=True, **LONGER))
    assert "the training list or its labels" in plan and "the validation list or its" in plan


def test_reordered_classes_start_a_new_run_whose_rows_follow_their_names():
    before = train(recipe="fast").network.blocks[-2].bias.detach()
    shutil.copy(FINAL, "before.weights")
    names = Path("obj.names").read_text().split()
    Path("obj.names").write_text("\n".join(reversed(names)))
    with prepared(resume=True) as run:
        rows, earlier = (
            bias.view(-1, 5 + len(names)) for bias in (run.network.blocks[-2].bias, before)
        )
        assert rows[:, 5:].tolist() == earlier[:, 5:].flip(1).tolist()
        assert run.clock.iteration == 0 and run.record.recipe == "fast"
    with prepared(resume=True) as again:  # as after a kill before its first save
        assert again.network.blocks[-2].bias.view_as(rows).tolist() == rows.tolist()
        assert again.record.recipe == "fast"
    (moved,) = BACKUP.glob("net_2*/net_final.weights")
    assert moved.read_bytes() == Path("before.weights").read_bytes()


def test_renamed_classes_go_on():
    train()
    first = Path("obj.names").read_text().split()[0]
    edit("obj.names", first, "crimson")
    assert train(**LONGER).events("Stepped")[0]["iteration"] == 13
    assert read_record(FINAL).names[0] == "crimson"


def test_changed_layers_stop_a_resume_and_lose_nothing():
    train()
    whole = FINAL.read_bytes()
    edit("net.cfg", "filters=8", "filters=12")
    with pytest.raises(DarknetError, match=r"-resume cannot go on .* layers have changed"):
        train(**LONGER)
    assert FINAL.read_bytes() == whole


@pytest.mark.parametrize(
    ("keyword", "remedy"),
    [("width", r"overrides=\{'width': 608\}"), ("epoch", "mean epochs"), ("nogpu", "gpus=")],
)
def test_an_unknown_keyword_is_an_error_with_its_remedy(keyword, remedy):
    with pytest.raises(DarknetError, match=remedy):
        darknetpy.train("obj.data", "net.cfg", **{keyword: 608})
