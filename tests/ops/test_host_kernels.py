"""The NumPy path around a forward pass against the plain torch references."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from darknetpy.infer.on_arrays import ArrayOps
from darknetpy.infer.on_tensors import TensorOps
from darknetpy.layers.context import Context
from darknetpy.model.model import Model
from darknetpy.model.spec import read_spec
from darknetpy.ops import host, resize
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
        f"[net]\nwidth=5\nheight=4\nchannels=3\n[convolutional]\nfilters={channels}\n{head}"
    )
    model = Model(read_spec("net.cfg"), ({}, {}))
    ours, reference, context = ArrayOps(model), TensorOps(model), Context((20, 16), seen=10**6)
    random = np.random.default_rng(0)
    x = random.random((2, channels, 4, 5), np.float32)
    frames = np.array([[0, 0, 1, 1], [0.1, 0, 0.8, 1]], np.float32)
    truths = np.array([[[0.3, 0.4, 0.2, 0.3, 0], [0.7, 0.5, 0.4, 0.4, 2]]] * 2, np.float32)
    with native.references_only():
        tensors = [torch.tensor(x)]
        rows = reference.decode(context, tensors, torch.tensor(frames), 0.1)
        kept = reference.nms(rows, 0.3, -1.0)
        statistics = reference.statistics(context, tensors, truths)
        output = reference.head_output(context, model.spec.last_head, tensors[0])
    assert 0 < kept.count_nonzero() < rows[..., 5:].count_nonzero()
    close(ours.decode(context, [x], frames, 0.1), rows)
    close(ours.nms(rows.numpy(), 0.3, -1.0), kept)
    close(ours.statistics(context, [x], truths), statistics)
    close(ours.head_output(context, model.spec.last_head, x), output)
    survivors = ours.survivors(rows.numpy(), kept.numpy()), reference.survivors(rows, kept)
    for own, theirs in zip(*survivors, strict=True):
        close(own, theirs)


@pytest.mark.parametrize("size", [(7, 9), (1, 1), (30, 13)])
def test_resizing_arrays_equals_its_reference(size):
    image = np.random.default_rng(0).integers(256, size=(11, 17, 3), dtype=np.uint8)[:, ::-1]
    arguments = image, size[0] + 3, size[1] + 1, [1, 2, size[1], size[0]], 2
    close(host.resize_image(*arguments), host.resize_image.reference(*arguments))
    floats = (image / 255).astype(np.float32)
    close(host.resize_floats(floats, *size), resize.resize_floats(torch.tensor(floats), *size))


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
