"""NMS, the resize and the momentum update."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from darknetpy.ops.nms import nms
from darknetpy.ops.resize import resize_image
from darknetpy.ops.update import momentum_update

seeds, sides = st.integers(0, 10**6), st.integers(1, 50)


@pytest.mark.parametrize("exponent", [-1.0, 0.6, 0.9])
def test_nms_equals_its_reference(exponent, instruction_set):
    @settings(max_examples=15)
    @given(seeds, st.sampled_from([0, 1, 7, 150, 700]), st.integers(1, 3))
    def check(seed, count, classes):
        rows = torch.rand(2, count, 5 + classes, generator=torch.Generator().manual_seed(seed))
        rows[..., 2:4] = 0.05 + 0.2 * rows[..., 2:4]
        rows[..., 4:] = F.threshold(rows[..., 4:], 0.1, 0).round(decimals=2)  # zeros and ties
        assert torch.equal(nms(rows, 0.45, exponent), nms.reference(rows, 0.45, exponent))

    check()


@pytest.mark.parametrize(
    ("exponent", "kept"), [(-1.0, [0.9, 0, 0.7]), (0.6, [0.9, 0.8, 0.7]), (1.0, [0.9, 0, 0.7])]
)
def test_each_kind_of_nms_by_hand(exponent, kept, kernels):
    # Neighbours have an IoU of 0.5, and distance² / diagonal² is 0.04, which to the 0.6 is 0.145.
    rows = torch.tensor([[[0.3 + i / 10, 0.5, 0.3, 0.3, 1, 0.9 - i / 10] for i in range(3)]])
    assert nms(rows, 0.45, exponent).flatten().tolist() == pytest.approx(kept)


@given(seeds, sides, sides, st.sampled_from([1, 3]), sides, sides, st.integers(0, 3))
def test_resize_equals_its_reference(seed, height, width, channels, down, across, border):
    generator = torch.Generator().manual_seed(seed)
    image = torch.randint(256, (height, width, channels), dtype=torch.uint8, generator=generator)
    arguments = image, down + 2 * border, across + border, [border, border, across, down]
    torch.testing.assert_close(
        resize_image(*arguments), resize_image.reference(*arguments), rtol=0, atol=1e-6
    )


def test_resize_aligns_corners(kernels):
    image = torch.randint(256, (9, 13, 3), dtype=torch.uint8)
    wanted = F.interpolate(
        image.permute(2, 0, 1)[None] / 255, (17, 7), mode="bilinear", align_corners=True
    )
    torch.testing.assert_close(
        resize_image(image, 17, 7, [0, 0, 7, 17]), wanted[0].permute(1, 2, 0)
    )


def test_resize_has_darknets_dark_last_row(kernels):
    white = torch.full((440, 4, 1), 255, dtype=torch.uint8)
    resized = resize_image(white, 416, 4, [0, 0, 4, 416])
    assert resized[-1].max() < 1e-3 and resized[:-1].min() > 0.999


def test_resize_refuses_a_place_outside_the_result():
    with pytest.raises(RuntimeError, match="does not fit"):
        resize_image(torch.zeros(4, 4, 3, dtype=torch.uint8), 8, 8, [1, 0, 8, 8])


@pytest.mark.parametrize("count", [1, 17, 70_001])
def test_momentum_update(count, instruction_set):
    weights, velocity, gradient = state = torch.randn(3, count)
    gradient[0] = torch.nan
    total = velocity - gradient.nan_to_num(0) - 0.03 * weights
    wanted = torch.stack([weights + 0.1 * total, 0.9 * total, torch.zeros(count)])
    for function in (momentum_update, momentum_update.reference):
        function(*(own := state.clone()), 0.1, 0.03, 0.9)
        torch.testing.assert_close(own, wanted)
