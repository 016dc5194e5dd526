"""`detector test` and `detector map` on weights that Darknet trained."""

import io
import json
import re

import numpy as np
import pytest

from darknetpy.cli.main import main
from darknetpy.ops.host import resize_floats
from support import SHARED, needs_shared, reference_cases

DATA, DETECT = SHARED / "data", SHARED / "reference/detect"


def objects(frame):
    found = frame["objects"]
    values = [[*one["relative_coordinates"].values(), one["confidence"]] for one in found]
    return [(one["class_id"], one["name"]) for one in found], np.array(values)


@pytest.mark.parametrize("result", reference_cases("detect", "yolo*.json"))
def test_detector_test(result, kernels, tmp_path, monkeypatch, capsys):
    (case,) = (
        c for c in json.loads((DETECT / "cases.json").read_text()) if c["result"] == result.name
    )
    monkeypatch.chdir(tmp_path)
    (tmp_path / "images").symlink_to(DATA / "images")
    (tmp_path / "obj.data").write_text(f"names = {DATA / case['names']}\n")
    monkeypatch.setattr(
        "sys.stdin", io.TextIOWrapper(io.BytesIO("\n".join(case["ext_output"]).encode()))
    )
    files = ["obj.data", str(DATA / case["cfg"]), str(DATA / case["weights"])]
    flags = [
        "-thresh",
        str(case["thresh"]),
        "-ext_output",
        "-dont_show",
        "-out",
        "out.json",
        "-nogpu",
    ]

    assert main(["detector", "test", *files, *flags, *["-letter_box"] * case["letter_box"]]) == 0

    printed = re.findall(r"^.*%\t\(left_x.*$", capsys.readouterr().out, re.MULTILINE)
    assert printed == [line for lines in case["ext_output"].values() for line in lines]
    ours, darknets = (json.loads(path.read_text()) for path in (tmp_path / "out.json", result))
    for frame, wanted in zip(ours, darknets, strict=True):
        assert (frame["frame_id"], frame["filename"]) == (wanted["frame_id"], wanted["filename"])
        assert objects(frame)[0] == objects(wanted)[0]
        np.testing.assert_allclose(objects(frame)[1], objects(wanted)[1], rtol=0, atol=1e-4)
    assert (tmp_path / "predictions.jpg").stat().st_size


@pytest.mark.parametrize("path", reference_cases("map", "*.json"))
def test_detector_map(path, kernels, monkeypatch, capsys):
    case = json.loads(path.read_text())
    if kernels == "references" and path.name != "yolo-fastest-1.1_iou50_points0.json":
        pytest.skip("the references are slow, and the other cases differ in code that both share")
    monkeypatch.chdir((DATA / case["data"]).parent)
    files = [str(DATA / case[key]) for key in ("data", "cfg", "weights")]
    flags = ["-points", str(case["points"]), "-iou_thresh", str(case["iou_thresh"]), "-nogpu"]

    assert main(["detector", "map", *files, *flags, *["-letter_box"] * case["letter_box"]]) == 0

    output = capsys.readouterr().out

    def numbers(pattern):
        return np.array(re.findall(pattern, output), float).ravel()

    assert numbers(r"\) = ([\d.]+), or") == pytest.approx([case["map"]], abs=5e-4)
    counts = [case["tp"], case["fp"], case["fn"]]
    assert numbers(r"TP = (\d+), FP = (\d+), FN = (\d+)") == pytest.approx(counts, abs=1)
    assert numbers(r"detections_count = (\d+)") == pytest.approx([case["detections_count"]], abs=10)
    assert numbers(r"unique_truth_count = (\d+)") == [case["unique_truth_count"]]
    assert numbers(r"\(TP = (\d+)") == pytest.approx(case["class_tp"], abs=1)
    assert numbers(r"average IoU = ([\d.]+)") == pytest.approx(
        [case["average_iou_percent"]], abs=0.1
    )


@needs_shared
@pytest.mark.parametrize("name", ["shrink", "enlarge", "dark_last_row"])
def test_resize(name):
    recorded = np.load(DETECT / "resize.npz")
    image, wanted = (recorded[f"{name}_{key}"].transpose(1, 2, 0) for key in ("input", "stretched"))
    resized = resize_floats(image, *wanted.shape[:2])
    np.testing.assert_allclose(resized, wanted, rtol=0, atol=1e-6)
