import json
from contextlib import nullcontext
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
import torch

import darknetpy
from benchmarks import shapes
from darknetpy.cli.main import main
from darknetpy.export import ncnn_export, ncnn_rules, onnx_export, onnx_rules
from darknetpy.export.check import own_results
from darknetpy.ops.activations import ACTIVATIONS
from project import save_lively_weights, tiny_cfg
from support import ROOT, SHARED, needs_shared, reference_cases

STEM = shapes.convolution(8, stride=2)
LAYERS = {
    **{name: f"[convolutional]\nfilters=4\nactivation={name}\n" for name in ACTIVATIONS},
    "depthwise": "[convolutional]\nfilters=8\ngroups=8\nsize=3\ndilation=2\npad=1\n",
    "uneven_pools": "[maxpool]\nsize=2\nstride=1\n[maxpool]\nsize=3\nstride=2\n",
    "depth_pool": "[maxpool]\nmaxpool_depth=1\nout_channels=3\n",
    "local_avgpool": "[local_avgpool]\nsize=3\nstride=2\n",
    "antialiasing": "[convolutional]\nfilters=4\nsize=3\nstride=2\npad=1\nantialiasing=1\n",
    "route": "[route]\nlayers=-1\ngroups=2\ngroup_id=1\n[route]\nlayers=-1,0\n",
    "reorg": "[reorg]\nstride=2\n[reorg3d]\nstride=2\n",
    "upsample": "[upsample]\nstride=3\nscale=2\n[upsample]\nstride=-2\n",
    "strided_shortcuts": f"{shapes.convolution(4, stride=2)}[shortcut]\nfrom=0\n"
    "[route]\nlayers=0\n[shortcut]\nfrom=2\nweights_type=per_channel\n",
    "attention": "[avgpool]\n[scale_channels]\nfrom=0\n[sam]\nfrom=0\n",
    "implicit": "[implicit]\nfilters=8\n[scale_channels]\nfrom=0\n",
    "normalisation": "[batchnorm]\n[normalization]\nalpha=.3\n",
    "classifier": "[crop]\ncrop_width=5\ncrop_height=4\n[connected]\noutput=6\nbatch_normalize=1\n"
    "[dropout]\n[connected]\noutput=4\n[softmax]\n[cost]\n",
    "new_coords": shapes.HEAD.replace("linear", "logistic") + "new_coords=1\n",
    "gaussian": "[convolutional]\nfilters=11\nactivation=linear\n[Gaussian_yolo]\nclasses=2\n",
    "yolov1": "[connected]\noutput=52\nactivation=linear\n"
    "[detection]\nside=2\nnum=2\nclasses=3\ncoords=4\nsqrt=1\nsoftmax=1\n",
    "coordconv": "[convolutional]\nfilters=5\ncoordconv=1\n",
    "xnor": "[convolutional]\nfilters=4\nxnor=1\n",
    "region": "[convolutional]\nfilters=14\nactivation=linear\n"
    "[region]\nnum=2\nanchors=1,2,3,2\nclasses=2\nsoftmax=1\n",
}


def in_opencv(path, images):
    net = cv2.dnn.readNet(str(path))
    net.setInput(images.numpy())
    keys = [output.name for output in onnx.load(path).graph.output]
    return dict(zip(keys, net.forward(keys), strict=True))


def in_ncnn(path, keys, images):
    files = path.read_bytes(), path.with_suffix(".bin").read_bytes()
    return ncnn_export.run_files(*files, keys, images)


def assert_runs_everywhere(cfg, weights, folder, batch=3, ncnn=True):
    """On other images and another batch size than the export's own check had."""
    network = darknetpy.load(cfg, weights, "cpu")
    model, _ = onnx_export.export(network, folder / "net.onnx")
    onnx.checker.check_model(model, full_check=True)
    images = torch.rand(batch, *network.spec.net.shape, generator=torch.manual_seed(1))
    expected = own_results(network.to_model(), images)

    def assert_right(results):
        assert results.keys() == expected.keys()
        for key, values in results.items():
            np.testing.assert_allclose(values, expected[key], rtol=1e-3, atol=1e-4, strict=True)

    assert_right(onnx_export.run_model(model, images))
    if ncnn:
        ncnn_export.export(network, folder / "net.param")
        assert_right(in_ncnn(folder / "net.param", expected, images))
    else:
        with pytest.raises(darknetpy.DarknetError, match="export it to ONNX instead"):
            ncnn_export.export(network, folder / "net.param")
    assert_right(in_opencv(folder / "net.onnx", images))


@pytest.mark.parametrize("name", LAYERS)
def test_layers(name, tmp_path):
    (cfg := tmp_path / "net.cfg").write_text(tiny_cfg(STEM + LAYERS[name], width=24, height=16))
    weights = save_lively_weights(cfg, tmp_path / "net.weights")
    assert_runs_everywhere(cfg, weights, tmp_path, ncnn=name != "xnor")


@pytest.mark.parametrize("case", reference_cases("layers"))
def test_recorded_layers(case, tmp_path):
    # That case has a reverse reorg whose values run on into the batch's next image.
    refused = pytest.raises(darknetpy.DarknetError, match=r"\[reorg3d\] cannot be exported")
    with refused if case.name == "reorg" else nullcontext():
        files = case / "model.cfg", case / "model.weights"
        assert_runs_everywhere(*files, tmp_path, ncnn=case.name != "binary_xnor")


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(path.stem, marks=() if "tiny" in path.stem else pytest.mark.slow)
        for path in sorted((ROOT / "cfg").glob("*.cfg"))
    ],
)
def test_shipped_cfgs(name, tmp_path):
    text = (ROOT / "cfg" / f"{name}.cfg").read_text()
    (cfg := tmp_path / "net.cfg").write_text(text.replace("[net]", "[net]\nwidth=96\nheight=64"))
    # With a smaller variance, activations grow without bound along many shortcuts.
    weights = save_lively_weights(cfg, tmp_path / "net.weights", 0.3 if "tiny" in name else 1)
    assert_runs_everywhere(cfg, weights, tmp_path, 1)


@needs_shared
@pytest.mark.parametrize("stem", ["yolo-fastest/yolo-fastest-1.1", "tiny-darknet/tiny"])
def test_real_models(stem, tmp_path):
    stem = SHARED / "data/weights" / stem
    assert_runs_everywhere(f"{stem}.cfg", f"{stem}.weights", tmp_path, 1)


def export(folder, *flags):
    assert main(["export", "net.cfg", "net.weights", str(folder / "net.onnx"), *flags]) == 0
    return onnx.load(folder / "net.onnx")


def test_the_command_writes_the_promised_interface(model, tmp_path):
    written = export(tmp_path)
    declared = {
        one.name: [d.dim_param or d.dim_value for d in one.type.tensor_type.shape.dim]
        for one in (*written.graph.input, *written.graph.output)
    }
    assert declared == {
        "images": ["batch", 3, 32, 48], "boxes": ["batch", 288, 4], "scores": ["batch", 288, 3],
    }  # fmt: skip
    facts = {one.key: json.loads(one.value) for one in written.metadata_props}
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
    "words", ["net.param -nms", "net.onnx -layout yolov8 -thresh .3", "net.onnx -fp16 -fp32"]
)
def test_flags_that_contradict_each_other_are_refused(model, words):
    assert main(["export", "net.cfg", "net.weights", *words.split()]) == 2
    assert not Path(words.split()[0]).exists()


def test_nms_in_the_graph_finds_what_the_detector_finds(model, tmp_path):
    bgr = [cv2.resize(cv2.imread(f"images/train{i}.jpg"), (48, 32)) for i in (0, 3)]
    images = torch.from_numpy(cv2.dnn.blobFromImages(bgr, 1 / 255, swapRB=True))
    written = export(tmp_path, "-nms", "-thresh", "0.26", "-nms_thresh", "0.3")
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
    whole, half = export(tmp_path), export(tmp_path, "-fp16")
    kernels = [one for one in half.graph.initializer if len(one.dims) == 4]
    assert {one.data_type for one in kernels} == {onnx.TensorProto.FLOAT16}
    images = torch.rand(1, 3, 32, 48)
    ours, theirs = (onnx_export.run_model(one, images)["scores"] for one in (whole, half))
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


@pytest.mark.parametrize("layer", ["[local]\nsize=3\npad=1\n", "[softmax]\ntree=net.tree\n"])
def test_other_layers_are_refused_by_name_and_line(layer, tmp_path):
    (tmp_path / "net.tree").write_text("a -1\nb -1\nc 0\nd 0\ne 0\nf 1\ng 1\nh 1\n")
    before = tiny_cfg(f"{STEM}[avgpool]\n")
    (cfg := tmp_path / "net.cfg").write_text(before + layer)
    network = darknetpy.load(cfg, save_lively_weights(cfg, tmp_path / "net.weights"), "cpu")
    with pytest.raises(darknetpy.DarknetError, match="cannot be exported") as refusal:
        onnx_export.export(network, tmp_path / "net.onnx")
    assert refusal.value.line == before.count("\n") + 1
    assert layer.split()[0] in str(refusal.value)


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
    assert main(["export", "net.cfg", "net.weights", "net.weights"]) == 2
    assert Path("net.weights").read_bytes() == before
    (weights := tmp_path / "net.bin").write_bytes(before)
    assert main(["export", "net.cfg", str(weights), str(tmp_path / "net.param")]) == 1
    assert weights.read_bytes() == before
