"""Training's guarantees and the other commands, with real processes on Windows."""

import re
import shutil
import signal
import subprocess
import sys
import threading
import urllib.request

import psutil
import pytest

from benchmarks import shapes
from darknetpy import system
from darknetpy.formats.weights import read_weights
from project import COMMAND, ENVIRONMENT, TRAIN, is_alive, run, step_lines, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "win32", reason="`make test-windows` runs these")

TWO = "-gpus", "cpu,cpu", "-seed", "1", "-map"
LAST, FINAL = "backup/net_last.weights", "backup/net_final.weights"
# Spaces, and letters outside any one code page.
ODD_NAME = "données 数据 (2)"


class Live:
    """A run whose output is a pipe, as it is under `| tee`."""

    def __init__(self, folder, *words, command=(*COMMAND, *TRAIN)):
        self.lines = []
        self.process = psutil.Popen(
            [*command, *words], cwd=folder, env=ENVIRONMENT, stdin=subprocess.PIPE,
            stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace",
        )  # fmt: skip
        self._reader = threading.Thread(target=lambda: self.lines.extend(self.process.stdout))
        self._reader.start()

    def wait_for(self, words):
        wait_until(lambda: words in "".join(self.lines) or self.process.poll() is not None, 900)
        assert words in "".join(self.lines), "".join(self.lines)[-3000:]

    def finish(self):
        status = self.process.wait(900)
        self._reader.join()
        assert "Traceback" not in "".join(self.lines), "".join(self.lines)[-3000:]
        return status


@pytest.fixture
def start():
    runs = []
    yield lambda *words, **options: runs.append(Live(*words, **options)) or runs[-1]
    for live in filter(lambda live: live.process.poll() is None, runs):
        live.process.kill()


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The project of `make demo`."""
    shapes.make_project(folder := tmp_path_factory.mktemp("made") / ODD_NAME)
    output = run(folder, *TRAIN, *TWO).stdout
    assert "2 replicas over Gloo, each with native" in output and "kernels are off" not in output
    assert float(re.findall(r"mAP@0.50\) = ([\d.]+)", output)[-1]) >= 0.8
    return folder


@pytest.fixture
def project(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / ODD_NAME, ignore=shutil.ignore_patterns("backup"))


# A test cannot press keys in another program's console, so the launcher raises the event itself.
ON_A_LINE = """
import os, runpy, signal, sys, threading
from darknetpy import system
def wait():
    system.readable([0], None)
    {action}
threading.Thread(target=wait, daemon=True).start()
runpy.run_module("darknetpy", run_name="__main__")
"""


def test_ctrl_c_saves_and_a_resume_with_the_checkpoint_held_open_ends_the_same(
    trained, project, start
):
    script = ON_A_LINE.format(action="signal.raise_signal(signal.SIGINT)")
    live = start(project, *TWO, command=[sys.executable, "-c", script, *TRAIN])
    live.wait_for("hours left")
    print(file=live.process.stdin, flush=True)
    assert live.finish() == 128 + signal.SIGINT
    assert read_weights(project / LAST).seen == step_lines("".join(live.lines))[-1].images
    with open(project / LAST, "rb"):
        live = start(project, *TWO, "-resume")
        live.wait_for("is in use")
    assert live.finish() == 0
    assert (project / FINAL).read_bytes() == (trained / FINAL).read_bytes()


def test_backup_is_locked_and_a_killed_launcher_leaves_no_replica(project, start):
    live = start(project, "-set", "max_batches=10000000", "-set", "learning_rate=0.0001")
    live.wait_for("hours left")
    ranks = live.process.children(recursive=True)
    assert "another run has locked" in run(project, *TRAIN, status=1).stdout
    live.process.kill()
    assert ranks and wait_until(lambda: not any(map(is_alive, ranks)), 30)


def test_a_closed_console_is_a_signal_whose_handler_may_take_its_time():
    from darknetpy.signals import handling
    from darknetpy.system import windows

    heard, handlers = [], []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(windows._kernel, "SetConsoleCtrlHandler", lambda own, _: handlers.append(own))
        with handling([signal.SIGBREAK], lambda number, _: heard.append(number)):
            closing = threading.Thread(target=handlers[0], args=[2])  # as Windows calls it
            closing.start()
            assert wait_until(lambda: heard, 30) == [signal.SIGBREAK] and closing.is_alive()
    closing.join(30)
    assert not closing.is_alive()


def test_the_memory_trial_names_the_subdivisions_that_fit(tmp_path):
    """Wine takes a job's cap and does not apply it, so this asks for more than any machine has."""
    shapes.make_project(project := tmp_path)
    layers = shapes.convolution(4096, size=1) + shapes.HEAD
    net = {"batch": 8191, "subdivisions": 1, "width": 64, "height": 64}  # the batch is a prime
    (project / "net.cfg").write_text(shapes.cfg_text(layers, **net))
    output = run(project, *TRAIN, status=1).stdout
    assert "does not fit in the free memory" in output and "set subdivisions=8191" in output
    assert "Windows refuses" not in output


def test_an_ops_error_reaches_python_through_torch():
    import torch

    from darknetpy.ops.nms import nms

    nms(torch.zeros(1, 2, 6), 0.5, -1.0)  # loads the library
    with pytest.raises(RuntimeError, match="wrong type"):
        torch.ops.darknetpy_native.nms(
            torch.zeros(1, 2, 6).double(), 0.5, -1.0, torch.zeros(1, 2, 1)
        )


def test_the_other_commands_with_odd_and_long_paths(trained, tmp_path, start):
    import cv2

    deep = tmp_path.joinpath(*["a long folder's name " * 3 + "é"] * 5)
    shutil.copytree(trained / "images", deep)
    model = trained / FINAL
    assert len(str(deep)) > 260
    run(tmp_path, "detect", model, deep / "valid0.jpg", "-out", "boxes.csv", "-dont_show")
    run(tmp_path, "export", model, "net.onnx")
    names = "-names", trained / "obj.names", "-weights", "none"
    printed = run(tmp_path, "init", trained / "images", "new project", *names).stdout
    assert '"new project' in printed and "'new project" not in printed

    photo = cv2.imread(str(shutil.copy(deep / "valid0.jpg", tmp_path / "photo.jpg")))
    for number in range(3):
        cv2.imwrite(str(tmp_path / f"{number}.jpg"), photo)
    run(tmp_path, "detector", "demo", model, "%d.jpg", "-out_filename", "é.mp4", "-dont_show")
    frames = run(tmp_path, "detector", "demo", model, "é.mp4", "-jsonl").stdout
    assert frames.count('"frame_id"') == 3

    live = start(tmp_path, "serve", str(model), "-port", "0", command=COMMAND)
    live.wait_for("http://127.0.0.1:")
    address = "".join(live.lines).partition("http://127.0.0.1:")[2].split()[0].rstrip("/.,")
    request = urllib.request.Request(
        f"http://127.0.0.1:{address}/detect", (tmp_path / "photo.jpg").read_bytes()
    )
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
        assert b'"objects"' in answer.read()


def test_a_printed_command_survives_cmd():
    words = ["C:\\my data\\a&b (1).data", "0,1", "it's", "-map"]
    line = system.command_line([sys.executable, "-c", "import sys; print(sys.argv[1:])", *words])
    assert subprocess.check_output(line, shell=True, text=True).strip() == str(words)
