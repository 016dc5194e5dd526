"""Inference on a CPU in a process that never imports torch, and across fork and pickle."""

import json
import pickle
import subprocess
import sys

import cv2
import numpy as np
import pytest

import darknetpy
from darknetpy.ops.support import tuned_library
from project import ENVIRONMENT, save_lively_weights, tiny_project

FILES = ["net.cfg", "net.weights"]
PHOTO = "images/valid0.jpg"

EVERY_WAY = f"""
import json, sys
import darknetpy
from darknetpy import darknet
from darknetpy.cli.main import main

files = ["obj.data", *{FILES}]
for words in (
    ["test", *files, "{PHOTO}", "-dont_show", "-out", "test.json"],
    ["map", *files, "-out", "map.json"],
    ["demo", *files, "film.avi", "-dont_show"],
    ["valid", *files],
    ["recall", *files],
):
    assert main(["detector", *words]) == 0, words
scores = darknetpy.Detector(*{FILES}).detect("{PHOTO}", 0.1).scores.tolist()
network, names, _ = darknet.load_network("net.cfg", "obj.data", "net.weights")
found = darknet.detect_image(network, names, darknet.load_image(b"{PHOTO}", 0, 0), 0.1)
print(json.dumps([scores, len(found), "torch" in sys.modules]))
"""

FORKED = f"""
import multiprocessing, sys
import darknetpy

detector = darknetpy.Detector(*{FILES}, device="cpu")

def scores(number):
    own = darknetpy.Detector(*{FILES}, device="cpu") if number % 2 else detector
    return own.detect("{PHOTO}", 0.01).scores.tolist()

before = scores(0)  # the threads exist by now
with multiprocessing.get_context("fork").Pool(2) as pool:
    assert before and pool.map_async(scores, range(4)).get(300) == [before] * 4
assert scores(0) == before
print("torch" in sys.modules)
"""


def make_project(folder, **options):
    tiny_project(folder, train=1, valid=2, **options)
    save_lively_weights(folder / "net.cfg", folder / "net.weights")
    return folder


def output_of(program, folder, **variables):
    done = subprocess.run(
        [sys.executable, "-c", program],
        cwd=folder, env=ENVIRONMENT | variables, capture_output=True, text=True, timeout=600,
    )  # fmt: skip
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout.splitlines()[-1]


@pytest.mark.skipif("not tuned_library()", reason="this CPU runs torch's convolutions")
def test_no_way_to_detect_imports_torch(tmp_path):
    make_project(tmp_path)
    film = cv2.VideoWriter(str(tmp_path / "film.avi"), cv2.VideoWriter_fourcc(*"MJPG"), 5, (32, 32))
    film.write(np.zeros((32, 32, 3), np.uint8))
    film.release()
    scores, found, imported = json.loads(output_of(EVERY_WAY, tmp_path, CUDA_VISIBLE_DEVICES=""))
    here = darknetpy.Detector(*(tmp_path / name for name in FILES), device="cpu")
    assert scores and scores == here.detect(tmp_path / PHOTO, 0.1).scores.tolist()
    assert found and not imported


@pytest.mark.parametrize("in_torch", [False, True])
def test_a_detector_works_in_a_forked_child(tmp_path, in_torch):
    make_project(tmp_path, width=192, height=192)
    if in_torch:
        cfg = tmp_path / "net.cfg"
        cfg.write_text(cfg.read_text().replace("activation=leaky", "activation=elu", 1))
    imported = output_of(FORKED, tmp_path, OMP_NUM_THREADS="2")
    assert imported == str(in_torch or not tuned_library())


def test_a_pickled_detector_needs_its_files_no_more(tmp_path):
    make_project(tmp_path)
    paths = [tmp_path / name for name in FILES]
    detector = darknetpy.Detector(*paths, tmp_path / "obj.names", "cpu", letter_box=True)
    pickled, image = pickle.dumps(detector), cv2.imread(str(tmp_path / PHOTO))[:40]
    for path in paths:
        path.unlink()
    expected, found = detector.detect(image, 0.1), pickle.loads(pickled).detect(image, 0.1)
    assert len(found) and found.names == expected.names
    assert np.array_equal(found.boxes, expected.boxes)
