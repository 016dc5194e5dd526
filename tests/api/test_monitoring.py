import io
import json
import sys
from dataclasses import replace

import cv2
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import darknetpy
from darknetpy.cli.output import messages
from darknetpy.training.events import Planned, Scored, Stepped
from darknetpy.training.options import TrainOptions
from darknetpy.training.sinks import chart
from darknetpy.training.sinks.opening import open_sinks
from project import step_lines, tiny_project

PLAN = Planned(
    name="net", task="detector", backup=".", layer_table=[], plan=[], iteration=0, max_batches=10,
    max_chart_loss=None, training_images=16, score_name="mAP", losses=[], scores=[], best=None,
)  # fmt: skip
SCORE = Scored(iteration=2, score=0.5, loss=3.0, best=0.5, is_best=True, lines=[], details={})


def step(iteration, max_batches=10):
    return Stepped(
        iteration=iteration, max_batches=max_batches, images=4 * iteration, loss=9.0,
        average_loss=8.0, rate=0.01,
        size=[32, 32], seconds=0.1, waited_seconds=0.0, images_per_second=40.0, waiting_share=0.0,
        hours_left=1.5, next_score=None, reports=["v3 (mse loss"],
    )  # fmt: skip


def play(*events, **options):
    with open_sinks(TrainOptions("", "", **options)) as sinks:
        for event in events:
            for sink in sinks:
                event() if callable(event) else sink(event)


@pytest.fixture
def figures(tmp_path, monkeypatch):
    """The charts that were drawn."""
    monkeypatch.chdir(tmp_path)
    drawn, save = [], chart.save_figure
    monkeypatch.setattr(chart, "save_figure", lambda *given: drawn.append(given[0]) or save(*given))
    return drawn


def test_a_run_and_its_resumption_from_python(figures, tmp_path, capsys):
    tiny_project(tmp_path)
    heard, common = [], {"gpus": "cpu", "map_every": 3, "tensorboard": tmp_path / "board"}
    first = darknetpy.train(
        "obj.data", "net.cfg", overrides={"max_batches": 6}, callback=heard.append, rotate=10,
        seed=5, quiet=True, **common,
    )  # fmt: skip
    assert (first.iteration, first.weights.name) == (6, "net_final.weights")
    assert first.best_weights.is_file() and capsys.readouterr().out == ""
    second = darknetpy.train("obj.data", "net.cfg", first.weights, **common)
    output = capsys.readouterr().out
    assert [line.iteration for line in step_lines(output)] == [*range(7, 13)]
    assert output.count(" Validation loss ") == 2 and "\r" not in output

    log = [
        json.loads(line) for line in (tmp_path / "backup/net_log.jsonl").read_text().splitlines()
    ]
    assert [{**one, "time": 0} for one in log[: len(heard)]] == [{**h, "time": 0} for h in heard]
    assert {one["version"] for one in log} == {1}
    steps, scores, starts = (
        [r for r in log if r["event"] == e] for e in ("step", "score", "start")
    )
    assert [(one["iteration"], one["images"]) for one in steps] == [
        (i, 4 * i) for i in range(1, 13)
    ]
    assert [one["iteration"] for one in starts] == [0, 6] and log[-1]["finished"]
    assert second.best_score == max(one["score"] for one in scores)
    assert scores[0]["details"]["classes"][1]["name"] == "square"

    losses, maps, rates = (panel.lines[0] for panel in figures[-1].axes)
    assert list(losses.get_ydata()) == [one["average_loss"] for one in steps]
    assert list(rates.get_ydata()) == [one["rate"] for one in steps]
    assert list(maps.get_xdata()) == [3, 6, 9, 12]
    assert cv2.imread("chart.png").shape == (1000, 1000, 3)
    assert (tmp_path / "chart.png").read_bytes() == (tmp_path / "chart_net.png").read_bytes()

    board = EventAccumulator("board").Reload()
    logged = [one.value for one in board.Scalars("train/loss")]
    assert logged == pytest.approx([one["loss"] for one in steps])
    assert [one.step for one in board.Scalars("valid/mAP")] == [3, 6, 9, 12]


def test_a_wrong_keyword_is_named_as_a_keyword(model):
    with pytest.raises(darknetpy.DarknetError, match="Did you mean rotate"):
        darknetpy.train("obj.data", "net.cfg", rotat=10)
    with pytest.raises(darknetpy.DarknetError, match=r"^sync takes weights or exact"):
        darknetpy.train("obj.data", "net.cfg", sync="never")


def test_a_terminal_gets_a_bar_that_steps_aside_for_messages(figures, monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stdout", terminal)
    monkeypatch.setattr(sys, "stderr", terminal)
    play(PLAN, step(1), lambda: messages.say("warning: odd"), step(2), SCORE)
    screen = [line.rpartition("\r")[2] for line in terminal.getvalue().split("\n")]
    assert {"warning: odd", " Validation loss 3.000000", "New best mAP!"} < set(screen)
    assert "2/10 1:30:00 left, 40.0 images/s, loss 8, mAP 50.0%" in screen[-2]
    assert "avg loss" not in terminal.getvalue() and "v3" not in terminal.getvalue()


def test_a_classifier_has_darknets_other_line(figures, capsys):
    play(replace(PLAN, task="classifier"), step(2))
    line = "2, 0.500: 9.000000, 8.000000 avg, 0.010000 rate, 0.100000 seconds, 8 images, "
    assert f"\n{line}1.500000 hours left\n" in capsys.readouterr().out


def test_a_long_run_is_drawn_once_and_thinned(figures):
    play(
        replace(PLAN, max_batches=9000, max_chart_loss=12), *(step(i, 9000) for i in range(1, 9001))
    )
    (figure,) = figures
    iterations = figure.axes[0].lines[0].get_xdata()
    assert 1000 < len(iterations) <= 2002 and (iterations[0], iterations[-1]) == (1, 9000)
    assert figure.axes[0].get_ylim() == (0, 12)


def test_a_failed_run_is_drawn_and_a_cut_log_goes_on(figures, tmp_path):
    (tmp_path / "net_log.jsonl").write_text('{"version": 1, "ev')
    with pytest.raises(ZeroDivisionError):
        play(PLAN, step(1), lambda: 1 / 0)
    lines = (tmp_path / "net_log.jsonl").read_text().splitlines()
    assert [json.loads(line)["event"] for line in lines[1:]] == ["start", "step"]
    assert (tmp_path / "chart.png").is_file()


def test_a_chart_that_cannot_be_written_is_only_a_warning(figures, tmp_path, caplog):
    (tmp_path / "chart.png").mkdir()
    play(PLAN, step(1))
    assert "chart.png: cannot write the file" in caplog.text


def test_tensorboard_is_asked_for_by_name(figures, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    with pytest.raises(darknetpy.DarknetError, match="pip install tensorboard"):
        play(tensorboard="board")
