"""Every command and every dependency, briefly. `make test-versions` runs it where it installs."""

import functools
import hashlib
import http.server
import json
import os
import re
import shutil
import subprocess
import sys
import threading
import urllib.request
import zipfile
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from PIL import Image

import darknetpy
from benchmarks import shapes
from darknetpy.cli.main import main
from darknetpy.cli.parsing.commands import COMMANDS
from darknetpy.model import official

pytestmark = pytest.mark.slow

PROGRAM = [sys.executable, "-m", "darknetpy"]
WEIGHTS = "backup/net_final.weights"
FILES = f"obj.data net.cfg {WEIGHTS}"
PHOTO = "images/train0.jpg"
POOLS = "[maxpool]\nsize=3\nstride=1\n[route]\nlayers=-1,-2\n"
BODY = shapes.convolution(16, stride=2) + shapes.convolution(32, stride=2) * 2 + POOLS


def in_subprocess(folder, line):
    done = subprocess.run([*PROGRAM, *line.split()], cwd=folder, capture_output=True, text=True)
    said = done.stdout + done.stderr
    assert done.returncode == 0 and "Traceback" not in said, said[-3000:]
    assert not re.search(r"\w+Warning: ", said), said[-3000:]
    return said


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A detector that two replicas have trained until it finds shapes."""
    folder = tmp_path_factory.mktemp("project")
    layers = BODY + shapes.convolution(32) + shapes.HEAD
    shapes.make_project(folder, 60, 10, shapes.cfg_text(layers, width=64, height=64, batch=8))
    flags = "-gpus cpu,cpu -seed 1 -map -recipe fast -set max_batches=300 -tensorboard board"
    in_subprocess(folder, f"detector train obj.data net.cfg {flags}")
    return folder


@pytest.fixture
def cli(trained, monkeypatch, capsys):
    monkeypatch.chdir(trained)
    for display in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(display, raising=False)

    def run(line):
        status, said = main(line.split()), "".join(capsys.readouterr())
        assert status == 0, said[-3000:]
        return said

    return run


@pytest.fixture
def found(cli):
    detections = darknetpy.Detector(WEIGHTS, device="cpu").detect(PHOTO, 0.1)
    assert len(detections)
    return detections


def test_this_file_runs_every_command():
    source = Path(__file__).read_text()
    missing = [c.name for c in COMMANDS if not re.search(f'"{c.name}[ "]', source)]
    assert not missing


def test_the_native_kernels_build_and_equal_their_references(tmp_path):
    assert "All kernels passed." in in_subprocess(tmp_path, "selftest")


def test_training_leaves_its_chart_and_events_and_learns(cli):
    assert any(Path("board").rglob("events.*")) and any(Path().rglob("chart*.png"))
    # At a threshold of 1 every label is missed, so the review has pictures to show.
    cli(f"detector map {FILES} -thresh 1 -coco -plots plots -review review -out map.json")
    assert json.loads(Path("map.json").read_text())["map"] > 0.2
    assert any(Path("plots").glob("*.png"))
    assert "data:image/jpeg" in Path("review/index.html").read_text()


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (f"detector valid {FILES}", "results"),
        (f"detector recall {FILES}", "Recall"),
        ("detector calc_anchors obj.data -num_of_clusters 3 -width 64 -height 64", "anchors = "),
        ("check obj.data net.cfg", "boxes"),
        ("summary net.cfg", "BFLOPS"),
        ("ops net.cfg", "Operations"),
        (f"speed {WEIGHTS} 2", "Hz"),
    ],
)
def test_the_reports(cli, line, words):
    assert words in cli(line)


def test_the_weights_tools(cli):
    cli(f"partial net.cfg {WEIGHTS} net.conv.2 2")
    cli(f"average net.cfg mean.weights {WEIGHTS} {WEIGHTS}")
    whole, part = Path(WEIGHTS).read_bytes()[20:], Path("net.conv.2").read_bytes()[20:]
    assert part and whole.startswith(part) and Path("mean.weights").read_bytes()[20:] == whole


def test_a_model_is_shrunk(cli):
    """It starts at 16 times the pixels, so that no noise in the timing can hide a speedup."""
    cli(f"shrink {FILES} -set width=256 -set height=256 -speedup 2 -time 2s -gpus cpu -out small")
    assert darknetpy.load("small.weights", device="cpu").spec.net.shape.width < 256


def test_every_way_to_detect_gives_the_same_boxes(cli, found):
    from darknetpy import darknet

    russian = ["круглая тарелка", "квадрат", "треугольник"]
    Path("russian.names").write_bytes("\n".join(russian).encode("cp1251"))
    assert list(darknetpy.Detector(WEIGHTS, names="russian.names").names) == russian
    for line in (f"detector test {FILES}", f"detect {WEIGHTS} -names russian.names"):
        cli(f"{line} {PHOTO} -thresh .1 -out found.json")
        assert len(json.loads(Path("found.json").read_text())[0]["objects"]) == len(found)
    pixels = Image.fromarray(cv2.imread(PHOTO)[..., ::-1])
    assert darknetpy.Detector(WEIGHTS).detect(pixels, 0.1).scores == pytest.approx(found.scores)
    network, names, _ = darknet.load_network("net.cfg", "obj.data", WEIGHTS)
    assert len(darknet.detect_image(network, names, darknet.load_image(PHOTO), 0.1)) == len(found)


def test_a_video_is_read_tracked_written_and_labelled(cli):
    writer = cv2.VideoWriter("in.avi", cv2.VideoWriter_fourcc(*"MJPG"), 5, (shapes.SIDE,) * 2)
    for _ in range(6):
        writer.write(cv2.imread(PHOTO))
    writer.release()
    said = cli(f"detector demo {FILES} in.avi -thresh .1 -track -out_filename out.mp4")
    assert "warning" not in said.lower()
    with av.open("out.mp4") as written:
        assert len(list(written.decode(video=0))) == 6
    cli(f"label {WEIGHTS} in.avi labels.zip -thresh .1")
    with zipfile.ZipFile("labels.zip") as archive:
        assert any(name.endswith(".jpg") for name in archive.namelist())


def test_init_reads_xml_and_yaml(cli, tmp_path):
    box = "<bndbox><xmin>8</xmin><ymin>8</ymin><xmax>40</xmax><ymax>{}</ymax></bndbox>"
    for kind in ("voc", "yolo"):
        (folder := tmp_path / kind).mkdir()
        for number in range(10):
            image = Path(shutil.copy(f"images/train{number}.jpg", folder))
            if kind == "voc":
                entry = f"<object><name>cat</name>{box.format(30 + number)}</object>"
                image.with_suffix(".xml").write_text(f"<annotation>{entry}</annotation>")
            else:
                image.with_suffix(".txt").write_text(f"0 .5 .5 .2 .2{number}\n")
                (folder / "data.yaml").write_text("names: [cat]\n")
        cli(f"init {folder} {tmp_path / f'{kind}-project'} -weights none")
        assert (tmp_path / f"{kind}-project/obj.names").read_text().split() == ["cat"]


def test_exports_pass_their_check_and_run_in_this_opencv(cli):
    cli(f"calibrate {FILES} -tolerance 1")
    for words in ("a.onnx -int8 -nms", "b.onnx -fp16", "c.param", "d.zip", "net.onnx"):
        cli(f"export {WEIGHTS} {words}")
    cli(f"export {WEIGHTS} e.onnx -layout yolov8")
    image = cv2.resize(cv2.imread(PHOTO), (64, 64))
    best = darknetpy.Detector("d.zip").detect(image, 0.01).scores[0]
    assert darknetpy.Detector("d.zip", precision="int8").detect(image, 0.01).scores[0] == (
        pytest.approx(best, abs=0.05)
    )
    for path, output, rows in (("net.onnx", "scores", 0), ("e.onnx", "output0", 4)):
        net = cv2.dnn.readNet(path)
        net.setInput(cv2.dnn.blobFromImage(image, 1 / 255, swapRB=True))
        assert net.forward(output)[0, rows:].max() == pytest.approx(best, abs=1e-4)


def test_the_service_answers(cli, found):
    words = [*PROGRAM, "serve", WEIGHTS, "-port", "0", "-thresh", ".1"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as service:
        try:
            line = next(line for line in service.stdout if line.startswith("Serving"))
            address = "http://127.0.0.1:{}/detect".format(re.search(r":(\d+)/", line)[1])
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with direct.open(address, Path(PHOTO).read_bytes(), timeout=120) as answer:
                assert len(json.load(answer)["objects"]) == len(found)
        finally:
            service.terminate()


def test_official_weights_come_from_a_mirror(tmp_path, monkeypatch):
    content, name = os.urandom(1000), "yolov4-tiny"
    (tmp_path / f"{name}.weights").write_bytes(content)
    known = official.OFFICIAL[name]._replace(sha256=hashlib.sha256(content).hexdigest(), size=1000)
    monkeypatch.setitem(official.OFFICIAL, name, known)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as mirror:
        threading.Thread(target=mirror.serve_forever, daemon=True).start()
        monkeypatch.setenv("DARKNETPY_WEIGHTS_URL", f"http://127.0.0.1:{mirror.server_port}")
        monkeypatch.setenv("DARKNETPY_CACHE", str(tmp_path / "cache"))
        try:
            assert official.fetch_official(name).read_bytes() == content
        finally:
            mirror.shutdown()


def test_a_classifier_is_trained_and_used(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in range(8):
        name, grey = (("dark", 30), ("light", 220))[number % 2]
        cv2.imwrite(f"{name}{number}.png", np.full((16, 16, 3), grey + number, np.uint8))
    Path("all.txt").write_text("".join(f"{path.name}\n" for path in Path().glob("*.png")))
    Path("net.names").write_text("dark\nlight\n")
    Path("obj.data").write_text("classes=2\ntrain=all.txt\nvalid=all.txt\nlabels=net.names\n")
    layers = "[convolutional]\nfilters=2\nactivation=linear\n[avgpool]\n[softmax]\n"
    keys = {"width": 16, "height": 16, "batch": 4, "burn_in": 0, "learning_rate": 0.3}
    Path("net.cfg").write_text(shapes.cfg_text(layers, max_batches=60, **keys))
    in_subprocess(tmp_path, "classifier train obj.data net.cfg -gpus cpu -seed 1")
    assert "top 1: 1.0" in cli(f"classifier valid {FILES}")
    for line in (f"classifier predict {FILES}", f"classify {WEIGHTS}"):
        assert re.search(r"(?m)^(dark|light)", cli(f"{line} light1.png"))[1] == "light"
