"""What Darknet ran rightly runs here too, with a warning at most."""

import struct
from pathlib import Path

import pytest

from darknetpy.errors import DarknetError
from darknetpy.formats.weights import read_weights
from darknetpy.model.spec import read_spec
from darknetpy.model.weights import without_port_header

MAP = "detector map obj.data net.cfg net.weights -iou_thresh .1"


def score(output):
    return [line for line in output.splitlines() if "_count =" in line or "mAP@" in line]


@pytest.mark.parametrize(
    ("section", "line"),
    [
        ("[net]", "steps=1600d,1800"),
        ("[net]", "scales=.1"),
        ("[net]", "policy=cosine"),
        ("[net]", "max_batches=NUM_BATCHES"),
        ("[net]", "subdivisions=0"),
        ("[net]", "time_steps=4"),
        ("[net]", "mixup: 1"),
        ("[convolutional]", "stopbackward=-1"),
        ("[yolo]", "iou_loss=siou"),
        ("[yolo]", "counters_per_class=10,20"),
        ("[yolo]", "jitter=.3.3"),
    ],
)
def test_a_fault_in_a_key_of_training_stops_only_training(darknetpy, edit, section, line):
    clean = score(darknetpy(MAP))
    edit("net.cfg", f"{section}\n", f"{section}\n{line}\n")
    place = f"net.cfg:{Path('net.cfg').read_text().splitlines().index(line) + 1}: "
    output = darknetpy(MAP)
    assert score(output) == clean and output.count("Only training needs") == 1
    assert f"warning: {place}" in output
    assert f"error: {place}" in darknetpy("detector train obj.data net.cfg", status=1)


@pytest.mark.parametrize("line", ["sgdr_cycle=0", "gamma=none", "B1=2", "min_crop=0"])
def test_a_fault_in_a_key_that_this_training_never_reads_is_a_warning(edit, caplog, line):
    clean = read_spec("net.cfg").net
    edit("net.cfg", "[net]\n", f"[net]\n{line}\n")
    assert read_spec("net.cfg", training=True).net == clean
    assert "It changes nothing here" in caplog.text


def test_a_data_files_line_without_equals_stops_only_a_command_that_needs_it(darknetpy, edit):
    edit("obj.data", "train = ", "train: ")
    assert "is not key=value" in darknetpy(MAP)
    assert "Write train=train.txt" in darknetpy("detector train obj.data net.cfg", status=1)


def test_a_faulty_value_from_the_command_line_is_never_passed_over(project):
    with pytest.raises(DarknetError, match="comes from -set"):
        read_spec("net.cfg", {"steps": "1x"})


@pytest.mark.parametrize(("written", "meant"), [("SiLU", "swish"), ("sigmoid", "logistic")])
def test_another_librarys_name_for_the_same_activation(edit, caplog, written, meant):
    edit("net.cfg", "activation=leaky", f"activation={written}")
    assert read_spec("net.cfg").layers[0].activation == meant
    assert "the same function" in caplog.text


def test_anchors_that_no_mask_uses_may_be_missing(darknetpy, edit):
    clean = score(darknetpy(MAP))
    edit("net.cfg", "num=3", "num=9")
    output = darknetpy(MAP)
    assert score(output) == clean and "uses none of the missing ones" in output


@pytest.mark.parametrize("layout", ["<5i", "<5q"])
def test_weights_that_a_pytorch_port_saved(darknetpy, edit, layout):
    clean, path = score(darknetpy(MAP)), Path("net.weights")
    values = read_weights(path).values
    path.write_bytes(struct.pack(layout, 0, 0, 0, 32_013_312, 0) + values.tobytes())
    output = darknetpy(MAP)
    assert score(output) == clean and output.count("header that PyTorch ports") == 1
    edit("net.cfg", "filters=24", "filters=18")  # to be fine-tuned
    edit("net.cfg", "classes=3", "classes=1")
    weights = without_port_header(read_spec("net.cfg"), read_weights(path))
    assert weights.seen == 32_013_312 and weights.values.tolist() == values.tolist()


def test_a_true_header_of_version_0_is_not_taken_for_a_ports(project):
    values = read_weights("net.weights").values
    values[0] = 0
    Path("net.weights").write_bytes(bytes(16) + values.tobytes())
    weights = read_weights("net.weights")
    assert without_port_header(read_spec("net.cfg"), weights) is weights
