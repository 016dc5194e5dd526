"""`calibrate`, its file, and the commands and classes that run or export in int8."""

import json
import pickle
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import darknetpy
from darknetpy.api.calibration import calibrate
from darknetpy.errors import DarknetError
from darknetpy.formats.calibration import Int8Layer
from darknetpy.formats.model_record import write_record
from darknetpy.formats.weights import read_weights, write_weights
from darknetpy.infer.backends.cpu import CpuBackend
from darknetpy.model.loading import load_model
from darknetpy.model.records import make_record
from darknetpy.model.spec import read_spec
from darknetpy.ops.runtime import native

FILES = "obj.data net.cfg net.weights"
CALIBRATION = Path("net.int8.json")
# Layers 1 and 2 pass on the colours of each cell, and the head finds those that are red or blue.
CFG = """[net]
width=32
height=32
channels=3
[maxpool]
size=8
stride=8
padding=0
[convolutional]
filters=32
size=3
pad=1
activation=leaky
[convolutional]
filters=32
activation=leaky
[convolutional]
filters=7
activation=linear
[yolo]
classes=2
anchors=8,8
"""


def save_detector(outlier=1.0):
    """Finds red and blue spots. `outlier` scales a feature that nothing reads."""
    first, head = np.zeros((32, 3, 3, 3)), np.zeros((7, 32))
    first[:3, :, 1, 1], first[31, :, 1, 1] = np.eye(3), outlier
    second = np.diag([1.0] * 31 + [0.0])
    head[4:, :3] = [40, 0, 40], [40, 0, 0], [0, 0, 40]
    arrays = [np.zeros(32), first, np.zeros(32), second, np.array([0] * 4 + [-20] * 3), head]
    write_weights("net.weights", 640, arrays)


@pytest.fixture
def project(cli, scene):
    Path("net.cfg").write_text(CFG)
    Path("obj.names").write_text("red\nblue\n")
    Path("obj.data").write_text("names = obj.names\ntrain = list.txt\nvalid = list.txt\n")
    for i in range(3):
        scene(f"{i}.png", red=[(i, 1)], blue=[(3, i)])
        rows = f"0 {(i + 0.5) / 4} .375 .25 .25\n1 .875 {(i + 0.5) / 4} .25 .25\n"
        Path(f"{i}.txt").write_text(rows)
    Path("list.txt").write_text("0.png\n1.png\n2.png\n")
    save_detector()


@pytest.fixture
def calibrated(cli, project):
    return cli(f"calibrate {FILES}").out


def test_calibrate_writes_ranges_and_prints_both_scores(calibrated):
    assert "from 3 of the 3 training images" in calibrated
    assert "2 of 3 convolutions run in int8" in calibrated
    assert "mAP@0.50: 1.0000 in float32, 1.0000 in int8." in calibrated
    layers = json.loads(CALIBRATION.read_text())["layers"]
    assert [(i, own["low"], own["high"]) for i, own in layers.items()] == [("1", 0, 1), ("2", 0, 1)]
    assert re.search(r"takes [\d.]+ ms in float32 and [\d.]+ ms in int8, which is", calibrated)


def test_python_calibrates_as_the_command_does(calibrated, capsys):
    by_command = CALIBRATION.read_bytes()
    CALIBRATION.unlink()
    report = calibrate(*FILES.split())
    assert report.path.read_bytes() == by_command and capsys.readouterr().out == ""
    assert (report.int8_layers, report.fp32_score, report.int8_score) == ((1, 2), 1, 1)
    with pytest.raises(DarknetError, match="samples"):
        calibrate(*FILES.split(), samples=0)


def test_weights_with_a_record_are_calibrated_alone(cli, project):
    write_record("net.weights", make_record(read_spec("net.cfg"), ["red", "blue"]))
    assert "1.0000 in int8" in cli("calibrate obj.data net.weights").out
    assert len(darknetpy.Detector("net.weights", precision="int8").detect("1.png")) == 2


def test_a_channel_that_dwarfs_the_others_is_evened_out(cli, project):
    save_detector(outlier=600)  # on levels that reach so far, a spot would round to nothing
    printed = cli(f"calibrate {FILES}").out
    assert "Sensitive" not in printed and "1.0000 in int8" in printed
    scales = json.loads(CALIBRATION.read_text())["filter_scales"]["1"]
    assert scales[0] > 5 and scales[31] == 1


def test_a_sensitive_layer_stays_in_float32(cli, project):
    save_detector(outlier=100_000)  # more than rescaling makes up for
    assert (
        "kept in float32: 2.\nmAP@0.50: 1.0000 in float32, 1.0000" in cli(f"calibrate {FILES}").out
    )
    printed = cli(f"calibrate {FILES} -tolerance 1")
    assert "1.0000 in float32, 0.0000 in int8" in printed.out
    assert "To lose less, calibrate with -tolerance 0.5" in printed.err


def test_commands_and_the_detector_run_in_int8(cli, calibrated):
    printed = cli(f"detector test {FILES} 1.png -precision int8 -benchmark_layers")
    assert "red: 100%" in printed.out and "blue: 100%" in printed.out
    assert ("int8 direct" in printed.out + printed.err) == CpuBackend().has_int8
    assert "100.00 %" in cli(f"detector map {FILES} -precision int8 -set width=32").out
    detector = darknetpy.Detector("net.cfg", "net.weights", "obj.names", precision="int8")
    CALIBRATION.unlink()  # a pickled one carries its calibration along
    for one in detector, pickle.loads(pickle.dumps(detector)):
        assert len(one.detect("1.png")) == 2


def test_without_kernels_torch_imitates_int8_and_says_so(calibrated, caplog):
    with native.references_only():
        detector = darknetpy.Detector("net.cfg", "net.weights", "obj.names", precision="int8")
        assert len(detector.detect("1.png")) == 2
    assert "torch imitates them" in caplog.text


def test_a_missing_calibration_is_an_error_that_gives_the_command(cli, project):
    command = "darknetpy calibrate obj.data net.cfg net.weights"
    assert command in cli(f"detector map {FILES} -precision int8", status=1).err
    assert command in cli("export net.cfg net.weights net.onnx -int8", status=1).err
    with pytest.raises(DarknetError, match=command):
        darknetpy.Detector("net.cfg", "net.weights", precision="int8")


@pytest.mark.parametrize("changed", ["weights", "cfg"])
def test_a_stale_calibration_is_refused(calibrated, changed):
    if changed == "weights":
        save_detector(outlier=1.001)
    else:
        Path("net.cfg").write_text(CFG.replace("leaky", "relu"))
    with pytest.raises(
        DarknetError, match=r"for other weights or another cfg.*darknetpy calibrate"
    ):
        load_model("net.cfg", "net.weights", precision="int8")


def test_a_calibration_outlives_a_new_input_size_and_header(calibrated):
    write_weights("net.weights", 0, [read_weights("net.weights").values])
    assert load_model("net.cfg", "net.weights", None, "int8", {"width": "64"}).calibration


def test_the_first_version_of_the_file_still_opens(project):
    shutil.copy(Path(__file__).with_name("calibration_v1.json"), CALIBRATION)
    model = load_model("net.cfg", "net.weights", precision="int8")
    assert model.calibration.layers == {1: Int8Layer(0, 1), 2: Int8Layer(0, 3)}
    assert len(darknetpy.Detector("net.cfg", "net.weights", precision="int8").detect("1.png")) == 2


def test_the_second_version_of_the_file_still_opens(project):
    shutil.copy(Path(__file__).parents[1] / "cpu/calibration_v2.json", CALIBRATION)
    calibration = load_model("net.cfg", "net.weights", precision="int8").calibration
    assert len(calibration.layers[2].weights) == 32 * 32 and len(calibration.filter_scales[1]) == 32
    assert len(darknetpy.Detector("net.cfg", "net.weights", precision="int8").detect("1.png")) == 2


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 2', '"version": 3', "version 3"),
        ('"version": 2', '"version": "2"', "damaged"),
        ('"layers"', "layers", "json:4: .* damaged"),
        ('"1"', '"first"', "damaged"),
        ('"high": 1.0', '"high": null', "damaged"),
        ('"high": 1.0', '"high": NaN', "layer 1 must be finite"),
        ('"high": 1.0', '"high": 0', "layer 1 must"),
        ('"low": 0.0', '"low": 0.5', "layer 1 must"),
        ('"means": [', '"means": [NaN, ', "damaged"),
        ('"means": [', '"means": [1, ', "damaged: the means of layer 1"),
        ('"weights": "', '"weights": "?', "damaged"),
        ('"weights": "', '"weights": "AAAA', "damaged: the weights of layer 1"),
        ("AAAAAAAA", "f39/f39/", "the weights of layer"),  # which would saturate
        ('"1": [', '"1": [0, ', "damaged"),
        ('"1": [', '"3": [', "damaged: the scales of layer 3"),
    ],
)
def test_a_damaged_calibration_is_named(calibrated, old, new, message):
    CALIBRATION.write_text(CALIBRATION.read_text().replace(old, new))
    with pytest.raises(DarknetError, match=f"{message}.*darknetpy calibrate"):
        darknetpy.Detector("net.cfg", "net.weights", precision="int8")


def test_a_failed_calibration_keeps_the_old_file(cli, calibrated):
    before = CALIBRATION.read_bytes()
    Path("obj.data").write_text("train = gone.txt\n")
    Path("gone.txt").write_text("gone.png\n")
    assert "none of the sampled images can be read" in cli(f"calibrate {FILES}", status=1).err
    assert CALIBRATION.read_bytes() == before


def test_without_a_valid_list_no_labels_are_needed(cli, project):
    Path("obj.data").write_text("train = list.txt\n")
    Path("0.txt").unlink()
    printed = cli(f"calibrate {FILES} -samples 2").out
    assert "from 2 of the 3" in printed and "no `valid` list" in printed


def test_a_network_too_narrow_to_gain_is_refused(cli, project, spots):
    assert "would speed up no layer" in cli(f"calibrate {spots}", status=1).err


def test_int8_is_refused_where_it_cannot_run(cli, calibrated):
    assert "int8" in cli(f"detector train {FILES} -precision int8", status=2).err
    assert "-int8 is for ONNX" in cli("export net.cfg net.weights net.param -int8", status=2).err
    network = darknetpy.load("net.cfg", "net.weights", "cpu")
    network.inference_precision = "int8"
    with pytest.raises(DarknetError, match="darknetpy calibrate"):
        network.for_inference()


def test_a_classifier_is_calibrated_and_scored(cli, scene):
    layers = CFG.split("[convolutional]\nfilters=7")[0] + "[convolutional]\nfilters=2\n"
    Path("net.cfg").write_text(f"{layers}activation=linear\n[avgpool]\n[softmax]\n")
    first, last = np.zeros((32, 3, 3, 3)), np.zeros((2, 32))
    first[:3, :, 1, 1], last[0, 0], last[1, 2] = np.eye(3), 50, 50
    write_weights(
        "net.weights", 0, [np.zeros(32), first, np.zeros(32), np.eye(32), np.zeros(2), last]
    )
    scene("a_red.png", red=[(1, 1)]), scene("a_blue.png", blue=[(2, 2)])
    Path("list.txt").write_text("a_red.png\na_blue.png\n")
    Path("labels.txt").write_text("red\nblue\n")
    Path("obj.data").write_text("labels = labels.txt\ntrain = list.txt\nvalid = list.txt\n")
    assert "Top-1 accuracy: 1.0000 in float32, 1.0000 in int8" in cli(f"calibrate {FILES}").out
    assert "blue: 0.9" in cli(f"classifier predict {FILES} a_blue.png -precision int8").out
