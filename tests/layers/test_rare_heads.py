"""Gaussian_yolo, YOLO9000's tree and YOLOv1's head."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from nets import network_of, spec_of
from torch.testing import assert_close

from darknetpy.errors import DarknetError
from darknetpy.layers.class_tree import IGNORED, read_tree
from darknetpy.layers.context import Context
from darknetpy.ops.runtime import native

CONTEXT = Context(input_size=(8, 6), seen=10**6)
WHOLE = torch.tensor([[0.0, 0, 1, 1]])
TREE = "animal -1\nplant -1\ndog 0\ncat 0\nrose 1\npug 2\ncollie 2\n"
GIVEN_PARENT = torch.tensor([0.9, 0.1, 0.7, 0.3, 1, 0.6, 0.4])
ABSOLUTE = torch.tensor([0.9, 0.1, 0.63, 0.27, 0.1, 0.378, 0.252])
GAUSSIAN_KEYS = [
    "iou_loss=ciou", "objectness_smooth=1", "truth_thresh=0.2", "ignore_thresh=0.1", "max_delta=2",
    "iou_thresh=0.3", "label_smooth_eps=0.1", "counters_per_class=3,1", "cls_normalizer=0.5",
    "yolo_point=left_top", "scale_x_y=1.2", "uc_normalizer=0.1",
]  # fmt: skip


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "life.tree").write_text(TREE)
    return tmp_path


def head_of(folder, text, shape):
    block = network_of(folder, text, shape).blocks[-1]
    return block.spec, block


@settings(max_examples=25)
@given(st.sets(st.sampled_from(GAUSSIAN_KEYS)), st.integers(0, 999))
def test_the_gaussian_kernel_equals_its_reference(tmp_path_factory, keys, seed):
    text = f"Gaussian_yolo classes=2 num=2 anchors=2,2,4,3 {' '.join(keys)}"
    head, block = head_of(tmp_path_factory.mktemp("head"), text, (22, 2, 3))
    torch.manual_seed(seed)
    x, truths = torch.randn(2, 22, 2, 3), torch.rand(2, 8, 5) * 0.8 + 0.1
    truths[..., 4] = truths[..., 4].round()

    def results():
        return head.loss(block, CONTEXT, x, truths), head.decode(block, CONTEXT, x[:1], WHOLE, 0.1)

    ours = results()
    with native.references_only():
        assert_close(ours, results(), rtol=1e-3, atol=1e-4)


def test_a_gaussian_score_falls_with_the_spread(tmp_path):
    head, block = head_of(tmp_path, "Gaussian_yolo classes=1 anchors=4,3", (10, 1, 1))
    x = torch.tensor([0.5, 0.1, 0.5, 0.2, 0.5, 0.3, 0.5, 0.4, 0.8, 0.5]).logit().view(1, 10, 1, 1)
    row = head.decode(block, CONTEXT, x, WHOLE, 0.1).flatten().tolist()
    assert row == pytest.approx([0.5, 0.5, 0.5, 0.5, 0.8, 0.8 * 0.5 * 0.75])


def test_a_tree_gives_targets_and_absolute_probabilities(folder):
    tree = read_tree(folder / "life.tree")
    assert [tree.names[i] for i in np.flatnonzero(tree.leaves)] == ["cat", "rose", "pug", "collie"]
    assert tree.targets([3]).tolist() == [1, 0, 0, 1, IGNORED, IGNORED, IGNORED]
    np.testing.assert_allclose(tree.absolute(GIVEN_PARENT.numpy()), ABSOLUTE, rtol=1e-6)


def test_a_softmax_with_a_tree_judges_only_the_groups_on_the_path(folder):
    head, block = head_of(folder, "softmax tree=life.tree", (7, 1, 1))
    x = (GIVEN_PARENT.log() + 100).view(1, 7, 1, 1)
    assert_close(block(x).flatten(), GIVEN_PARENT)
    delta, statistics = head.loss(block, CONTEXT, x, torch.tensor(head.tree.targets([3]))[None])
    assert_close(delta.flatten(), torch.tensor([0.1, -0.1, -0.7, 0.7, 0, 0, 0]))
    assert head.cost(statistics) == pytest.approx(-math.log(0.27), rel=1e-4)


@pytest.mark.parametrize(("sureness", "wanted"), [(0.8, 0), (0.5, 2), (0.3, 5)])
def test_a_region_with_a_tree_names_the_deepest_sure_class(folder, sureness, wanted):
    head, block = head_of(folder, "region classes=7 tree=life.tree", (12, 1, 1))
    x = torch.cat([torch.zeros(5), GIVEN_PARENT.log()]).view(1, 12, 1, 1)
    context = CONTEXT._replace(hier_thresh=sureness)
    scores = head.decode(block, context, x, WHOLE, 0.45)[0, 0, 5:]
    assert_close(scores, ABSOLUTE * (torch.arange(7) == wanted))
    assert not head.decode(block, context, x, WHOLE, 0.55)[0, 0, 5:].any()


def test_a_region_with_a_tree_learns_the_mapped_class_and_its_ancestors(folder):
    (folder / "pets.map").write_text("3\n6\n")
    head, block = head_of(
        folder, "region classes=7 tree=life.tree map=pets.map class_scale=2", (12, 1, 2)
    )
    x = torch.cat([torch.zeros(5), GIVEN_PARENT.log()]).view(1, 12, 1, 1).repeat(1, 1, 1, 2)
    truths = torch.tensor([[[0.8, 0.5, 0.3, 0.4, 1]]])
    delta, statistics = head.loss(block, CONTEXT, x, truths)
    assert_close(delta[0, 5:, 0, 1], 2 * torch.tensor([0.1, -0.1, 0.3, -0.3, 0, -0.6, 0.6]))
    assert not delta[0, 5:, 0, 0].any()
    assert_close(head.cost(statistics), delta.square().sum())
    assert "Class: 0.252000" in head.report(statistics, 1)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("life.tree", "a -1\nb 1\n", "life.tree:2: 'b 1' must be a name and its parent"),
        ("life.tree", "a -1\n", r"net.cfg:7: .* has 1 classes, but the layer has 7"),
        ("pets.map", "1\n7\n", "pets.map:2: '7' must be a class number from 0 to 6"),
        ("other", "", "net.cfg:8: the map file 'pets.map' is neither"),
    ],
)
def test_faults_in_a_tree_or_map(folder, name, text, message):
    if name == "life.tree":
        (folder / "pets.map").write_text("0\n")
    (folder / name).write_text(text)
    with pytest.raises(DarknetError, match=message):
        spec_of(folder, "region classes=7 tree=life.tree map=pets.map", (12, 1, 1))


@pytest.fixture
def yolov1(tmp_path):
    """A head of 2x2 cells, and an input with two boxes in the cell at the bottom left."""
    keys = "classes=2 side=2 num=2 coords=4 sqrt=1 rescore=1 coord_scale=5 noobject_scale=.5"
    scores, objectness, boxes = torch.zeros(4, 2), torch.zeros(4, 2), torch.zeros(4, 2, 4)
    scores[2], objectness[2] = torch.tensor([0.3, 0.8]), torch.tensor([0.2, 0.6])
    boxes[2] = torch.tensor([[0.5, 0.5, 0.1, 0.1], [0.5, 0.5, 0.4, 0.5]])
    x = torch.cat([part.flatten() for part in (scores, objectness, boxes)]).view(1, 48, 1, 1)
    return *head_of(tmp_path, f"detection {keys}", (48, 1, 1)), x


def test_yolov1_decodes_by_cell(yolov1):
    head, block, x = yolov1
    rows = head.decode(block, CONTEXT, x, WHOLE, 0.2)[0]
    assert rows[:, 5:].nonzero().tolist() == [[5, 1]]
    assert rows[5].tolist() == pytest.approx([0.25, 0.75, 0.16, 0.25, 0.6, 0, 0.48])


def test_yolov1_teaches_a_cells_first_truth_to_its_best_box(yolov1):
    head, block, x = yolov1
    truths = torch.tensor([[[0.25, 0.75, 0.25, 0.25, 0], [0.1, 0.9, 0.1, 0.1, 1], [0, 0, 0, 0, 0]]])
    delta, statistics = head.loss(block, CONTEXT, x, truths)
    wanted = torch.zeros(48)
    wanted[[4, 5, 12, 13, 38]] = torch.tensor([0.7, -0.8, -0.1, 0.64 - 0.6, 0.5])
    assert_close(delta.flatten(), wanted)
    assert_close(head.cost(statistics), wanted.square().sum())
    assert head.report(statistics, 1).startswith("Detection Avg IOU: 0.640000, Pos Cat: 0.300000")


@pytest.mark.parametrize(
    "text", ["region classes=7 tree=life.tree", "detection classes=2 side=1 num=2 coords=4"]
)
def test_the_heads_in_plain_torch_read_no_value_on_the_host(folder, text):
    head, block = head_of(folder, text, (12, 1, 1))
    x, truths = torch.empty(2, 12, 1, 1, device="meta"), torch.empty(2, 9, 5, device="meta")
    assert head.loss(block.to("meta"), CONTEXT, x, truths)[0].shape == x.shape
    assert head.decode(block, CONTEXT, x, truths[:, 0, :4], 0.1).shape[2] == 5 + head.classes
