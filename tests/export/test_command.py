"""`export` and `darknetpy.export`: the files' interface, the options and the check."""

import json
import re
import shutil
import zipfile
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
import torch
import yaml

import darknetpy
from benchmarks import shapes
from darknetpy.api.export import export
from darknetpy.cli.main import main
from darknetpy.exporters import ncnn_rules, onnx_export, onnx_rules
from darknetpy.exporters.check import own_results
from darknetpy.exporters.onnx_int8 import use_int8
from darknetpy.formats.model_record import write_record
from darknetpy.model.records import make_record
from darknetpy.model.spec import read_spec
from project import save_lively_weights, tiny_project
from tests.export.runtimes import in_ncnn, in_opencv


def exported(folder, *flags):
    assert main(["export", "net.cfg", "net.weights", str(folder / "net.onnx"), *flags]) == 0
    return onnx.load(folder / "net.onnx")


def test_the_command_writes_the_promised_interface(model, tmp_path):
    written = exported(tmp_path)
    declared = {
        tensor.name: [d.dim_param or d.dim_value for d in tensor.type.tensor_type.shape.dim]
        for tensor in (*written.graph.input, *written.graph.output)
    }
    assert declared == {
        "images": ["batch", 3, 32, 48], "boxes": ["batch", 288, 4], "scores": ["batch", 288, 3],
    }  # fmt: skip
    facts = {entry.key: json.loads(entry.value) for entry in written.metadata_props}
    assert (facts["names"], facts["darknetpy_format"]) == (["disc", "square", "triangle"], 1)


@pytest.mark.parametrize("target", ["net.onnx", "net.param"])
def test_the_yolov8_layout_read_as_its_consumers_do_gives_the_detectors_boxes(
    model, tmp_path, target
):
    path = tmp_path / target
    assert main(["export", "net.cfg", "net.weights", str(path), "-layout", "yolov8"]) == 0
    bgr = cv2.resize(cv2.imread("images/train0.jpg"), (48, 32))
    images = torch.from_numpy(cv2.dnn.blobFromImage(bgr, 1 / 255, swapRB=True))
    if target == "net.onnx":
        (output,) = in_opencv(path, images).values()
    else:
        output = in_ncnn(path, ["output0"], images)["output0"]
    assert output.shape == (1, 4 + 3, 288)
    class_ids, columns = (output[0, 4:] > 0.25).nonzero()
    scores, (centres, sizes) = (
        output[0, 4 + class_ids, columns],
        np.split(output[0, :4, columns].T, 2),
    )
    theirs = np.vstack([centres - sizes / 2, centres + sizes / 2, scores, class_ids]).T
    found = darknetpy.Detector("net.cfg", "net.weights").detect(bgr, nms=0)
    ours = np.column_stack([found.boxes, found.scores, found.class_ids])
    assert len(ours) == len(theirs) > 10
    assert abs(ours[:, None] - theirs).max(2).min(1).max() < 1e-3


def test_ncnn_gets_fused_layers_and_float16_halves_its_weights(model, tmp_path):
    for name, flags in (("whole", []), ("half", ["-fp16"])):
        assert main(["export", "net.cfg", "net.weights", f"{tmp_path}/{name}.param", *flags]) == 0
    kinds = [line.split()[0] for line in (tmp_path / "whole.param").read_text().splitlines()]
    assert kinds[2:6] == ["Input", "Convolution", "Convolution", "Convolution"]
    kernels = sum(x.numel() for x in darknetpy.load("net.cfg").parameters() if x.ndim == 4)
    saved = (tmp_path / "whole.bin").stat().st_size - (tmp_path / "half.bin").stat().st_size
    assert saved == 2 * kernels


def test_wrong_ncnn_files_are_not_written(model, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(ncnn_rules.RULES, "Sigmoid", ncnn_rules.RULES["Tanh"])
    assert main(["export", "net.cfg", "net.weights", str(tmp_path / "net.param")]) == 1
    assert "failed its check" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "words",
    [
        "net.param -nms", "net.param -set batch=2", "net.onnx -layout yolov8 -thresh .3",
        "net.onnx -fp16 -fp32", "net.onnx -int8 -precision fp16", "net.zip -fp16", "net.tflite",
    ],
)  # fmt: skip
def test_flags_that_contradict_each_other_are_refused(model, words):
    assert main(["export", "net.cfg", "net.weights", *words.split()]) == 2
    assert not Path(words.split()[0]).exists()


def test_nms_in_the_graph_finds_what_the_detector_finds(model, tmp_path):
    bgr = [cv2.resize(cv2.imread(f"images/train{i}.jpg"), (48, 32)) for i in (0, 3)]
    images = torch.from_numpy(cv2.dnn.blobFromImages(bgr, 1 / 255, swapRB=True))
    written = exported(tmp_path, "-nms", "-thresh", "0.26", "-nms_thresh", "0.3")
    (rows,) = onnx_export.run_model(written, images).values()
    for image, found in enumerate(
        darknetpy.Detector("net.cfg", "net.weights").detect(bgr, 0.26, 0.3)
    ):
        own = rows[rows[:, 0] == image]
        own = own[np.argsort(-own[:, 5])]
        assert own[:, 6].tolist() == found.class_ids.tolist() != []
        assert own[:, 5] == pytest.approx(found.scores, abs=1e-4)
        corner = (own[:, 1:3] - own[:, 3:5] / 2) * (48, 32)
        assert corner == pytest.approx(found.boxes[:, :2], abs=1e-2)


def test_float16_halves_the_weights_and_keeps_the_interface(model, tmp_path):
    whole, half = exported(tmp_path), exported(tmp_path, "-fp16")
    kernels = [tensor for tensor in half.graph.initializer if len(tensor.dims) == 4]
    assert {tensor.data_type for tensor in kernels} == {onnx.TensorProto.FLOAT16}
    images = torch.rand(1, 3, 32, 48)
    ours, theirs = (onnx_export.run_model(file, images)["scores"] for file in (whole, half))
    np.testing.assert_allclose(theirs, ours, atol=5e-3, strict=True)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda graph, _, x, slope: graph.add("LeakyRelu", x, alpha=0.11), "failed its check"),
        (None, "net.cfg:19: [convolutional] cannot be exported"),
    ],
)
def test_a_wrong_model_is_not_written(model, tmp_path, monkeypatch, capsys, rule, message):
    monkeypatch.setitem(onnx_rules.RULES, "leaky_relu", rule)
    (target := tmp_path / "net.onnx").write_text("earlier")
    assert main(["export", "net.cfg", "net.weights", str(target)]) == 1
    assert message in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_what_float16_cannot_hold_is_refused(model, tmp_path, capsys):
    network = darknetpy.load("net.cfg", "net.weights", "cpu")
    with torch.no_grad():
        network.layers[0].scale *= 1e6
        network.layers[1].weight /= 1e6
    network.save_weights(weights := tmp_path / "large.weights")
    assert main(["export", "net.cfg", str(weights), str(tmp_path / "net.onnx"), "-fp16"]) == 1
    assert "too large for float16; leave out -fp16" in capsys.readouterr().err


def test_the_weights_cannot_be_overwritten_by_mistake(model, tmp_path):
    before = Path("net.weights").read_bytes()
    assert main(["export", "net.cfg", "net.weights", "net.weights"]) == 1
    assert Path("net.weights").read_bytes() == before
    (weights := tmp_path / "net.bin").write_bytes(before)
    assert main(["export", "net.cfg", str(weights), str(tmp_path / "net.param")]) == 1
    assert weights.read_bytes() == before


@pytest.fixture
def trained(model, tmp_path):
    """Weights as `train -set width=64 -set batch=2` leaves them, far from their cfg."""
    weights = Path(shutil.copy("net.weights", tmp_path / "best.weights"))
    spec = read_spec("net.cfg", {"width": "64", "batch": "2"})
    write_record(weights, make_record(spec, ("ring", "no: #1", "\u732b"), best_thresh=0.31))
    return weights


def test_weights_alone_are_exported_as_they_were_trained(trained, tmp_path):
    result = export(trained, tmp_path / "net.onnx")
    assert result.inputs == {"images": ("batch", 3, 32, 64)}  # the run's batch fixes nothing
    facts = {entry.key: entry.value for entry in onnx.load(result.files[0]).metadata_props}
    assert json.loads(facts["names"]) == list(result.names) == ["ring", "no: #1", "\u732b"]
    written = onnx.load(export(trained, tmp_path / "net.onnx", thresh="best").files[0])
    (thresh,) = (tensor for tensor in written.graph.initializer if tensor.name == "thresh")
    assert onnx.numpy_helper.to_array(thresh) == np.float32(0.31)


def test_a_zip_holds_darknets_files_and_exports_like_its_weights(trained, tmp_path):
    archive = tmp_path / "model.zip"
    assert main(["export", str(trained), str(archive)]) == 0
    with zipfile.ZipFile(archive) as opened:
        assert {"model.cfg", "model.weights", "model.names"} < set(opened.namelist())
        assert opened.read("model.weights") == trained.read_bytes()
    direct, handed_over = (export(m, tmp_path / f"{m.stem}.param") for m in (trained, archive))
    assert [f.read_bytes() for f in direct.files] == [f.read_bytes() for f in handed_over.files]


@pytest.mark.parametrize(("batch", "nms"), [(1, []), (3, ["-nms"])])
def test_a_given_batch_fixes_that_axis(model, tmp_path, batch, nms):
    written = exported(tmp_path, "-set", f"batch={batch}", *nms)
    onnx.checker.check_model(written, full_check=True)
    tensors = (*written.graph.input, *written.graph.output)
    firsts = [tensor.type.tensor_type.shape.dim[0] for tensor in tensors]
    expected = [3, "count"] if nms else [1, 1, 1]
    assert [axis.dim_param or axis.dim_value for axis in firsts] == expected
    assert all(
        x.size for x in onnx_export.run_model(written, torch.rand(batch, 3, 32, 48)).values()
    )


def test_the_yolov8_layout_prints_frigates_settings(trained, tmp_path, capsys):
    assert main(["export", str(trained), str(tmp_path / "cam.onnx"), "-layout", "yolov8"]) == 0
    printed = capsys.readouterr().out
    assert yaml.safe_load(printed[printed.index("model:") :])["model"] == {
        "path": "/config/model_cache/cam.onnx", "model_type": "yolo-generic", "width": 64,
        "height": 32, "input_tensor": "nchw", "input_dtype": "float", "input_pixel_format": "rgb",
        "labelmap": {0: "ring", 1: "no: #1", 2: "\u732b"},
    }  # fmt: skip


def test_a_live_network_is_exported_as_it_is_now(model, tmp_path):
    network = darknetpy.load("net.cfg", "net.weights", "cpu")
    with torch.no_grad():
        network.layers[0].bias += 0.5
    result = export(network, tmp_path / "net.onnx", names=["a", "b", "c"], overrides={"batch": 1})
    images = torch.rand(1, 3, 32, 48, generator=torch.manual_seed(0))
    expected = own_results(network.to_model(), images)["scores"]
    np.testing.assert_allclose(in_opencv(result.files[0], images)["scores"], expected, atol=1e-4)
    assert (result.names, result.outputs["boxes"]) == (("a", "b", "c"), (1, 288, 4))


@pytest.mark.parametrize(
    "wrong", [{"precision": "bf16"}, {"layout": "ssd"}, {"thresh": "0.5"}, {"nms": "yes"}]
)
def test_a_wrong_argument_is_named(model, tmp_path, wrong):
    with pytest.raises(darknetpy.DarknetError, match=f"{next(iter(wrong))} takes"):
        export("net.cfg", "net.weights", tmp_path / "net.onnx", **wrong)


@pytest.fixture(scope="module")
def calibrated_folder(tmp_path_factory):
    """Its pools feed a route, as in SPP."""
    pools = "[maxpool]\nsize=3\nstride=1\n[maxpool]\nsize=3\nstride=1\n[route]\nlayers=-1,-2,-3\n"
    layers = shapes.convolution(32, stride=2) * 2 + pools + shapes.convolution(32) + shapes.HEAD
    folder = tiny_project(tmp_path_factory.mktemp("int8"), layers, train=3, valid=1)
    save_lively_weights(folder / "net.cfg", folder / "net.weights")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert main(["calibrate", "obj.data", "net.cfg", "net.weights", "-tolerance", "1"]) == 0
    return folder


def test_int8_has_our_levels_in_standard_nodes_and_runs_in_opencv(
    calibrated_folder, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(calibrated_folder)
    written = exported(tmp_path, "-int8")
    printed = capsys.readouterr().out
    assert re.search(r"MB, int8\).*within 0\.\d+% of darknetpy's in int8", printed, re.DOTALL)
    onnx.checker.check_model(written, full_check=True)
    constants = {t.name: onnx.numpy_helper.to_array(t) for t in written.graph.initializer}
    ranges = json.loads(Path("net.int8.json").read_text())["layers"]
    assert sum(node.op_type == "QuantizeLinear" for node in written.graph.node) == len(ranges) >= 2
    for layer, ends in ranges.items():
        scale, zero = (constants[f"layer_{layer}/input_{key}"] for key in ("scale", "zero_point"))
        assert scale * 255 == pytest.approx(ends["high"] - ends["low"])
        assert abs(zero * scale + ends["low"]) <= scale / 2
        assert constants[f"layer_{layer}/weight_bytes"].dtype == np.int8
    images = torch.rand(1, 3, 32, 32, generator=torch.manual_seed(0))
    expected = onnx_export.run_model(written, images)
    for key, values in in_opencv(tmp_path / "net.onnx", images).items():
        assert abs(values - expected[key]).mean() < 1e-3


def test_an_export_with_wrong_levels_is_not_written(calibrated_folder, tmp_path, monkeypatch):
    def with_narrow_ranges(proto, model):
        layers = {
            i: layer._replace(low=0, high=0.3) for i, layer in model.calibration.layers.items()
        }
        use_int8(proto, replace(model, calibration=replace(model.calibration, layers=layers)))

    monkeypatch.chdir(calibrated_folder)
    monkeypatch.setattr(onnx_export, "use_int8", with_narrow_ranges)
    with pytest.raises(darknetpy.DarknetError, match="failed its check"):
        export("net.cfg", "net.weights", tmp_path / "net.onnx", precision="int8")
    assert not list(tmp_path.iterdir())
