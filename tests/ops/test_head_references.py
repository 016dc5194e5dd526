"""The heads' references have no loop over truths, yet keep the effects of Darknet's order."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from darknetpy.ops.heads.boxes import CIOU, IOU, MSE
from darknetpy.ops.heads.dispatch import head_loss
from darknetpy.ops.heads.records import YoloOptions

YOLO, GAUSSIAN = 0, 2
ANCHORS = torch.tensor([[0.1, 0.12], [0.2, 0.35], [0.4, 0.25]])
MASK = torch.tensor([1, 2], dtype=torch.int32)

one_of, switch = st.sampled_from, st.sampled_from([0, 1])
options = st.builds(
    YoloOptions, st.just(1), st.just(0), one_of([0.2, 0.7]), one_of([1, 0.3]), one_of([1, 0.2]),
    st.just(IOU), one_of([CIOU, MSE]), st.just(1), st.just(1), one_of([1, 0.5, 0]),
    st.just(math.inf), switch, switch, one_of([0, 0, 0.1]),
)  # fmt: skip


@pytest.mark.parametrize("kind", [YOLO, GAUSSIAN])
@given(options, st.integers(0, 10**6))
def test_truths_that_crowd_a_cell_with_saturated_scores_give_the_kernels_delta(kind, options, seed):
    """A score of exactly 1 leaves a delta of 0, which makes a later truth write every class."""
    random, first_class = torch.Generator().manual_seed(seed), 5 if kind == YOLO else 9
    raw = torch.randn(3, 1, 2, 2, first_class + 3, generator=random)
    scores = raw[..., first_class - 1 :]
    scores[torch.rand(scores.shape, generator=random) < 0.4] = 30
    truths = torch.rand(3, 19, 5, generator=random)
    truths[..., 2:4] = 0.05 + 0.4 * truths[..., 2:4]
    truths[..., 4] = (3 * truths[..., 4]).floor()
    numbers = [*map(float, options), *([1.0, 0.0] if kind == GAUSSIAN else [])]
    arguments = raw, truths, ANCHORS, MASK, torch.tensor([1, 2, 0.5]), kind, numbers
    assert head_loss.is_native(raw.device)
    torch.testing.assert_close(
        head_loss.reference(*arguments), head_loss(*arguments), rtol=1e-4, atol=1e-4
    )
