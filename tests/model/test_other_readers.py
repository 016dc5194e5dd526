"""Weights that darknetpy trains give the same detections in Darknet and in OpenCV 4.

Darknet must be built with OpenCV, since its own JPEG decoder gives other pixels.

DARKNET_BINARY=path/to/darknet OPENCV4_PYTHON=venv/bin/python pytest -m slow -k other_readers
"""

import json
import os
import re
import subprocess

import cv2
import numpy as np
import pytest

import darknetpy
from benchmarks import shapes
from darknetpy.infer.predict import Predictor
from darknetpy.layers.head import PLAIN_NMS
from darknetpy.layers.region import Region
from darknetpy.ops import host
from darknetpy.paths import shipped_cfgs
from project import TRAIN, run

pytestmark = pytest.mark.slow

SIDE = 64
THRESHOLD = 0.1
WEIGHTS = "backup/net_final.weights"
IN_OPENCV = f"""
import cv2, numpy
net = cv2.dnn.readNetFromDarknet("opencv.cfg", "{WEIGHTS}")
rows = []
for image in numpy.load("images.npy"):
    net.setInput(image[None])
    rows.append(numpy.concatenate(net.forward(net.getUnconnectedOutLayersNames())))
numpy.save("opencv.npy", rows)
"""


def needs(variable):
    return pytest.mark.skipif(variable not in os.environ, reason=f"{variable} is not set")


@pytest.fixture(
    scope="module", params=["yolov2-tiny darknet", "yolov4-tiny darknet", "yolov4-tiny fast"]
)
def trained(request, tmp_path_factory):
    name, recipe = request.param.split()
    folder, cfg = tmp_path_factory.mktemp(name), shipped_cfgs()[name].read_text()
    count = int(re.search(r"(?m)^num=(\d+)", cfg)[1])
    is_region = "[region]" in cfg  # whose anchors are in cells, and all in one head
    sides = np.linspace(9, 26, count) / (32 if is_region else 1)
    keys = {
        "classes": 3, "anchors": ",".join(f"{side:.2f},{side:.2f}" for side in sides),
        "width": SIDE, "height": SIDE, "batch": 8, "subdivisions": 1, "burn_in": 20,
        "max_batches": 400 if recipe == "darknet" else 100, "steps": "320,360",
    }  # fmt: skip
    for key, value in keys.items():
        cfg = re.sub(rf"(?m)^{key}=.*", f"{key}={value}", cfg)
    cfg = re.sub(r"filters=(255|425)", f"filters={8 * (count if is_region else 3)}", cfg)
    shapes.make_project(folder, 100, 20, cfg.replace("random=1", "random=0"))
    run(folder, *TRAIN, "-gpus", "cpu", "-seed", 1, "-recipe", recipe, timeout=3600)
    return folder


@needs("DARKNET_BINARY")
def test_darknet(trained):
    words = [
        "detector",
        "test",
        "obj.data",
        "net.cfg",
        WEIGHTS,
        "-dont_show",
        "-thresh",
        str(THRESHOLD),
    ]
    paths = (trained / "valid.txt").read_text()
    run(trained, *words, "-gpus", "cpu", "-out", "ours.json", input=paths)
    subprocess.run(
        [os.path.abspath(os.environ["DARKNET_BINARY"]), *words, "-out", "theirs.json"],
        cwd=trained, input=paths, text=True, capture_output=True, check=True,
    )  # fmt: skip
    ours, theirs = (
        [
            [
                frame["frame_id"],
                one["class_id"],
                one["confidence"],
                *one["relative_coordinates"].values(),
            ]
            for frame in json.loads((trained / name).read_text())
            for one in frame["objects"]
        ]
        for name in ("ours.json", "theirs.json")
    )
    assert len(theirs) >= 10
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4)
    print(f"{len(theirs)} detections, within {np.abs(np.subtract(ours, theirs)).max():.1e}")


@needs("OPENCV4_PYTHON")
def test_opencv(trained):
    predictor = Predictor(darknetpy.load(trained / "net.cfg", trained / WEIGHTS, "cpu").to_model())
    paths = (trained / "valid.txt").read_text().split()
    fitted = [predictor.fit(cv2.imread(str(trained / path))[..., ::-1]) for path in paths]
    images = np.stack([image.pixels for image in fitted]).transpose(0, 3, 1, 2)
    np.save(trained / "images.npy", np.ascontiguousarray(images))
    # OpenCV takes a head's `thresh` for the lowest score to report.
    cfg = (trained / "net.cfg").read_text().replace("thresh=0.6\n", "")
    (trained / "opencv.cfg").write_text(cfg.replace("[yolo]\n", "[yolo]\nthresh=0.001\n"))
    python = os.path.abspath(os.environ["OPENCV4_PYTHON"])
    subprocess.run([python, "-c", IN_OPENCV], cwd=trained, check=True)

    rows = predictor.rows(fitted, 0)
    if isinstance(predictor.head, Region):  # OpenCV's has an NMS of its own built in
        rows[..., 5:] = host.nms(rows, 0.4, PLAIN_NMS)
    ours = np.delete(rows, 4, -1)  # Darknet gives a [region]'s boxes an objectness of 1
    theirs = np.delete(np.load(trained / "opencv.npy"), 4, -1)
    found = np.maximum(ours, theirs)[..., 4:] > THRESHOLD
    assert found.sum() >= 5
    gaps = np.abs(ours - theirs)
    worst = max(gaps[..., 4:][found].max(), gaps[..., :4][found.any(-1)].max())
    print(f"{found.sum()} detections, within {worst:.1e}")
    assert worst < 1e-2  # OpenCV's batch norm adds 1e-6 to the variance, and Darknet's 1e-5
