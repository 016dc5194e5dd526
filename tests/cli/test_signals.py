"""However a real process is ended, the results that it wrote as it went can be used."""

import json
import os
import resource
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from servers import Background, network_camera

from darknetpy.cli import interrupts
from darknetpy.data.media.video import VideoSource
from darknetpy.data.media.video_writing import video_writer
from darknetpy.errors import DarknetError
from darknetpy.signals import Interrupted
from project import wait_until

OUTPUTS = "-out_filename out.mp4 -json_file_output r.json"


@pytest.fixture
def camera(scene):
    with network_camera(scene(red=[(1, 1)])) as (url, _):
        yield url


def frames_in(path):
    with VideoSource(path) as video:
        return sum(1 for _ in video)


def frames_so_far(path):
    with suppress(DarknetError):
        return frames_in(shutil.copy(path, "copy.mov"))
    return 0


def records_in(path):
    records = json.loads(Path(path).read_text())
    assert [one["frame_id"] for one in records] == list(range(1, len(records) + 1))
    assert all(one["objects"][0]["name"] == "red" for one in records)
    return len(records)


def results():
    return sorted(path.name for path in Path().iterdir() if path.suffix in (".mp4", ".json"))


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT", "SIGHUP", "SIGUSR1"])
def test_a_signal_leaves_a_whole_video_and_its_json(spots, camera, name):
    Path("r.json").write_text("an earlier result")
    with Background(f"detector demo {spots} {camera} {OUTPUTS}") as run:
        run.wait_for("AVG_FPS", 5)
        for _ in range(2):  # `timeout` sends it to its child, and then to the whole group
            run.process.send_signal(getattr(signal, name))
        assert run.finish() == 128 + getattr(signal, name)
    assert frames_in("out.mp4") == records_in("r.json") >= 5
    assert results() == ["out.mp4", "r.json"]


def test_a_kill_leaves_the_new_results_and_the_old(spots, camera):
    Path("r.json").write_text("an earlier result")
    with Background(f"detector demo {spots} {camera} {OUTPUTS}") as run:
        run.wait_for("AVG_FPS", 80)
        # The video is flushed by the camera's clock, so a fast machine has not yet done it.
        wait_until(lambda: frames_so_far("out.mp4") >= 25)
        run.process.kill()
    assert records_in("r.unfinished.json") >= 80
    assert frames_in("out.mp4") >= 25
    assert Path("r.json").read_text() == "an earlier result"


def test_a_closed_pipe_leaves_them_too(spots, camera):
    line = f"detector demo {spots} {camera} {OUTPUTS} -jsonl"
    with Background(line, stdout=subprocess.PIPE) as run:
        assert json.loads(run.process.stdout.readline())["frame_id"] == 1
        run.process.stdout.close()
        assert run.finish() == 1
    assert frames_in("out.mp4") == records_in("r.json") >= 1


@pytest.mark.parametrize("flag", ["-out_filename out.mp4", "-json_file_output r.json"])
def test_a_full_disk_keeps_what_fitted(spots, scene, flag):
    noise = np.random.default_rng(0).integers(0, 100, (200, 64, 128, 3), np.uint8)
    with video_writer("in.avi", 5, (128, 64)) as add:
        for frame in noise:
            add(frame | scene(red=[(1, 1)]))
    Path(result := flag.split()[1]).write_text("an earlier result")
    limit = 100_000 if result == "out.mp4" else 20_000

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    line = f"detector demo {spots} in.avi {flag}"
    with Background(line, preexec_fn=limit_files, stdout=subprocess.DEVNULL) as run:
        assert run.finish() == 1
    kept = result.replace(".", ".unfinished.")
    assert f"File too large. The results so far are in {kept}." in run.output
    assert 5 <= (frames_in if result == "out.mp4" else records_in)(kept) < 200
    assert Path(result).read_text() == "an earlier result"


def test_detector_test_answers_each_path_and_survives_sigterm(spots, scene):
    scene("a.png", red=[(0, 0)])
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with Background(f"detector test {spots} -jsonl -out r.json", **pipes) as run:
        for number in (1, 2):
            run.process.stdin.write(b"a.png\n")
            assert json.loads(run.process.stdout.readline())["frame_id"] == number
        run.process.terminate()
        assert run.finish() == 143
    assert records_in("r.json") == 2
    assert "Stopped by SIGTERM." in run.output


def test_a_result_that_counts_only_whole_is_not_replaced_by_a_part(spots, scene):
    scene("a.png", red=[(0, 0)])
    Path("list.txt").write_text("a.png\n" * 20_000)
    Path("obj.data").write_text("names = obj.names\nvalid = list.txt\neval = coco\n")
    Path("results").mkdir()
    Path("results/coco_results.json").write_text("an earlier result")
    with Background(f"detector valid {spots}") as run:
        wait_until(lambda: any(name.startswith(".coco") for name in os.listdir("results")))
        run.process.terminate()
        assert run.finish() == 143
    assert [path.read_text() for path in Path("results").iterdir()] == ["an earlier result"]


def test_a_signal_waits_for_the_end_of_a_held_block():
    done = []
    with pytest.raises(Interrupted), interrupts.raising(), interrupts.held():
        signal.raise_signal(signal.SIGTERM)
        done.append("closing")
    assert done == ["closing"]
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_nohup_is_respected():
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    with interrupts.raising():
        assert signal.signal(signal.SIGHUP, before) == signal.SIG_IGN


def test_a_window_that_cannot_open_is_left_out(spots, camera):
    with Background(
        f"detector demo {spots} {camera} {OUTPUTS}", {"WAYLAND_DISPLAY": "none"}
    ) as run:
        run.wait_for("AVG_FPS", 3)
        run.process.terminate()
        assert run.finish() == 143
    assert run.output.count("No window is opened") == 1
    assert frames_in("out.mp4") == records_in("r.json") >= 3


@pytest.mark.skipif(not shutil.which("Xvfb"), reason="Xvfb is not installed")
def test_the_run_outlives_its_display(spots, camera):
    command = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-screen", "0", "320x240x24"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as screen:
        try:
            display = {"DISPLAY": f":{int(screen.stdout.readline())}"}
            with Background(f"detector demo {spots} {camera} {OUTPUTS}", display) as run:
                run.wait_for("AVG_FPS", 3)
                if "this OpenCV has no windows" in run.output:
                    pytest.skip("this OpenCV has no windows")
                assert "No window" not in run.output
                screen.terminate()
                run.wait_for("cannot reach the display")
                run.wait_for("AVG_FPS", run.output.count("AVG_FPS") + 2)
        finally:
            screen.terminate()
