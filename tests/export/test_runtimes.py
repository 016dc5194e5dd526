"""Every layer and shipped cfg, exported and then run in ONNX Runtime, ncnn and OpenCV."""

from contextlib import nullcontext

import numpy as np
import onnx
import pytest
import torch

import darknetpy
from benchmarks import shapes
from darknetpy.api.export import export
from darknetpy.exporters import onnx_export
from darknetpy.exporters.check import own_results
from darknetpy.model.loading import load_model
from darknetpy.ops.activations import ACTIVATIONS
from project import save_lively_weights, tiny_cfg
from support import ROOT, SHARED, needs_shared, reference_cases
from tests.export.runtimes import in_ncnn, in_opencv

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


def assert_runs_everywhere(cfg, weights, folder, batch=3, ncnn=True):
    """On other images and another batch size than the export's own check had."""
    ours = load_model(cfg, weights)
    model = onnx.load(export(cfg, weights, folder / "net.onnx").files[0])
    onnx.checker.check_model(model, full_check=True)
    images = torch.rand(batch, *ours.spec.net.shape, generator=torch.manual_seed(1))
    expected = own_results(ours, images)

    def assert_right(results):
        assert results.keys() == expected.keys()
        for key, values in results.items():
            np.testing.assert_allclose(values, expected[key], rtol=1e-3, atol=1e-4, strict=True)

    assert_right(onnx_export.run_model(model, images))
    if ncnn:
        export(cfg, weights, folder / "net.param")
        assert_right(in_ncnn(folder / "net.param", expected, images))
    else:
        with pytest.raises(darknetpy.DarknetError, match="export it to ONNX instead"):
            export(cfg, weights, folder / "net.param")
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
        *sorted(path.stem for path in ROOT.glob("cfg/*tiny*.cfg")),
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("yolov2", "yolov4-csp")),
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


@pytest.mark.parametrize("layer", ["[local]\nsize=3\npad=1\n", "[softmax]\ntree=net.tree\n"])
def test_other_layers_are_refused_by_name_and_line(layer, tmp_path):
    (tmp_path / "net.tree").write_text("a -1\nb -1\nc 0\nd 0\ne 0\nf 1\ng 1\nh 1\n")
    before = tiny_cfg(f"{STEM}[avgpool]\n")
    (cfg := tmp_path / "net.cfg").write_text(before + layer)
    network = darknetpy.load(cfg, save_lively_weights(cfg, tmp_path / "net.weights"), "cpu")
    with pytest.raises(darknetpy.DarknetError, match="cannot be exported") as refusal:
        export(network, tmp_path / "net.onnx")
    assert refusal.value.line == before.count("\n") + 1
    assert layer.split()[0] in str(refusal.value)
