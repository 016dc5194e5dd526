"""-epochs, -time and -patience."""

import itertools
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest
from training.in_process import prepared, train

from darknetpy.errors import DarknetError
from darknetpy.formats.training_state import read_state
from darknetpy.training import length, scoring
from darknetpy.training.options import TrainOptions
from darknetpy.training.tasks.detector import DetectorTask
from darknetpy.training.tasks.score import Score
from project import TRAIN, run, step_lines, tiny_project

FINAL = Path("backup/net_final.weights")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tiny_project(tmp_path, policy="steps", steps=9, scales=0.1))


def steps_of(run, key="iteration"):
    return [event[key] for event in run.events("Stepped")]


@pytest.mark.parametrize(
    ("given", "seconds"),
    [("90s", 90), ("10m", 600), ("1h30m", 5400), ("1.5 hours", 5400), ("0,5h", 1800),
     ("2D", 172800), (45, 45), (timedelta(minutes=2), 120)],
)  # fmt: skip
def test_a_time_as_people_write_it(given, seconds):
    assert TrainOptions("a", "b", time=given).time == seconds


@pytest.mark.parametrize("given", ["10", "1:30", "10ms", "-5m", "0s", "m", ""])
def test_an_ambiguous_time_is_refused(given):
    with pytest.raises(DarknetError, match="such as 90s"):
        TrainOptions("a", "b", time=given)


def test_epochs_stretch_the_schedule_and_survive_a_resume():
    whole = train(epochs=9.6)  # 10 images in batches of 4
    rates = steps_of(whole, "rate")
    assert len(rates) == 24 and rates[7:17] == [0.002] * 10 and rates[17] == pytest.approx(0.0002)
    expected = FINAL.read_bytes()
    with prepared(epochs=9.6) as stopped:
        stopped.link.request_stop()
        stopped.train()
    assert steps_of(train(resume=True)) == [*range(2, 25)] and FINAL.read_bytes() == expected
    assert steps_of(train(resume=True)) == []
    assert steps_of(train(resume=True, overrides={"max_batches": 26})) == [25, 26]
    with pytest.raises(DarknetError, match="add -clear"):
        train(FINAL, epochs=5)


@pytest.fixture
def clock(monkeypatch):
    """A clock on which a step takes a second, and a score five."""
    now = SimpleNamespace(seconds=1000.0)
    for module in length, scoring:
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: now.seconds))

    def timed(stop_at=None, **options):
        with prepared(**options) as run:
            update, measure, began = run.optimiser.update, run.task.measure, now.seconds
            run.link.launched, now.seconds = began, began + 3

            def slow_update(rate, iteration, *rest):
                now.seconds += 1
                run.link.stop_requested = iteration == stop_at
                update(rate, iteration, *rest)

            def slow_measure(*given):
                now.seconds += 5
                return measure(*given)

            run.optimiser.update, run.task.measure = slow_update, slow_measure
            run.train()
        return run, now.seconds - began

    return timed


@pytest.mark.parametrize("recipe", ["darknet", "fast"])
def test_a_deadline_is_met_with_the_whole_schedule_and_a_scored_final(clock, recipe):
    run, seconds = clock(time="100s", recipe=recipe, map_every=30)
    rates, last = steps_of(run, "rate"), steps_of(run)[-1]
    assert 96 <= seconds <= 100 and rates[-1] <= max(rates) / 9
    assert read_state(FINAL)[0].scores[-1][0] == last and run.events("Ended")[0]["finished"]


def test_a_deadline_counts_the_time_before_a_resume_and_can_be_raised(clock):
    first, before = clock(time="60s", stop_at=20)
    second, after = clock(resume=True)
    assert not first.events("Ended")[0]["finished"] and steps_of(second)[0] == 21
    assert before + after == pytest.approx(60, rel=0.1) and second.events("Scored")
    assert steps_of(clock(resume=True, time="60s")[0]) == []
    assert clock(resume=True, time="90s")[1] == pytest.approx(30, abs=5)


def test_two_replicas_agree_on_a_deadline(tmp_path):
    output = run(tmp_path, *TRAIN, "-gpus", "cpu,cpu", "-time", "4s", "-recipe", "fast").stdout
    assert read_state(FINAL)[0].scores[-1][0] == step_lines(output)[-1].iteration


def test_patience_ends_the_run_with_its_final_and_keeps_the_best(monkeypatch):
    options = {"patience": 2, "map_every": 2, "overrides": {"max_batches": 40}}
    with prepared(**options) as run:
        # The first score falls in the warm-up.
        scores = itertools.chain([0.9, 0.1, 0.3, 0.2, 0.4, 0.4], itertools.repeat(0.35))
        run.task.judge = lambda _: Score(next(scores), None, [], {})
        run.train()
    assert run.events("Ended")[0] == {
        "event": "Ended", "iteration": 14, "finished": True, "weights": str(FINAL),
    }  # fmt: skip
    assert read_state(FINAL)[0].scores[-1][:2] == [14, 0.35]
    monkeypatch.setattr(DetectorTask, "judge", lambda *_: Score(0.9, None, [], {}))
    assert steps_of(train(resume=True, **options)) == []
    # On other labels `_best` scores less, so the count starts again.
    monkeypatch.setattr(DetectorTask, "judge", lambda *_: Score(0.2, None, [], {}))
    assert steps_of(train(resume=True, **options)) == [*range(15, 21)]
