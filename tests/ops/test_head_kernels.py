import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from darknetpy.ops.heads.boxes import CIOU, DIOU, GIOU, IOU, MSE
from darknetpy.ops.heads.dispatch import head_decode, head_loss
from darknetpy.ops.heads.region import RegionOptions
from darknetpy.ops.heads.yolo import YoloOptions

YOLO, REGION = 0, 1
ANCHORS = torch.tensor([[0.1, 0.12], [0.2, 0.35], [0.4, 0.25], [0.6, 0.7]])
MASK = torch.tensor([1, 2, 0], dtype=torch.int32)
PLAIN_YOLO = YoloOptions(1, 0, 0.5, 1, 1, IOU, MSE, 1, 1, 1, math.inf, 0, 0, 0)
PLAIN_REGION = RegionOptions(1, 1, 0, 0, 0, 0.5, 1, 1, 1, 1, 0)

one_of, switch = st.sampled_from, st.sampled_from([0, 1])
yolo_options = st.builds(
    YoloOptions, one_of([1, 1.2, 2]), switch, one_of([0.2, 0.7]), one_of([1, 0.3]),
    one_of([1, 0.2]), one_of([IOU, GIOU, DIOU, CIOU]), one_of([IOU, GIOU, DIOU, CIOU, MSE]),
    one_of([0.07, 1]), one_of([1, 4]), one_of([1, 0.5]), one_of([math.inf, 0.5]), switch, switch,
    one_of([0, 0.1]),
)  # fmt: skip
region_options = st.builds(
    RegionOptions, st.just(1), switch, switch, one_of([-1, 0, 1, 2]), switch, one_of([0.2, 0.6]),
    one_of([1, 2]), one_of([1, 5]), one_of([1, 0.5]), one_of([1, 3]), switch,
)  # fmt: skip
heads = st.tuples(st.just(YOLO), yolo_options) | st.tuples(st.just(REGION), region_options)
grids = st.tuples(st.integers(1, 3), st.integers(1, 5), st.integers(1, 5), st.integers(1, 4))


def scene(seed, grid, capacity=8):
    """A head's input, and truths that crowd its few cells. One image in a few has none."""
    images, height, width, classes = grid
    generator = torch.Generator().manual_seed(seed)
    raw = torch.randn(images, height, width, len(MASK), 5 + classes, generator=generator)
    truths = torch.rand(images, capacity, 5, generator=generator)
    truths[..., 2:4] = 0.02 + 0.6 * truths[..., 2:4]
    truths[..., 4] = (truths[..., 4] * classes).floor()
    counts = torch.randint(capacity + 1, (images, 1), generator=generator)
    return raw, truths * (torch.arange(capacity) < counts)[..., None]


def loss(function, kind, options, raw, truths, weights=None):
    weights = torch.ones(raw.shape[-1] - 5) if weights is None else weights
    return function(raw, truths, ANCHORS, MASK, weights, kind, [*map(float, options)])


@given(heads, grids, st.integers(0, 10**6))
def test_loss_equals_its_reference(head, grid, seed):
    kind, options = head
    raw, truths = scene(seed, grid)
    raw = raw.sigmoid() if kind == YOLO and options.new_coords else raw
    weights = torch.linspace(1, 2, grid[3])
    ours, references = (
        loss(f, kind, options, raw, truths, weights) for f in (head_loss, head_loss.reference)
    )
    torch.testing.assert_close(ours, references, rtol=1e-4, atol=1e-5)


@given(heads, grids, st.integers(0, 10**6), one_of([0.005, 0.25]))
def test_decoding_equals_its_reference(head, grid, seed, threshold):
    raw, _ = scene(seed, grid)
    frames = torch.tensor([[0.0, 0.125, 1.0, 0.75]]).repeat(len(raw), 1)
    arguments = raw, frames, ANCHORS, MASK, head[0], [*map(float, head[1])], threshold
    torch.testing.assert_close(head_decode(*arguments), head_decode.reference(*arguments))


def test_a_yolo_delta_worked_out_by_hand(kernels):
    # The truth has the shape of anchor 2, which is the second of the mask.
    raw, truths = torch.zeros(1, 2, 2, 3, 7), torch.tensor([[[0.875, 0.125, 0.4, 0.25, 1]]])
    delta, statistics = loss(head_loss, YOLO, PLAIN_YOLO._replace(ignore_thresh=1), raw, truths)
    wanted = torch.zeros_like(raw)
    wanted[..., 4] = -0.5
    wanted[0, 0, 1, 1] = torch.tensor([0.25 * 1.9, -0.25 * 1.9, 0, 0, 0.5, -0.5, 0.5])
    torch.testing.assert_close(delta, wanted)
    assert statistics[0] == 1


def test_a_region_delta_worked_out_by_hand(kernels):
    raw, truths = torch.zeros(1, 2, 2, 3, 7), torch.tensor([[[0.875, 0.125, 0.4, 0.25, 1]]])
    delta, _ = loss(head_loss, REGION, PLAIN_REGION._replace(thresh=1), raw, truths)
    wanted = torch.zeros_like(raw)
    wanted[..., 4] = -0.125
    wanted[0, 0, 1, 1] = torch.tensor([0.0625, -0.0625, 0, 0, 0.125, -0.5, 0.5])
    torch.testing.assert_close(delta, wanted)


@pytest.mark.parametrize(("kind", "options"), [(YOLO, PLAIN_YOLO), (REGION, PLAIN_REGION)])
class TestAwkwardTruths:
    def test_a_centre_at_exactly_one_belongs_to_the_last_cell(self, kind, options, kernels):
        truths = torch.tensor([[[1, 1, 0.4, 0.25, 0]]])
        delta, _ = loss(head_loss, kind, options, torch.zeros(1, 2, 3, 3, 7), truths)
        assert delta[..., 0].nonzero().tolist() == [[0, 1, 2, 1]]

    @pytest.mark.parametrize(
        "row",
        [
            [math.nan, 0.5, 0.2, 0.2, 0], [0.5, math.inf, 0.2, 0.2, 0], [7, -7, 0.2, 0.2, 0],
            [0.5, 0.5, 0.2, 0.2, 2], [0.5, 0.5, 0.2, 0.2, -1], [0.5, 0.5, 0.2, 0.2, 1e30],
            [0.5, 0.5, 0.2, 0.2, math.nan],
        ],
    )  # fmt: skip
    def test_an_impossible_truth_teaches_nothing(self, kind, options, row, kernels):
        raw, _ = scene(0, (1, 3, 3, 2))
        with_it = loss(head_loss, kind, options, raw, torch.tensor([[row]], dtype=torch.float32))
        torch.testing.assert_close(
            with_it, loss(head_loss, kind, options, raw, torch.zeros(1, 0, 5))
        )
