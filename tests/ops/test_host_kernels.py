"""The NumPy path around a forward pass against the plain torch references."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from darknetpy.infer.backends.cpu_heads import CpuHeadBackend
from darknetpy.infer.backends.plain_torch import TensorPlan
from darknetpy.infer.graph import BOXES, ROWS, STATISTICS, lower
from darknetpy.infer.passes import optimise
from darknetpy.infer.plan import compile
from darknetpy.model.model import Model
from darknetpy.model.spec import read_spec
from darknetpy.ops import host
from darknetpy.ops.runtime import native

ANCHORS = "classes=3\nnum=2\nanchors=3,4, 9,6\n"
HEADS = {
    "yolo": (16, f"[yolo]\n{ANCHORS}scale_x_y=1.2\ncounters_per_class=1,2,4\nmap=classes.map\n"),
    "new_coords": (8, f"[yolo]\n{ANCHORS}mask=1\nnew_coords=1\niou_loss=ciou\n"),
    "gaussian": (24, f"[Gaussian_yolo]\n{ANCHORS}"),
    "region": (16, f"[region]\n{ANCHORS}softmax=1\n"),
}


def close(ours, theirs):
    np.testing.assert_allclose(ours, np.asarray(theirs), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("kind", HEADS)
def test_a_head_on_arrays_equals_its_reference(kind, kernels, tmp_path, monkeypatch):
    channels, head = HEADS[kind]
    monkeypatch.chdir(tmp_path)
    (tmp_path / "classes.map").write_text("2\n0\n")
    (tmp_path / "net.cfg").write_text(
        f"[net]\nwidth=20\nheight=16\nchannels=3\n[convolutional]\nfilters={channels}\nstride=4\n{head}"
    )
    model = Model(read_spec("net.cfg"), ({}, {}), seen=10**6)
    outputs = ROWS, BOXES, STATISTICS, 1
    graph = optimise(lower(model)._replace(inputs=(0,), outputs=outputs))
    assert all(map(CpuHeadBackend().supports, graph.nodes)) == bool(native.library())
    random = np.random.default_rng(0)
    x = random.random((2, channels, 4, 5), np.float32)
    frames = np.array([[0, 0, 1, 1], [0.1, 0, 0.8, 1]], np.float32)
    truths = np.array([[[0.3, 0.4, 0.2, 0.3, 0], [0.7, 0.5, 0.4, 0.4, 2]]] * 2, np.float32)
    units = np.array([[1, 1, 1, 1], [30, 20, 30, 20]], np.float32)
    given = {"threshold": 0.1, "nms": 0.3, "frames": frames, "units": units, "truths": truths}
    with native.references_only():
        expected = TensorPlan(graph)(x, **given)
    assert 0 < expected[1][:, -3:].count_nonzero() < expected[0][..., 5:].count_nonzero()
    for ours, theirs in zip(compile(model, outputs, inputs=[0])(x, **given), expected, strict=True):
        close(ours, theirs)


@pytest.mark.parametrize("size", [(7, 9), (1, 1), (30, 13)])
def test_resizing_arrays_equals_its_reference(size):
    image = np.random.default_rng(0).integers(256, size=(11, 17, 3), dtype=np.uint8)[:, ::-1]
    arguments = image, size[0] + 3, size[1] + 1, [1, 2, size[1], size[0]]
    close(host.resize_image(*arguments), host.resize_reference(*arguments))


def test_arrays_of_the_wrong_shape_are_refused():
    library, raw = native.library(), np.zeros((2, 1, 1, 1, 6), np.float32)
    head = np.ones((1, 2)), np.zeros(1), 0, [0.0] * 14
    with pytest.raises(ValueError, match="a frame for each image"):
        library.head_decode(raw, np.zeros((1, 4)), *head, 0.5, 1)
    with pytest.raises(ValueError, match="does not fit its place"):
        library.resize_image(np.zeros((4, 4, 3), np.uint8), 8, 8, [4, 0, 5, 8], 1)


def test_references_only_leaves_other_threads_their_kernels():
    with ThreadPoolExecutor(1) as other, native.references_only():
        assert native.library() is None and other.submit(native.library).result()
    assert native.library()
